"""Convolution as a loop over cache-sized chunks of tiles."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gequiv_jax.backends.convolution import Axes
from gequiv_jax.backends.cpu import fences, plans, routes
from gequiv_jax.groups import Group


def correlate(
    x: Array,
    kernel: Array,
    cotangent: Array | None,
    ready: Array,
    axes: Axes,
    output: bool = True,
    group: Group | None = None,
    adjoint: bool = False,
) -> tuple[Any, Any]:
    """The convolution of `x` if `output`, and the kernel's gradient if given a `cotangent`.

    `ready` is a zero that exists only once the inputs do. Without it, XLA would fill the buffers
    of all layers at the start of a step. `group` and `adjoint` are as in `plans.Plan`.
    """
    fan_out = kernel.shape[-1 - adjoint] * (group.order if group else 1)
    sizes = axes, len(x), x.shape[3], fan_out, group

    def run(prepared: Any) -> routes.Found:
        return in_rounds(x, prepared, cotangent, ready, sizes, output)

    y, change = with_prepared(run, preparer(sizes, adjoint), kernel, cotangent is not None)
    if y is not None:
        y = y[: len(x) * plans.choose(*sizes).height]
        y = y.reshape(len(x), -1, *y.shape[1:])[:, : axes[0].outputs]
    return y, change


def preparer(sizes: tuple, adjoint: bool = False) -> Callable[[Array], Any]:
    """What makes a kernel ready for `in_rounds`."""
    plan = plans.choose(*sizes)._replace(adjoint=adjoint)
    return functools.partial(routes.of(plan).prepare, plan)


def with_prepared(
    run: Callable[[Any], routes.Found], prepare: Callable[..., Any], kernel: Array, gradient: bool
) -> routes.Found:
    """`run(prepare(kernel))`, with the `gradient` that it gives taken back to the kernel."""
    if not gradient:
        return run(prepare(kernel))
    prepared, pull_back = jax.vjp(prepare, kernel)
    y, change = run(prepared)
    return y, pull_back(change)[0]


def output_shape(sizes: tuple) -> tuple[int, int, int]:
    """The rows that the loop writes, for whole tiles and whole chunks; their width and channels."""
    plan = plans.choose(*sizes)
    strips = math.prod(plan.chunks(plans.threads()))
    return strips * plan.rows.tile, sizes[0][1].outputs, plan.fan_out


@jax.jit(static_argnames=("sizes", "output"))
def in_rounds(
    x: Array,
    prepared: Any,
    cotangent: Array | None,
    ready: Array,
    sizes: tuple,
    output: bool,
    into: Array | None = None,
    top: Array | int = 0,
) -> routes.Found:
    """The loop over the chunks of `plans.choose(*sizes)`. Layers of one shape share its trace.

    The output has `output_shape`, or is written `into` a larger array from the row `top`.
    """
    axes, plan = sizes[0], plans.choose(*sizes)
    rounds, lanes, size = plan.chunks(plans.threads())
    scratch: list[Array] = []

    def kept(values: Array) -> Array:
        if lanes > 1:
            scratch.append(values)
        return values

    route = routes.of(plan)(plan, x, cotangent, output, axes[1].outputs, kept)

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
                y = lax.dynamic_update_slice_in_dim(y, part, top + start * plan.rows.tile + zero, 0)
            dw = None if change is None else jax.tree.map(lambda a, b: a + b + zero, dw, change)
        return y, dw

    if rounds == lanes == 1:
        y, dw = fences.apart(lambda: chunk(jnp.int32(0)))
        if y is not None and into is not None:
            y = lax.dynamic_update_slice_in_dim(into, y, top, 0)
        return y, dw
    y = jnp.full(output_shape(sizes), ready) if output and into is None else into
    dw = jax.tree.map(lambda a: jnp.full_like(a, ready), None if cotangent is None else prepared)
    return lax.fori_loop(0, rounds, accumulate, (y, dw))
