"""Loops: inference in chunks of images, whose temporaries stay small, and recurrences.

XLA takes a call's temporaries as one block. glibc maps a block of over 32 MB afresh for each call,
and its page faults then cost as much as the arithmetic.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.interpreters import partial_eval

# The values in a chunk's largest feature map. The temporaries come to about three such maps.
MAP_VALUES = 2**21
# A longer recurrence is slow to compile if it is written out.
MAX_UNROLLED = 12


def iterate(step: Callable[[Any], tuple[Any, Any]], state: Any, count: int) -> Any:
    """The stacked outputs of `count` steps."""
    return lax.scan(lambda s, _: step(s), state, length=count, unroll=count <= MAX_UNROLLED)[1]


def chunk_size(batch: int, map_values: int, kernel_values: int) -> int:
    """The size of the fewest equal chunks that keep the largest map small.

    Each chunk makes every kernel stack, so wide models take more images.
    """
    most = max(1, max(MAP_VALUES, kernel_values) // max(map_values, 1))
    return math.ceil(batch / max(1, math.ceil(batch / most)))


def in_chunks(function: Callable[[Array], Any], images: Array, size: int) -> Any:
    """`function(images)`, `size` at a time. The last chunk may repeat an image.

    The number of images may be symbolic.
    """
    batch = images.shape[0]
    if batch == 0:
        return function(images)
    rows = jnp.arange((batch + size - 1) // size * size).reshape(-1, size)
    found = lax.map(lambda some: function(images.at[some].get(mode="clip")), rows)
    places = jnp.divmod(jnp.arange(batch), size)
    return jax.tree.map(lambda y: y.at[places].get(mode="promise_in_bounds"), found)


def without_dead_code(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, less the steps and constants that its result does not need."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    live, _ = partial_eval.dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals), instantiate=True)
    results = jax.core.eval_jaxpr(live, traced.consts, *jax.tree.leaves(args))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)
