"""Normalisation whose statistics, scale and shift are shared over the group."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gequiv_jax import backends, shapes
from gequiv_jax.groups import GroupLike
from gequiv_jax.ops.sampling import dims_of


def _precise(x: Array) -> Array:
    return jnp.asarray(x, jnp.promote_types(jnp.result_type(x), jnp.float32))


def batch_statistics(x: Array, axis_name: str | None = None) -> tuple[Array, Array]:
    """The mean and variance of each field, over every other axis and all devices.

    The variance is `mean((x - mean(x)) ** 2)`, taken in two passes, so a large mean does no harm.

    Args:
        x: Any array `[..., C]`.
        axis_name: The mapped axis of the devices, if the batch is spread over several.

    Returns:
        The mean and the variance, each `[C]`, in at least single precision.
    """
    return backends.batch_statistics(_precise(x), axis_name)


def scale_and_shift(x: Array, scale: Array | np.ndarray, shift: Array | np.ndarray) -> Array:
    """`x * scale + shift`, with one value of each for a field, which keeps equivariance.

    Args:
        x: Any array `[..., C]`.
        scale: `[C]`.
        shift: `[C]`.

    Returns:
        An array of the shape of `x`, in at least single precision.
    """
    x = _precise(x)
    for values in scale, shift:
        shapes.check(values, x.shape[-1:], f"a value for each field, [C={x.shape[-1]}]")
    return backends.scale_and_shift(x, jnp.asarray(scale, x.dtype), jnp.asarray(shift, x.dtype))


def group_normalize(
    x: Array, num_groups: int, epsilon: float = 1e-5, *, group: GroupLike | None = None
) -> Array:
    """`(x - mean) / sqrt(variance + epsilon)`, for each example and each set of fields.

    The statistics span space and the orientations, so it is equivariant.

    Args:
        x: A feature map `[..., H, W, G, C]`.
        num_groups: The number of sets of consecutive fields, which must divide C.
        epsilon: Added to the variance.
        group: With a group of volumes, space has three axes.

    Returns:
        An array of the shape of `x`, in at least single precision.
    """
    first = shapes.first_axis(x, dims_of(group, features=x), lifted=True)
    if num_groups < 1 or x.shape[-1] % num_groups:
        raise ValueError(
            f"Expected fields divisible by num_groups={num_groups}, got {x.shape[-1]}."
        )
    if num_groups == 1:  # one long row is far quicker to sum than short runs of fields
        sets, axes = _precise(x).reshape(*x.shape[:first], math.prod(x.shape[first:])), [-1]
    else:
        sets = _precise(x).reshape(*x.shape[:-1], num_groups, x.shape[-1] // num_groups)
        axes = [*range(first, x.ndim - 1), -1]
    centred = sets - sets.mean(axes, keepdims=True)
    variance = jnp.square(centred).mean(axes, keepdims=True)
    return (centred * lax.rsqrt(variance + epsilon)).reshape(x.shape)
