"""Normalisation whose statistics, scale and shift are shared over the group."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gequiv_jax import shapes


def _wide(x: Array) -> Array:
    """`[..., C]` as a matrix of at least single precision, with orientations side by side.

    Rows of a few fields would be too short to fill a CPU's vector registers.
    """
    columns = math.prod(x.shape[-2:]) if x.ndim > 3 and x.shape[-1] < 64 else x.shape[-1]
    return x.reshape(-1, columns).astype(jnp.promote_types(x.dtype, jnp.float32))


def _across(values: Array, wide: Array) -> Array:
    """One value a field, repeated along a row of `wide`."""
    return values[np.arange(wide.shape[1]) % len(values)].astype(wide.dtype)


def batch_statistics(x: Array, axis_name: str | None = None) -> tuple[Array, Array]:
    """The mean and variance of each field of `[..., C]`, over all else and all devices."""
    wide = _wide(x)

    def average(values: Array) -> Array:
        mean = values.mean(0).reshape(-1, x.shape[-1]).mean(0)
        return mean if axis_name is None else lax.pmean(mean, axis_name)

    mean = average(wide)
    # Centring on a constant spares the gradient a pass. The last term is zero, and keeps
    # higher derivatives right.
    centre = lax.stop_gradient(mean)
    return mean, average(jnp.square(wide - _across(centre, wide))) - jnp.square(mean - centre)


def scale_and_shift(x: Array, mean: Array, scale: Array, shift: Array) -> Array:
    """`(x - mean) * scale + shift`, with one value of each for every field."""
    wide = _wide(x)
    centre = lax.stop_gradient(mean)
    shift = shift - (mean - centre) * scale
    y = (wide - _across(centre, wide)) * _across(scale, wide) + _across(shift, wide)
    return y.reshape(x.shape)


def group_normalize(x: Array, num_groups: int, epsilon: float = 1e-5) -> Array:
    """Standardises each example over space, the group, and each of `num_groups` sets of fields."""
    shapes.check_features(x)
    if num_groups < 1 or x.shape[-1] % num_groups:
        raise ValueError(f"Expected fields divisible by num_groups={num_groups}, got {x.shape[-1]}.")
    sets = x.reshape(*x.shape[:-1], num_groups, x.shape[-1] // num_groups)
    sets = sets.astype(jnp.promote_types(x.dtype, jnp.float32))
    axes = -5, -4, -3, -1
    centred = sets - sets.mean(axes, keepdims=True)
    variance = jnp.square(centred).mean(axes, keepdims=True)
    return (centred * lax.rsqrt(variance + epsilon)).reshape(x.shape)
