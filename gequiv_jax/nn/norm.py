"""Normalisation layers. Each has one scale and shift a field, so each is equivariant."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from flax.linen.dtypes import canonicalize_dtype
from flax.typing import Dtype, Initializer
from jax import Array, lax

from gequiv_jax import ops
from gequiv_jax.groups import GroupLike


class _Norm(nn.Module):
    epsilon: float = 1e-5
    use_scale: bool = True
    use_bias: bool = True
    dtype: Dtype | None = None
    param_dtype: Dtype = jnp.float32
    scale_init: Initializer = nn.initializers.ones
    bias_init: Initializer = nn.initializers.zeros

    def _affine(self, x: Array, mean: Array, scale: Array, like: Array) -> Array:
        shift, shape = jnp.zeros_like(scale), x.shape[-1:]
        if self.use_scale:
            scale = scale * self.param("scale", self.scale_init, shape, self.param_dtype)
        if self.use_bias:
            shift = self.param("bias", self.bias_init, shape, self.param_dtype)
        y = ops.scale_and_shift(x, scale, shift - mean * scale)
        return y.astype(canonicalize_dtype(like, dtype=self.dtype))


class BatchNorm(_Norm):
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, for each field of `[..., C]`.

    The statistics span every other axis, orientations included, so it is equivariant. It has the
    variables of `flax.linen.BatchNorm` and gives its results, with three differences: the default
    `momentum` is 0.9 and not 0.99, the first attribute is `epsilon`, and the
    variance takes two passes, as with `use_fast_variance=False`.

    Attributes:
        epsilon: Added to the variance.
        use_scale: Whether to multiply by the parameter "scale", `[C]`, made by `scale_init`.
        use_bias: Whether to add the parameter "bias", `[C]`, made by `bias_init`.
        dtype: The type of the result; by default the input's. Statistics are at least float32.
        param_dtype: The type of the parameters.
        use_running_average: If True, uses the stored "batch_stats". If False, uses the batch's
            and updates those. Give it here or in the call.
        momentum: The share of the stored statistics that an update keeps.
        axis_name: The mapped axis of the devices, for statistics that span them.
    """

    use_running_average: bool | None = None
    momentum: float = 0.9
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x: Array, use_running_average: bool | None = None) -> Array:
        frozen = nn.merge_param(
            "use_running_average", self.use_running_average, use_running_average
        )
        shape, dtype = x.shape[-1:], jnp.promote_types(self.param_dtype, jnp.float32)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape, dtype)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape, dtype)
        if frozen:
            mean, var = running_mean.value, running_var.value
        else:
            mean, var = ops.batch_statistics(x, None if self.is_initializing() else self.axis_name)
            if not self.is_initializing():
                for running, value in (running_mean, mean), (running_var, var):
                    running.value += (1 - self.momentum) * (value.astype(dtype) - running.value)
        return self._affine(x, mean, lax.rsqrt(var + self.epsilon), x)


class _ExampleNorm(_Norm):
    group: GroupLike | None = dataclasses.field(default=None, kw_only=True)

    def _over_sets(self, x: Array, sets: int) -> Array:
        y = ops.group_normalize(x, sets, self.epsilon, group=self.group)
        return self._affine(y, jnp.zeros(x.shape[-1], y.dtype), jnp.ones(x.shape[-1], y.dtype), x)


class GroupNorm(_ExampleNorm):
    """Normalises each example of `[..., H, W, G, C]` over space, orientations and sets of fields.

    It has the scale, bias, types and `epsilon` of `BatchNorm`. The defaults differ from those of
    `flax.linen.GroupNorm`: 4 sets and not 32, and an `epsilon` of 1e-5 and not 1e-6. The first
    attribute is `epsilon`, so give `num_groups` by keyword.

    Attributes:
        num_groups: The number of sets of consecutive fields, which must divide C.
        group: Needed for volumes, as it says that space has three axes.
    """

    num_groups: int = 4

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return self._over_sets(x, self.num_groups)


class LayerNorm(_ExampleNorm):
    """Normalises each example of `[..., H, W, G, C]` over space, orientations and all fields.

    That is `GroupNorm` with one set. `flax.linen.LayerNorm` normalises over the last axis alone
    unless it is given `reduction_axes=(-4, -3, -2, -1)`, and its `epsilon` is 1e-6 and not 1e-5.
    It has the attributes of `GroupNorm` except `num_groups`.
    """

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return self._over_sets(x, 1)


class InstanceNorm(_ExampleNorm):
    """Normalises each field of each example of `[..., H, W, G, C]` over space and orientations.

    That is `GroupNorm` with C sets, or `flax.linen.InstanceNorm` with an `epsilon` of 1e-5 and
    not 1e-6. It has the attributes of `GroupNorm` except `num_groups`.
    """

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return self._over_sets(x, x.shape[-1])
