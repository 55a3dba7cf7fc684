"""Ways to steer XLA's CPU compiler, which drops optimisation barriers before it fuses.

It does treat the branch of a conditional as a program of its own, so these use conditions that
always hold.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def _true() -> Array:
    return lax.optimization_barrier(np.int32(1)) > 0


def apart[Result](function: Callable[[], Result]) -> Result:
    """`function()`, fused neither with what makes its inputs nor with what uses its result."""
    traced = jax.jit(function)
    zeros = functools.partial(jax.tree.map, jnp.zeros_like, jax.eval_shape(traced))
    return lax.cond(_true(), traced, zeros)


def zero_after(arrays: Sequence[Array]) -> Array:
    """An integer zero that exists only once all the arrays do, and keeps them until then."""

    def read() -> Array:
        return jnp.stack([array.ravel()[0] > 0 for array in arrays]).any().astype(jnp.int32)

    return lax.cond(_true(), lambda: jnp.int32(0), read)
