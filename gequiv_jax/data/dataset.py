"""Splits of labelled images, and the order in which training reads them."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gequiv_jax.data.preprocessing import Preprocessing

Batch = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Stream:
    """Images that stay on disk, and are decoded each time they are indexed."""

    read: Callable[[int], np.ndarray]

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return np.stack([self.read(int(index)) for index in indices])


@dataclasses.dataclass(frozen=True)
class Split:
    """Some `rows` of a source of images, and their class numbers."""

    source: np.ndarray | Stream
    rows: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, indices: Any) -> "Split":
        """Some of the examples, without copying their images."""
        return Split(self.source, self.rows[indices], self.labels[indices])

    def sample(self, count: int) -> "Split":
        """At most `count` examples, spread evenly over the split."""
        return self.subset(np.linspace(0, len(self) - 1, min(count, len(self))).astype(int))

    def take(self, indices: Any = slice(None)) -> Batch:
        """The images and labels of some examples."""
        return self.source[self.rows[indices]], self.labels[indices]

    def read(self, indices: Callable[[int], Any], steps: range) -> Iterator[Batch]:
        """The examples `indices(step)` for each step. Streamed images are read ahead by Grain."""

        def batch(step: int) -> Batch:
            return self.take(indices(step))

        if not isinstance(self.source, Stream) or not steps:
            return map(batch, steps)
        import grain

        ahead = grain.ReadOptions(num_threads=2, prefetch_buffer_size=4)
        return iter(
            grain.MapDataset.range(steps.start, steps.stop).map(batch).to_iter_dataset(ahead)
        )

    def batches(self, size: int) -> Iterator[Batch]:
        """Every example once, in order."""
        return self.read(lambda i: slice(i * size, (i + 1) * size), range(-(-len(self) // size)))

    def shuffled(
        self, size: int, seed: int, steps: range, share: slice = slice(None)
    ) -> Iterator[Batch]:
        """A host's `share` of each training batch, which depends on the seed and step alone."""

        @functools.lru_cache(maxsize=2)
        def order(epoch: int) -> np.ndarray:
            return np.random.default_rng([seed, epoch]).permutation(len(self))

        def indices(step: int) -> np.ndarray:
            epoch, number = divmod(step, len(self) // size)
            return order(epoch)[number * size : (number + 1) * size][share]

        return self.read(indices, steps)

    def hold_out(self, fraction: float, seed: int) -> tuple["Split", "Split"]:
        """A seeded split that keeps the share of each class, and some of each in the first part."""
        random, held = np.random.default_rng(seed), np.zeros(len(self), bool)
        for label in np.unique(self.labels):
            members = random.permutation(np.flatnonzero(self.labels == label))
            count = max(round(fraction * len(members)), fraction > 0)
            held[members[: min(count, len(members) - 1)]] = True
        return self.subset(~held), self.subset(held)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Three disjoint splits, the user's name for each class, and a checksum of the content."""

    train: Split
    validation: Split
    test: Split
    classes: Sequence[Any]
    preprocessing: Preprocessing
    fingerprint: str


@dataclasses.dataclass(frozen=True)
class Part:
    """A split as a source gives it: images `[H, W, C]` of any size, and the user's own labels."""

    images: np.ndarray | Callable[[int], np.ndarray]
    labels: np.ndarray
    names: Sequence[Any] | None = None


@dataclasses.dataclass(frozen=True)
class Source:
    """A "train" part, and any of "validation" and "test".

    Where a paper validates on the end of the training set, `tail` is that fraction.
    """

    parts: dict[str, Part]
    tail: float | None = None
