"""Splits of labelled images, and the order in which training reads them."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from gequiv_jax.data.pixels import Reading
from gequiv_jax.data.preprocessing import Preprocessing
from gequiv_jax.data.summary import described

Batch = tuple[np.ndarray, np.ndarray]
SPLITS = "train", "validation", "test"


@dataclasses.dataclass(frozen=True)
class Stream:
    """Images that stay on disk, and are decoded each time they are indexed."""

    read: Callable[[int], np.ndarray]

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return np.stack([self.read(int(index)) for index in indices])


@dataclasses.dataclass(frozen=True)
class Split:
    """Labelled images of one shape and type, which a `Preprocessing` can normalise.

    Attributes:
        source: Conformed images `[M, H, W, C]`, in memory or streamed. Splits may share one.
        rows: `[N]`, the places of this split's images in the source.
        labels: `[N]` class numbers, or `[N, K]` numbers or ticks. With masks, they describe those.
        files: `[N]`, their paths, if they come from files.
        groups: `[N]`, such as each image's patient, if groups were kept together.
        masks: Gives the mask at a place in the source. Images with masks keep their own sizes.
    """

    source: np.ndarray | Stream
    rows: np.ndarray
    labels: np.ndarray
    files: np.ndarray | None = None
    groups: np.ndarray | None = None
    masks: Callable[[int], np.ndarray] | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, indices: Any) -> Split:
        """Some of the examples, without copying their images."""
        files, groups = (None if x is None else x[indices] for x in (self.files, self.groups))
        return Split(
            self.source, self.rows[indices], self.labels[indices], files, groups, self.masks
        )

    def image(self, index: int) -> np.ndarray:
        """One example's image."""
        return self.source[self.rows[index : index + 1]][0]

    def mask(self, index: int) -> np.ndarray:
        """One example's mask `[H, W]`: class numbers, or its objects numbered from 1."""
        assert self.masks is not None
        return self.masks(int(self.rows[index]))

    def sample(self, count: int) -> Split:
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


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Three splits, and what was found in making them. Print it for a summary.

    Attributes:
        train: What a model learns from. `validation` and `test` follow; the first may be empty.
        classes: The user's own name for each output: a class, a column, or a value in the masks.
        preprocessing: Fitted to the training images alone.
        fingerprint: A checksum of all labels and pixels.
        given: The splits that came with the data. The others were drawn.
        notes: What the user should know, such as files passed over or images that splits share.
        task: The kind of its targets, as `tasks.TASKS` names it.
    """

    train: Split
    validation: Split
    test: Split
    classes: Sequence[Any]
    preprocessing: Preprocessing
    fingerprint: str
    given: tuple[str, ...] = SPLITS
    notes: tuple[str, ...] = ()
    task: str = "classify"

    @property
    def splits(self) -> dict[str, Split]:
        """The three splits by name."""
        return {name: getattr(self, name) for name in SPLITS}

    def in_memory(self, gigabytes: float) -> Dataset:
        """The same data with streamed images decoded once, if they fit."""
        shape, dtype = self.preprocessing.shape, np.dtype(self.preprocessing.dtype)
        count = sum(map(len, self.splits.values()))
        if self.train.masks or count * math.prod(shape) * dtype.itemsize > gigabytes * 2**30:
            return self

        def held(split: Split) -> Split:
            if not isinstance(split.source, Stream):
                return split
            images, read = np.empty((len(split), *shape), dtype), split.source.read
            with ThreadPoolExecutor(4) as pool:
                list(
                    pool.map(lambda i: np.copyto(images[i], read(split.rows[i])), range(len(split)))
                )
            return dataclasses.replace(split, source=images, rows=np.arange(len(split)))

        train, validation, test = map(held, self.splits.values())
        return dataclasses.replace(self, train=train, validation=validation, test=test)

    def __str__(self) -> str:
        return described(self)


@dataclasses.dataclass(frozen=True)
class Part:
    """A split as a source gives it: images `[H, W, C]` of any size, and the user's own labels.

    `groups` and `masks` are as in `Split`, and `checksum` is that of the masks.
    """

    images: np.ndarray | Callable[[int], np.ndarray]
    labels: np.ndarray
    files: Sequence[Any] | None = None
    groups: np.ndarray | None = None
    masks: Callable[[int], np.ndarray] | None = None
    checksum: int = 0

    def image(self, row: int) -> np.ndarray:
        return self.images[row] if isinstance(self.images, np.ndarray) else self.images(row)


@dataclasses.dataclass(frozen=True)
class Source:
    """Any of a "train", a "validation" and a "test" part, and how their pixels were read.

    Where a paper validates on the end of the training set, `tail` is that fraction. `names` are
    those of the labels' columns, or of the masks' classes. `label` are the columns of a table that
    were read.
    """

    parts: dict[str, Part]
    tail: float | None = None
    reading: Reading = dataclasses.field(default_factory=Reading)
    notes: tuple[str, ...] = ()
    task: str = "classify"
    names: Sequence[Any] = ()
    label: Sequence[str] = ()

    def name(self, part: str, row: int | np.integer) -> str:
        """How a message calls one image."""
        files = self.parts[part].files
        return f"image {row} of the {part} split" if files is None else str(files[int(row)])
