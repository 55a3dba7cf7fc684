"""Moments about a centre that depends on the input, so that no basis can be stored."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gequiv_jax.orim.basis import CORE, RIM, weights
from gequiv_jax.orim.families import FAMILIES, indices


def safe_sqrt(squares: Array) -> Array:
    """The square root, with a gradient of zero where it would be infinite."""
    tiny = squares < jnp.finfo(squares.dtype).tiny ** 0.5
    return jnp.where(
        tiny, lax.stop_gradient(jnp.sqrt(squares)), jnp.sqrt(jnp.where(tiny, 1, squares))
    )


def _recurrence(degrees: int, beta: np.ndarray) -> np.ndarray:
    """`[degrees, 3, Q]`: `P[n + 1] = (a * t + b) * P[n] - c * P[n - 1]`, with alpha 0."""
    n = np.arange(degrees)[:, None]
    total = 2 * n + beta
    lead = (total + 1) / (2 * (n + 1) * (n + beta + 1))
    divisor = np.maximum(total, 1)
    back = 2 * n * (n + beta) * (total + 2) / ((total + 1) * divisor)
    return np.stack([lead * (total + 2), -lead * beta**2 / divisor, lead * back], axis=1)


def moving_moments(
    x: Array, family: str, order: int, center: Array, radius: float
) -> tuple[Array, Array]:
    """The real and imaginary moments `[..., C, K]` about `center`, which is `[..., C, 2]`."""
    kind, (height, width) = FAMILIES[family], x.shape[-3:-1]
    batch = *x.shape[:-3], x.shape[-1]
    values = jnp.moveaxis(x, (-3, -2), (0, 1)).reshape(height * width, -1)
    center = jnp.broadcast_to(center, (*batch, 2)).reshape(-1, 2)
    grid = np.mgrid[:height, :width].reshape(2, -1, 1).astype(x.dtype)
    down, right = (grid[0] - center[:, 0]) / radius, (grid[1] - center[:, 1]) / radius
    inside = down**2 + right**2 <= RIM**2
    values, down, right = (jnp.where(inside, v, 0) for v in (values, down, right))
    squared = down**2 + right**2
    r = safe_sqrt(squared)
    argument = 2 * (squared if kind.power == 2 else r) - 1
    if not kind.lead:
        down, right = (v / jnp.maximum(r, CORE / radius) for v in (down, right))

    # Powers of (x - iy) carry both r ** q and the angle, and are smooth at the origin. The
    # recurrence starts from them, as the polynomials alone would overflow at high orders.
    def turn(wave: Array, _: None) -> tuple[Array, Array]:
        real, imaginary = wave
        return jnp.stack([real * right + imaginary * down, imaginary * right - real * down]), wave

    def climb(pair: tuple[Array, Array], factors: Array) -> tuple[tuple[Array, Array], Array]:
        (previous, current), (a, b, c) = pair, factors[..., None, None, None]
        return (current, (a * argument + b) * current - c * previous), current.sum(2)

    _, waves = lax.scan(turn, jnp.stack([values, 0 * values]), length=order + 1)
    factors = _recurrence(kind.degree(order, 0) + 1, kind.beta(np.arange(order + 1)))
    _, sums = lax.scan(climb, (0 * waves, waves), jnp.asarray(factors, x.dtype))
    degrees, repetitions = np.array([(kind.degree(p, q), q) for p, q in indices(family, order)]).T
    found = jnp.moveaxis(sums[degrees, repetitions], 0, -1) * weights(family, order, radius).astype(
        x.dtype
    )
    real, imaginary = found.reshape(2, *batch, len(degrees))
    return real, imaginary
