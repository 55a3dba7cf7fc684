"""The arithmetic of batch norm, laid out for a CPU's vector registers."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def _wide(x: Array) -> Array:
    """`[..., C]` as a matrix, with orientations side by side.

    Rows of a few fields would be too short to fill a CPU's vector registers.
    """
    columns = math.prod(x.shape[-2:]) if x.ndim > 3 and x.shape[-1] < 64 else x.shape[-1]
    return x.reshape(-1, columns)


def _across(values: Array, wide: Array) -> Array:
    """One value a field, repeated along a row of `wide`.

    By indexing, here and in `_average`: XLA would fuse a tiling into the loop over `wide`, which
    then runs one value at a time.
    """
    return values[np.arange(wide.shape[1]) % len(values)]


def _average(wide: Array, fields: int, axis_name: str | None) -> Array:
    rows, columns = wide.shape
    sums = jax.ops.segment_sum(wide.sum(0), np.arange(columns) % fields, fields)
    mean = sums / (rows * (columns // fields))
    return mean if axis_name is None else lax.pmean(mean, axis_name)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _statistics(wide: Array, fields: int, axis_name: str | None) -> tuple[Array, Array]:
    """Two passes, as one is unsafe for large means. The rule below stores no centred copy."""
    mean = _average(wide, fields, axis_name)
    return mean, _average(jnp.square(wide - _across(mean, wide)), fields, axis_name)


@_statistics.defjvp
def _statistics_jvp(fields: int, axis_name: str | None, primals: Any, tangents: Any) -> Any:
    (wide,), (tangent,) = primals, tangents
    mean, variance = _statistics(wide, fields, axis_name)
    sums = jnp.stack([_average(t, fields, None) for t in (tangent, wide * tangent)])
    plain, weighted = sums if axis_name is None else lax.pmean(sums, axis_name)
    return (mean, variance), (plain, 2 * (weighted - mean * plain))


def batch_statistics(x: Array, axis_name: str | None) -> tuple[Array, Array]:
    """The mean and variance of each field of `[..., C]`, over all else and all devices."""
    return _statistics(_wide(x), x.shape[-1], axis_name)


def scale_and_shift(x: Array, scale: Array, shift: Array) -> Array:
    """`x * scale + shift`, with one value of each for every field."""
    wide = _wide(x)
    return (wide * _across(scale, wide) + _across(shift, wide)).reshape(x.shape)
