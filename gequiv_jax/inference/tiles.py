"""An image of any size as tiles, laid so that they turn and mirror with it."""

import math
from collections.abc import Callable, Iterator

import numpy as np

# The share of a segmenter's tile that overlaps the next.
OVERLAP = 1 / 4


def offsets(size: int, tile: int, overlap: int = 0) -> list[int]:
    """Where tiles start along an axis: evenly, covering it, and alike from either end."""
    spare = size - tile
    steps = math.ceil(spare / (tile - overlap))
    half = [i * spare // steps for i in range(steps // 2 + 1)] if spare > 0 else [spare // 2]
    return sorted({*half, *(spare - start for start in half)})


class _Axis:
    """The tiles along one axis, with weights that fade at their ends and add up to 1."""

    def __init__(self, size: int, tile: int) -> None:
        overlap = int(tile * OVERLAP)
        self.starts = offsets(size, tile, overlap)
        ramp = np.minimum(np.arange(tile) + 0.5, max(overlap, 0.5)) ** 2
        ramp, total = np.minimum(ramp, ramp[::-1]), np.zeros(size)
        # Each tile's pixels, reflected past the image's edge; and its part inside, in both frames.
        mirrored = np.pad(np.arange(size), tile, "symmetric")
        self.pixels = [mirrored[start + tile :][:tile] for start in self.starts]
        self.spans = [slice(max(0, start), min(size, start + tile)) for start in self.starts]
        pairs = list(zip(self.starts, self.spans, strict=True))
        self.parts = [slice(span.start - start, span.stop - start) for start, span in pairs]
        for span, part in zip(self.spans, self.parts, strict=True):
            total[span] += ramp[part]
        shares = (
            ramp[part] / total[span] for span, part in zip(self.spans, self.parts, strict=True)
        )
        self.weights = [share.astype(np.float32) for share in shares]


def blended(
    run: Callable[[np.ndarray], np.ndarray],
    read: Callable[[int, int], np.ndarray],
    size: tuple[int, ...],
    window: tuple[int, int],
) -> Iterator[np.ndarray]:
    """An image's outputs `[rows, W, K]`, strip by strip from the top, with no seams.

    Args:
        run: From tiles `[n, *window, C]` to their outputs `[n, *window, K]`.
        read: The image's rows from a first to before a last.
        size: The image's `(H, W)`.
        window: That of a tile.
    """
    down, across, pending = _Axis(size[0], window[0]), _Axis(size[1], window[1]), None
    ends = [span.start for span in down.spans[1:]] + [size[0]]
    for i, span in enumerate(down.spans):
        rows = read(span.start, span.stop)[down.pixels[i] - span.start]
        outputs = run(np.stack([rows[:, columns] for columns in across.pixels]))[:, down.parts[i]]
        strip = np.zeros((outputs.shape[1], size[1], outputs.shape[3]), np.float32)
        for j, tile in enumerate(outputs):
            strip[:, across.spans[j]] += tile[:, across.parts[j]] * across.weights[j][:, None]
        strip *= down.weights[i][:, None, None]
        if pending is not None:
            strip[: len(pending)] += pending
        done, pending = np.split(strip, [ends[i] - span.start])
        yield done
