"""The transforms of the fast algorithms, one axis at a time, as weighted sums of runs of values.

Each is one vectorised loop that also moves the values to where the next step reads them. A chunk's
tiles are ordered by column, then by strip.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gequiv_jax.ops.lowering import fences
from gequiv_jax.ops.lowering.plans import SHORT_SUM
from gequiv_jax.ops.lowering.windows import Grid

Points = np.ndarray | Array


def _sparse(matrix: np.ndarray, run: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns and values of each row's non-zero entries, as `[terms, rows]`.

    Some zeros are kept if that makes a sum of runs of this length long enough to be vectorised.
    """
    matrix = np.where(np.abs(matrix) > 1e-13, matrix, 0)
    terms = np.count_nonzero(matrix, axis=1).max()
    if matrix.shape[1] * run >= SHORT_SUM:
        terms = max(terms, math.ceil(SHORT_SUM / run))
    columns = np.argsort(matrix == 0, axis=1, kind="stable")[:, :terms]
    return columns.T, np.take_along_axis(matrix, columns, 1).T


def _mix(values: Array, starts: Any, weights: Any, run: int) -> Callable[[], Array]:
    """Defers `sum_k weights[k, m] * values[..., starts[k, m] :][..., :run]`, with `m` first."""
    weights = weights + np.zeros(starts.shape, bool)
    weights = weights.astype(values.dtype).reshape(len(starts), -1, *[1] * values.ndim)
    starts = starts.astype(np.int32).reshape(len(starts), -1, 1)
    numbers = lax.GatherDimensionNumbers(tuple(range(1, values.ndim + 1)), (), (values.ndim - 1,))
    sizes = *values.shape[:-1], run
    return lambda: functools.reduce(
        jnp.add,
        (
            weight * lax.gather(values, start, numbers, sizes, mode="promise_in_bounds")
            for start, weight in zip(starts, weights, strict=True)
        ),
    )


def encode(
    x: Array,
    grid: Grid,
    rows: np.ndarray,
    columns: np.ndarray,
    strips: Array,
    points: Points,
    kept: Callable[[Array], Array],
) -> Array:
    """`rows[points] @ window @ columns.T` for the windows of some strips: `[points, tiles, C]`."""
    batch, height, width, channels = x.shape
    image, strip = (f(strips, np.int32(grid[0].number))[:, None] for f in (lax.div, lax.rem))
    which, terms = _sparse(rows, width * channels)
    row = jnp.asarray(grid[0].offsets[which], jnp.int32)[:, None, points] + strip * grid[0].step
    inside = (image < batch) & (row >= 0) & (row < height)
    weights: Any = jnp.asarray(terms, x.dtype)[:, None, points] * inside
    # A term of no weight still reads its own image, so that a NaN reaches no other.
    row = jnp.minimum(image, batch - 1) * height + row.clip(0, height - 1)
    x = kept(fences.apart(_mix(x.ravel(), row * width * channels, weights, width * channels)))

    which, weights = _sparse(columns, channels)
    column = grid[1].offsets[which][:, None, :, None] + np.arange(grid[1].number) * grid[1].step
    weights = weights[:, None, :, None] * ((column >= 0) & (column < width))
    column = np.arange(len(points))[:, None, None] * width + column.clip(0, width - 1)
    x = fences.apart(_mix(x.reshape(len(strips), -1), column * channels, weights, channels))
    return kept(x).reshape(len(points) * len(columns), -1, channels)


def decode_columns(products: Array, matrix: np.ndarray, width: int) -> Array:
    """`[points, tiles, C]` to `[width, row points * strips * C]`."""
    tile, rank = matrix.shape
    number, place = np.divmod(np.arange(width)[:, None], tile)
    across = number.max() + 1
    run = products[0].size // across
    which, weights = _sparse(matrix, run)
    point = np.arange(len(products) // rank) * rank + which[:, place]
    mixed = _mix(products.ravel(), (point * across + number) * run, weights[:, place], run)
    return fences.apart(mixed).reshape(width, -1)


def decode_rows(values: Array, matrix: np.ndarray, strips: int) -> Array:
    """What `decode_columns` gives for every point, to `[strips * tile, width, C]`."""
    channels = values.shape[1] // (matrix.shape[1] * strips)
    which, weights = _sparse(matrix, channels)
    starts = (which[:, None] * strips + np.arange(strips)[:, None]) * channels
    return _mix(values, starts, weights[:, None], channels)()
