"""Convolution as matrix products over cache-sized chunks of tiles."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gequiv_jax.ops.lowering import fences, plans, windows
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
    rounds, lanes, size = plan.chunks(batch, fan_in, fan_out, plans.threads())
    # XLA would make whatever does not depend on `x` at the start of a step, for all layers at once.
    ready = fences.zero_after([x]).astype(x.dtype)
    prepared, pull_back = jax.vjp(functools.partial(_prepare, plan), kernel + ready)
    inputs, outputs = plan.grids
    if not plan.transformed and fan_in < plans.SHORT_PIXEL:
        x, inputs = windows.padded(x, inputs)
    scratch: list[Array] = []

    def kept(values: Array) -> Array:
        scratch.append(values)
        return values

    def multiply(tiles: Array) -> Array:
        y = kept(_matmul(tiles, prepared))
        if plan.transformed:
            y = kept(_apply(rows.decode, columns.decode, y))
            y = y.reshape(rows.tile, columns.tile, size, -1, fan_out).transpose(2, 0, 3, 1, 4)
        else:
            y = y.reshape(size, -1, rows.tile, columns.tile, fan_out).swapaxes(1, 2)
        return y.reshape(size, rows.tile, -1, fan_out)[:, :, : axes[1].outputs]

    def gradient(tiles: Array, strips: Array, dy: Array) -> Array:
        dy = kept(windows.gather(dy, outputs, strips, plan.transformed))
        if plan.transformed:
            dy = kept(_apply(rows.decode.T, columns.decode.T, dy))
        return kept(jnp.einsum("...ti,...to->...io", tiles, dy, precision="highest"))

    def chunk(first: Array) -> tuple[Array | None, Array | None]:
        strips = first + jnp.arange(size, dtype=jnp.int32)
        tiles = kept(windows.gather(x, inputs, strips, plan.transformed))
        if plan.transformed:
            tiles = kept(_apply(rows.encode, columns.encode, tiles))
        return (
            multiply(tiles) if output else None,
            None if cotangent is None else gradient(tiles, strips, cotangent),
        )

    def accumulate(number: Array, totals: tuple) -> tuple:
        (y, dw), starts = totals, [jnp.int32((number * lanes + i) * size) for i in range(lanes)]
        scratch.clear()
        found = list(map(chunk, starts))
        # XLA runs a batch of matrix products on one thread, but independent chunks on several,
        # as long as none reuses another's buffers.
        zero = fences.zero_after(scratch) if lanes > 1 else 0
        for start, (part, change) in zip(starts, found, strict=True):
            y = None if part is None else lax.dynamic_update_slice_in_dim(y, part, start + zero, 0)
            dw = None if change is None else dw + change + zero
        return y, dw

    if rounds == lanes == 1:
        y, dw = chunk(jnp.int32(0))
    else:
        shape = rounds * lanes * size, rows.tile, axes[1].outputs, fan_out
        y = jnp.full(shape, ready) if output else None
        dw = None if cotangent is None else jnp.full_like(prepared, ready)
        y, dw = lax.fori_loop(0, rounds, accumulate, (y, dw))
    if y is not None:
        y = y[: batch * plan.tiles[0]].reshape(batch, -1, *y.shape[2:])[:, : axes[0].outputs]
    return y, None if dw is None else pull_back(dw)[0]
