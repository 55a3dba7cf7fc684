"""The transforms of the fast algorithms, one axis at a time, as weighted sums of runs of values.

Each is one vectorised loop that also moves the values to where the next step reads them. A chunk's
tiles are ordered by column, then by strip.
"""

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gequiv_jax.backends.cpu import fences
from gequiv_jax.backends.cpu.plans import SHORT_SUM
from gequiv_jax.backends.cpu.windows import Windows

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


def _mix(values: Array, starts: Any, weights: Any, run: int) -> Array:
    """`sum_k weights[k, m] * values[..., starts[k, m] :][..., :run]`, with `m` first."""
    numbers = lax.GatherDimensionNumbers(tuple(range(1, values.ndim + 1)), (), (values.ndim - 1,))
    sizes = *values.shape[:-1], run

    def term(start: Any, weight: Any) -> Array:
        weight = (weight + np.zeros(start.shape, bool)).astype(values.dtype)
        start = start.astype(np.int32).reshape(-1, 1)
        found = lax.gather(values, start, numbers, sizes, mode="promise_in_bounds")
        return found * weight.reshape(-1, *[1] * values.ndim)

    return functools.reduce(jnp.add, map(term, starts, weights, strict=True))


def encode_rows(
    x: Array, windows: Windows, matrix: np.ndarray, strips: Array, points: Points
) -> Array:
    """`matrix[points]` times the rows that each strip reads: `[strips, points, W, C]`."""
    batch, height, width, channels = x.shape
    which, terms = _sparse(matrix, width * channels)

    def mix() -> Array:
        image, strip = (f(strips, np.int32(windows.number))[:, None] for f in (lax.div, lax.rem))
        row = jnp.asarray(windows.offsets[which], jnp.int32)[:, None, points] + strip * windows.step
        inside = (image < batch) & (row >= 0) & (row < height)
        weights = jnp.asarray(terms, x.dtype)[:, None, points] * inside
        # A term of no weight still reads its own image, so that a NaN reaches no other.
        row = jnp.minimum(image, batch - 1) * height + row.clip(0, height - 1)
        return _mix(x.ravel(), row * width * channels, weights, width * channels)

    return fences.apart(mix).reshape(len(strips), len(points), width, channels)


def encode_columns(values: Array, windows: Windows, matrix: np.ndarray) -> Array:
    """What `encode_rows` gives, to `[points, tiles, C]`."""
    strips, points, width, channels = values.shape
    which, weights = (table[:, None, :, None] for table in _sparse(matrix, channels))
    column = windows.offsets[which] + np.arange(windows.number) * windows.step
    weights = weights * ((column >= 0) & (column < width))
    starts = (np.arange(points)[:, None, None] * width + column.clip(0, width - 1)) * channels
    mix = functools.partial(_mix, values.reshape(strips, -1), starts, weights, channels)
    return fences.apart(mix).reshape(points * len(matrix), -1, channels)


def decode_columns(products: Array, matrix: np.ndarray, width: int) -> Array:
    """`[points, tiles, C]` to `[width, row points * strips * C]`."""
    tile, rank = matrix.shape
    number, place = np.divmod(np.arange(width)[:, None], tile)
    across = math.ceil(width / tile)
    run = math.prod(products.shape[1:]) // across
    which, weights = (table[:, place] for table in _sparse(matrix, run))
    starts = ((np.arange(0, len(products), rank) + which) * across + number) * run
    mix = functools.partial(_mix, products.ravel(), starts, weights, run)
    return fences.apart(mix).reshape(width, -1)


def decode_rows(values: Array, matrix: np.ndarray, strips: int) -> Array:
    """What `decode_columns` gives for every point, to `[strips * tile, width, C]`."""
    channels = values.shape[1] // (matrix.shape[1] * strips)
    which, weights = (table[:, None] for table in _sparse(matrix, channels))
    return _mix(values, (which * strips + np.arange(strips)[:, None]) * channels, weights, channels)


def decode_depth(
    values: Array, matrix: np.ndarray, firsts: np.ndarray, depth: int, height: int
) -> Array:
    """`[points * rows, W, C]` to `[N, depth, height, W, C]`.

    `firsts`, `[N, slabs]`, are the rows at which the slabs' slices begin for each point.
    """
    row, rows = math.prod(values.shape[1:]), len(values) // matrix.shape[1]
    number, place = np.divmod(np.arange(depth), len(matrix))
    which, weights = (table[:, None, place] for table in _sparse(matrix, height * row))
    starts = (which * rows + firsts[:, number]) * row
    mix = functools.partial(_mix, values.ravel(), starts, weights, height * row)
    return fences.apart(mix).reshape(len(firsts), depth, height, *values.shape[1:])
