"""A set of raw images, of any sizes and types, as conformed batches."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gequiv_jax.data import Preprocessing
from gequiv_jax.data.brightness import levels
from gequiv_jax.inference.predictor import checked_scale

# The places of some images in their set, and those images, conformed.
Batch = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Images by number, and what a message calls each. `scale` and `resize` are the flags."""

    read: Callable[[int], np.ndarray]
    names: Sequence[object]
    scale: float | None = None
    resize: bool = False

    def conformed(self, preprocessing: Preprocessing, size: int) -> Iterator[Batch]:
        """Every image once, in batches of one shape and at most `size`, in no fixed order.

        The scale is judged on all images of a type together, so a refusal can come last. Images
        of the training type are read once; others wait for that judgement, and are read again.
        """
        scale = checked_scale(self.scale)
        found: dict[str, dict[int, np.ndarray]] = collections.defaultdict(dict)
        gains: dict[str, float] = {preprocessing.dtype: 1.0}

        def prepare(row: int) -> np.ndarray | None:
            image = self.read(row)
            if not self.resize:
                preprocessing.check_size(image.shape, str(self.names[row]))
            found[image.dtype.name][row] = levels(image[None])[0]
            gain = scale or gains.get(image.dtype.name)
            try:
                return None if gain is None else preprocessing.conform(image, gain)
            except ValueError as error:
                raise ValueError(f"{self.names[row]}: {error}") from None

        yield from _batches(prepare, range(len(self.names)), size)
        waiting = [] if scale else [row for t in found if t not in gains for row in found[t]]
        for dtype, seen in () if scale else found.items():
            what = f"Images such as {self.names[min(seen)]}"
            gains[dtype] = preprocessing.gain(dtype, np.array(list(seen.values())), what)
        yield from _batches(prepare, sorted(waiting), size)


def _batches(
    prepare: Callable[[int], np.ndarray | None], rows: Sequence[int], size: int
) -> Iterator[Batch]:
    pending: dict[tuple[int, ...], dict[int, np.ndarray]] = collections.defaultdict(dict)

    def emptied(shape: tuple[int, ...]) -> Batch:
        images = pending.pop(shape)
        return np.array(list(images)), np.stack(list(images.values()))

    with ThreadPoolExecutor(4) as pool:
        for start in range(0, len(rows), size):
            some = rows[start : start + size]
            for row, image in zip(some, pool.map(prepare, some), strict=True):
                if image is not None:
                    pending[image.shape][row] = image
                    if len(pending[image.shape]) == size:
                        yield emptied(image.shape)
    yield from map(emptied, list(pending))


def in_order(results: Iterable[Batch]) -> np.ndarray:
    """The results for such batches, in the order of their set."""
    rows, values = map(np.concatenate, zip(*results, strict=True))
    return values[np.argsort(rows)]
