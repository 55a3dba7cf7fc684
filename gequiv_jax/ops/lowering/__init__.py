"""The one place that decides how an ordinary convolution is computed."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from gequiv_jax.ops.lowering.algorithms import Axis
from gequiv_jax.ops.lowering.derivatives import tiled_conv
from gequiv_jax.ops.lowering.native import reference
from gequiv_jax.ops.lowering.plans import Axes

__all__ = ["Axes", "Axis", "convolve", "is_local", "reference"]


def is_local(x: Array) -> bool:
    """Whether the array's type carries no sharding, which the tiled loops would not keep."""
    kind = jax.typeof(x)
    return not kind.manual_axis_type.varying and not any(kind.sharding.spec)


def _can_tile(x: Array, kernel: Array, axes: Axes) -> bool:
    return (
        jax.default_backend() == "cpu"
        and x.dtype in (jnp.float32, jnp.float64)
        and not any(map(jax.export.is_symbolic_dim, x.shape))
        and 0 < x.size < 2**30
        and is_local(x)
        and is_local(kernel)
        and all(sum(n > 1 for n in (a.stride, a.dilation, a.spread)) <= 1 for a in axes)
    )


def convolve(
    x: Array, kernel: Array, axes: Axes, groups: int = 1, precision: lax.PrecisionLike = None
) -> Array:
    """Correlates `[N, H, W, Ci]` with `[kh, kw, Ci / groups, Co]`, by the fastest known route."""
    if groups > 1 or not _can_tile(x, kernel, axes):
        return reference(x, kernel, axes, groups, precision)
    if all(axis == Axis(axis.inputs, axis.inputs, 1) for axis in axes):
        return jnp.matmul(x, kernel[0, 0], precision=precision)
    return tiled_conv(x, kernel, axes)
