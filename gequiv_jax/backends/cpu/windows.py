"""Copies the windows of input that rows of tiles read."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gequiv_jax.backends.cpu import fences


class Windows(NamedTuple):
    """On one axis, window `t < number` holds the pixels `t * step + offsets`."""

    offsets: np.ndarray
    step: int
    number: int

    def margins(self, size: int) -> tuple[int, int]:
        """How far the windows reach before and after an axis of this size."""
        return -self.offsets[0], (self.number - 1) * self.step + self.offsets[-1] + 1 - size


Grid = tuple[Windows, Windows]


def padded(x: Array, grid: Grid) -> tuple[Array, Grid]:
    """The same windows of an image that holds them whole, so that their rows copy in one piece."""
    batch, height, width, channels = x.shape
    top, bottom = grid[0].margins(height)
    left, right = (channels * margin for margin in grid[1].margins(width))
    pads = (0, 0, 0), (top, bottom, 0), (left, right, 0)
    x = lax.pad(x.reshape(batch, height, -1), x.dtype.type(0), pads)
    rows, columns = (axis._replace(offsets=axis.offsets - axis.offsets[0]) for axis in grid)
    return x.reshape(*x.shape[:2], -1, channels), (rows, columns)


def gather(x: Array, grid: Grid, strips: Array, taps: np.ndarray | None = None) -> Array:
    """The windows of some strips as `[tiles, window * C]`, zero outside `x`.

    A strip is a row of tiles. Strips are counted through the batch. With `taps`, `[G, window]`, the
    channels are G blocks, which come one after the other, each with its window in that order.
    """
    batch, height, width, channels = x.shape
    overhangs = max(*grid[0].margins(height), *grid[1].margins(width)) > 0
    down, right, run = grid[0].offsets[:, None], grid[1].offsets, channels
    blocks: Any = 0
    if taps is not None and taps.shape[1] > 1:
        down, right, run = down[taps // len(right), 0], right[taps % len(right)], run // len(taps)
        blocks = run * np.arange(len(taps))[:, None]
    elif not overhangs and (np.diff(right) == 1).all():
        right, run = right[:1], len(right) * channels
    counters: tuple[Any, ...] = np.arange(grid[1].number)[:, None, None], down, right, blocks
    tile, down, right, first = (np.asarray(values, np.int32) for values in counters)
    image, strip = (
        divide(strips.reshape(-1, 1, 1, 1), np.int32(grid[0].number))
        for divide in (lax.div, lax.rem)
    )
    row, column = strip * grid[0].step + down, tile * grid[1].step + right
    inside = (image < batch) & (row >= 0) & (row < height) & (column >= 0) & (column < width)
    index = jnp.where(inside, ((image * height + row) * width + column) * channels + first, -1)
    index = index.reshape(-1, 1)

    def copy() -> Array:
        numbers = lax.GatherDimensionNumbers((1,), (), (0,))
        return jnp.where(index >= 0, lax.gather(x.ravel(), index, numbers, (run,), mode="clip"), 0)

    # Fused with the reshapes around it, a copy of whole rows becomes a slow scalar loop.
    return fences.apart(copy).reshape(len(strips) * grid[1].number, -1)
