"""Convolution as matrix products over cache-sized chunks of tiles."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gequiv_jax.ops.lowering import plans
from gequiv_jax.ops.lowering.plans import Axes, Plan

_matmul = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)


def _apply(rows: np.ndarray, columns: np.ndarray, values: Array) -> Array:
    """Applies a matrix for each spatial axis to the flattened leading axis of `values`."""
    matrix = np.kron(rows, columns).astype(values.dtype)
    flat = values.reshape(matrix.shape[1], -1)
    return _matmul(matrix, flat).reshape(len(matrix), *values.shape[1:])


def _prepare(plan: Plan, kernel: Array) -> Array:
    """The kernel as `[rank, Ci, Co]`, or untransformed as `[patch * Ci, tile * Co]`."""
    kernel = kernel.reshape(-1, *kernel.shape[2:])
    if plan.transformed:
        return _apply(plan.rows.kernel, plan.columns.kernel, kernel)
    if plan.tile > 1 or plan.patch != len(kernel):
        rows, columns = (
            np.einsum("rp,rk,tr->ptk", a.encode, a.kernel, a.decode).astype(kernel.dtype)
            for a in (plan.rows, plan.columns)
        )
        kernel = kernel.reshape(rows.shape[2], columns.shape[2], *kernel.shape[1:])
        kernel = jnp.einsum("ptk,qul,klio->pqituo", rows, columns, kernel, precision="highest")
    return kernel.reshape(-1, plan.tile * kernel.shape[-1])


def _gather(
    x: Array, plan: Plan, strips: Array, offsets: tuple[np.ndarray, ...], steps: tuple[int, ...]
) -> Array:
    """Windows of `x` for some rows of tiles, zero outside it: `[window, tiles, C]` or swapped."""
    batch, height, width, channels = x.shape
    image, strip = (
        lax.div(strips, np.int32(plan.tiles[0])),
        lax.rem(strips, np.int32(plan.tiles[0])),
    )
    rows = (strip * steps[0] + offsets[0][:, None].astype(np.int32))[:, None, :, None]
    columns = (np.arange(plan.tiles[1]) * steps[1] + offsets[1][:, None])[:, None].astype(np.int32)
    image = image[:, None]
    index = (image * height + rows) * width + columns
    inside = (image < batch) & (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    index = jnp.where(inside, index, -1).reshape(len(offsets[0]) * len(offsets[1]), -1)
    index = (index if plan.transformed else index.T).reshape(-1, 1)
    overhangs = batch * plan.tiles[0] % len(strips) or any(
        offset[0] < 0 or (tiles - 1) * step + offset[-1] >= size
        for offset, tiles, step, size in zip(offsets, plan.tiles, steps, x.shape[1:3], strict=True)
    )

    pixels = x.reshape(-1, channels)

    def copy_rows() -> Array:
        numbers = lax.GatherDimensionNumbers((1,), (0,), (0,))
        found = lax.gather(pixels, index, numbers, (1, channels), mode="clip")
        return jnp.where(index >= 0, found, 0) if overhangs else found

    # The condition always holds. It stops XLA from fusing the gather with the reshapes around
    # it, which turns a copy of whole rows into a scalar loop, three times slower.
    empty = functools.partial(jnp.zeros, (len(index), channels), x.dtype)
    found = lax.cond(lax.optimization_barrier(strips)[0] >= 0, copy_rows, empty)
    tiles = len(strips) * plan.tiles[1]
    return found.reshape(-1, tiles, channels) if plan.transformed else found.reshape(tiles, -1)


@functools.partial(jax.jit, static_argnames=("axes", "output"))
def correlate(
    x: Array, kernel: Array, cotangent: Array | None, axes: Axes, output: bool = True
) -> tuple[Array | None, Array | None]:
    """The convolution of `x` if `output`, and the kernel's gradient if given a `cotangent`.

    Both come from one loop, as they share the gathered and transformed tiles of `x`.
    """
    batch, (fan_in, fan_out) = len(x), kernel.shape[2:]
    plan = plans.choose(axes, batch, fan_in, fan_out)
    rows, columns = plan.rows, plan.columns
    count, size = plan.chunks(batch, fan_in, fan_out)
    prepared, pull_back = jax.vjp(functools.partial(_prepare, plan), kernel)

    def multiply(tiles: Array) -> Array:
        y = _matmul(tiles, prepared)
        if plan.transformed:
            y = _apply(rows.decode, columns.decode, y)
            y = y.reshape(rows.tile, columns.tile, size, -1, fan_out).transpose(2, 0, 3, 1, 4)
        else:
            y = y.reshape(size, -1, rows.tile, columns.tile, fan_out).swapaxes(1, 2)
        return y.reshape(size, rows.tile, -1, fan_out)[:, :, : axes[1].outputs]

    def gradient(tiles: Array, strips: Array, dy: Array) -> Array:
        shape = rows.tile, columns.tile
        dy = _gather(dy, plan, strips, tuple(map(np.arange, shape)), shape)
        if plan.transformed:
            dy = _apply(rows.decode.T, columns.decode.T, dy)
        return jnp.einsum("...ti,...to->...io", tiles, dy, precision="highest")

    def chunk(number: Array | int) -> tuple[Array | None, Array | None]:
        strips = jnp.arange(size, dtype=jnp.int32) + jnp.int32(number * size)
        tiles = _gather(x, plan, strips, (rows.offsets, columns.offsets), (rows.step, columns.step))
        if plan.transformed:
            tiles = _apply(rows.encode, columns.encode, tiles)
        return (
            multiply(tiles) if output else None,
            None if cotangent is None else gradient(tiles, strips, cotangent),
        )

    def accumulate(number: Array, totals: tuple) -> tuple:
        y, dw = chunk(number)
        return (
            None if y is None else lax.dynamic_update_slice_in_dim(totals[0], y, number * size, 0),
            None if dw is None else totals[1] + dw,
        )

    if count == 1:
        y, dw = chunk(0)
    else:
        # Buffers that depend on no input are all allocated at the start of a step, which
        # multiplies its memory. Every value of `y` is overwritten.
        seed = lax.stop_gradient(x[0, 0, 0, 0])
        shape = count * size, rows.tile, axes[1].outputs, fan_out
        y = jnp.full(shape, seed) if output else None
        dw = None if cotangent is None else jnp.full_like(prepared, jnp.nan_to_num(seed) * 0)
        y, dw = lax.fori_loop(0, count, accumulate, (y, dw))
    if y is not None:
        y = y[: batch * plan.tiles[0]].reshape(batch, -1, *y.shape[2:])[:, : axes[0].outputs]
    return y, None if dw is None else pull_back(dw)[0]
