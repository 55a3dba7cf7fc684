"""Convolution as a loop over cache-sized chunks of tiles."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from gequiv_jax.backends.convolution import Axes
from gequiv_jax.backends.cpu import fences, plans, routes


@jax.jit(static_argnames=("axes", "output"))
def correlate(
    x: Array, kernel: Array, cotangent: Array | None, ready: Array, axes: Axes, output: bool = True
) -> routes.Found:
    """The convolution of `x` if `output`, and the kernel's gradient if given a `cotangent`.

    `ready` is a zero that exists only once the inputs do. Without it, XLA would fill the buffers
    of all layers at the start of a step.
    """
    plan = plans.choose(axes, len(x), *kernel.shape[2:])
    rounds, lanes, size = plan.chunks(plans.threads())
    scratch: list[Array] = []

    def kept(values: Array) -> Array:
        if lanes > 1:
            scratch.append(values)
        return values

    kind = routes.WideTiles if plan.wide else routes.Tiles if plan.transformed else routes.Patches
    route = kind(plan, x, cotangent, output, axes[1].outputs, kept)
    prepared, pull_back = jax.vjp(route.prepare, kernel)

    def chunk(first: Array) -> routes.Found:
        return route.chunk(first + jnp.arange(size, dtype=jnp.int32), prepared)

    def accumulate(number: Array, totals: tuple) -> tuple:
        (y, dw), starts = totals, [jnp.int32((number * lanes + i) * size) for i in range(lanes)]
        found = list(map(chunk, starts))
        # XLA runs a batch of matrix products on one thread, but independent chunks on several,
        # as long as none reuses another's buffers.
        zero = fences.zero_after(scratch) if lanes > 1 else 0
        scratch.clear()
        for start, (part, change) in zip(starts, found, strict=True):
            if part is not None:
                y = lax.dynamic_update_slice_in_dim(y, part, start * plan.rows.tile + zero, 0)
            dw = None if change is None else dw + change + zero
        return y, dw

    if rounds == lanes == 1:
        y, dw = fences.apart(lambda: chunk(jnp.int32(0)))
    else:
        shape = rounds * lanes * size * plan.rows.tile, axes[1].outputs, plan.fan_out
        y = jnp.full(shape, ready) if output else None
        dw = None if cotangent is None else jnp.full_like(prepared, ready)
        y, dw = lax.fori_loop(0, rounds, accumulate, (y, dw))
    if y is not None:
        y = y[: len(x) * plan.tiles[0] * plan.rows.tile]
        y = y.reshape(len(x), -1, *y.shape[1:])[:, : axes[0].outputs]
    return y, None if dw is None else pull_back(dw)[0]
