"""The one place that decides how an ordinary convolution is computed."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from gequiv_jax.ops.lowering import fences
from gequiv_jax.ops.lowering.algorithms import Axis
from gequiv_jax.ops.lowering.derivatives import tiled_conv
from gequiv_jax.ops.lowering.native import reference
from gequiv_jax.ops.lowering.plans import MAX_VALUES, Axes

__all__ = ["Axes", "Axis", "convolve", "deferred", "is_local", "reference"]


def is_local(x: Array) -> bool:
    """Whether the array's type carries no sharding, which the tiled loops would not keep."""
    kind = jax.typeof(x)
    return not kind.manual_axis_type.varying and not any(kind.sharding.spec)


def _can_tile(x: Array, kernel: Array) -> bool:
    return (
        jax.default_backend() == "cpu"
        and x.dtype in (jnp.float32, jnp.float64)
        and not any(map(jax.export.is_symbolic_dim, x.shape))
        and 0 < x.size < MAX_VALUES
        and is_local(x)
        and is_local(kernel)
    )


def deferred(kernel: Array, x: Array) -> Array:
    """The kernel, but not before `x` exists, so that what is made of it is still in cache."""
    traced = all(isinstance(array, jax.core.Tracer) for array in (x, kernel))
    return fences.after(x, kernel) if traced and _can_tile(x, kernel) else kernel


def convolve(
    x: Array, kernel: Array, axes: Axes, groups: int = 1, precision: lax.PrecisionLike = None
) -> Array:
    """Correlates `[N, H, W, Ci]` with `[kh, kw, Ci / groups, Co]`, by the fastest known route."""
    mixed = any(sum(n > 1 for n in (a.stride, a.dilation, a.spread)) > 1 for a in axes)
    outputs = x.shape[0] * axes[0].outputs * axes[1].outputs * kernel.shape[3]
    if groups > 1 or mixed or not _can_tile(x, kernel) or outputs >= MAX_VALUES:
        return reference(x, kernel, axes, groups, precision)
    if all(axis == Axis(axis.inputs, axis.inputs, 1) for axis in axes):
        return jnp.matmul(x, kernel[0, 0], precision=precision)
    return tiled_conv(x, kernel, axes)
