"""Moments about a centre that depends on the input, so that no basis can be stored."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import chebyshev

from gequiv_jax import backends
from gequiv_jax.orim.basis import CORE, RIM, weights
from gequiv_jax.orim.families import FAMILIES, FamilyName, indices, radial


def safe_sqrt(squares: Array) -> Array:
    """The square root, with a gradient of zero where it would be infinite."""
    tiny = squares < jnp.finfo(squares.dtype).tiny ** 0.5
    return jnp.where(
        tiny, lax.stop_gradient(jnp.sqrt(squares)), jnp.sqrt(jnp.where(tiny, 1, squares))
    )


@functools.lru_cache(maxsize=8)
def _coefficients(family: FamilyName, order: int) -> np.ndarray:
    """`[n, q, p]`: each radial function `R[p, q]` in Chebyshev polynomials `T[n](2 r - 1)`.

    Unlike powers of `r`, these do not cancel at high orders.
    """
    nodes, pairs = chebyshev.chebpts1(order + 1), indices(family, order)
    values = [radial(family, p, q, (nodes + 1) / 2) for p, q in pairs]
    table, (p, q) = np.zeros((order + 1,) * 3), np.transpose(pairs)
    table[:, q, p] = chebyshev.chebfit(nodes, np.transpose(values), order)
    return table


def pixel_sums(
    values: Array, down: Array, right: Array, radius: Any, family: FamilyName, order: int
) -> Array:
    """`[2, B, K]`: the real and imaginary moments, before their `weights`, of pixels `[B, P]`.

    `down` and `right` are the pixels' offsets from the centre. One product sums every polynomial
    times every wave, and the moments are mixed from those sums.
    """
    distance = safe_sqrt(down**2 + right**2)
    inside = distance <= radius * RIM
    argument = jnp.where(inside, 2 * distance / radius - 1, 0)
    core = 1e-5 if FAMILIES[family].lead else CORE
    sin, cos = (offset / jnp.maximum(distance, core) for offset in (down, right))

    def climb(state: tuple) -> tuple[tuple, tuple]:
        previous, current, real, imaginary = state
        turned = real * cos + imaginary * sin, imaginary * cos - real * sin
        return (current, 2 * argument * current - previous, *turned), (current, real, imaginary)

    first = argument, 0 * argument + 1, jnp.where(inside, values, 0), 0 * argument
    polynomials, *parts = backends.iterate(climb, first, order + 1)
    polynomials, waves = polynomials.swapaxes(0, 1), jnp.concatenate(parts).swapaxes(0, 1)
    sums = jnp.einsum("bnp,bqp->bnq", polynomials, waves, precision="highest")
    sums = sums.reshape(values.shape[0], order + 1, 2, order + 1)
    table = _coefficients(family, order).astype(values.dtype)
    p, q = np.transpose(indices(family, order))
    return jnp.einsum("bnrq,nqp->rbqp", sums, table, precision="highest")[..., q, p]


def moving_moments(
    x: Array, family: FamilyName, order: int, center: Array, radius: float
) -> tuple[Array, Array]:
    """The real and imaginary moments `[..., C, K]` about `center`, which is `[..., C, 2]`."""
    (height, width), batch = x.shape[-3:-1], (*x.shape[:-3], x.shape[-1])
    values = jnp.moveaxis(x, -1, -3).reshape(-1, height * width)
    center = jnp.broadcast_to(center, (*batch, 2)).reshape(-1, 2, 1)
    grid = np.mgrid[:height, :width].reshape(2, -1).astype(x.dtype)
    both = pixel_sums(values, grid[0] - center[:, 0], grid[1] - center[:, 1], radius, family, order)
    both = both.reshape(2, *batch, both.shape[-1]) * weights(family, order, radius).astype(x.dtype)
    return both[0], both[1]
