"""An image of any size as tiles, laid so that they turn and mirror with it."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

# The share of a segmenter's tile that overlaps the next.
OVERLAP = 1 / 4


def offsets(size: int, tile: int, overlap: int = 0) -> list[int]:
    """Where tiles start along an axis: evenly, covering it, and alike from either end."""
    spare = size - tile
    steps = math.ceil(spare / (tile - overlap))
    half = [i * spare // steps for i in range(steps // 2 + 1)] if spare > 0 else [spare // 2]
    return sorted({*half, *(spare - start for start in half)})


class _Tile(NamedTuple):
    """Along one axis: a tile's pixels, reflected past the image's edge; its part inside, in the
    image's frame and in its own; and that part's weights."""

    pixels: np.ndarray
    span: slice
    part: slice
    weights: np.ndarray


def _along(size: int, tile: int) -> list[_Tile]:
    """The tiles along one axis, with weights that fade at their ends and add up to 1."""
    overlap = int(tile * OVERLAP)
    ramp = np.minimum(np.arange(tile) + 0.5, max(overlap, 0.5)) ** 2
    ramp, total = np.minimum(ramp, ramp[::-1]), np.zeros(size)
    mirrored, found = np.pad(np.arange(size), tile, "symmetric"), []
    for start in offsets(size, tile, overlap):
        span = slice(max(0, start), min(size, start + tile))
        part = slice(span.start - start, span.stop - start)
        found.append(_Tile(mirrored[start + tile :][:tile], span, part, ramp[part]))
        total[span] += ramp[part]
    return [t._replace(weights=(t.weights / total[t.span]).astype(np.float32)) for t in found]


def blended(
    run: Callable[[np.ndarray], np.ndarray],
    read: Callable[[int, int], np.ndarray],
    size: tuple[int, ...],
    window: tuple[int, ...],
) -> Iterator[np.ndarray]:
    """An image's outputs `[rows, W, K]`, strip by strip from the top, with no seams.

    Args:
        run: From tiles `[n, *window, C]` to their outputs `[n, *window, K]`.
        read: The image's rows from a first to before a last.
        size: The image's `(H, W)`, or a volume's `(D, H, W)`, whose slices count as rows.
        window: That of a tile.
    """
    (down, *others), pending = map(_along, size, window, strict=True), None
    ends = [tile.span.start for tile in down[1:]] + [size[0]]
    places = list(itertools.product(*others))
    for first, end in zip(down, ends, strict=True):
        span = first.span
        rows = read(span.start, span.stop)[first.pixels - span.start]
        cuts = (np.ix_(*(tile.pixels for tile in place)) for place in places)
        outputs = run(np.stack([rows[:, *cut] for cut in cuts]))[:, first.part]
        strip = np.zeros((outputs.shape[1], *size[1:], outputs.shape[-1]), np.float32)
        for output, place in zip(outputs, places, strict=True):
            _, spans, parts, weights = zip(*place, strict=True)
            strip[:, *spans] += output[:, *parts] * np.expand_dims(math.prod(np.ix_(*weights)), -1)
        strip *= first.weights.reshape(-1, *[1] * len(size))
        if pending is not None:
            strip[: len(pending)] += pending
        done, pending = np.split(strip, [end - span.start])
        yield done
