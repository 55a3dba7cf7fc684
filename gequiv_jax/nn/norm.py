"""Normalisation layers. Each has one scale and shift a field, so each is equivariant."""

import flax.linen as nn
import jax.numpy as jnp
from flax.linen.dtypes import canonicalize_dtype
from flax.typing import Dtype, Initializer
from jax import Array, lax

from gequiv_jax import ops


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

    def _over_sets(self, x: Array, sets: int) -> Array:
        y = ops.group_normalize(x, sets, self.epsilon)
        return self._affine(y, jnp.zeros(x.shape[-1], y.dtype), jnp.ones(x.shape[-1], y.dtype), x)


class BatchNorm(_Norm):
    """Batch norm over the batch, space, the group and, given an `axis_name`, all devices.

    Statistics are float32 in half precision.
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


class GroupNorm(_Norm):
    """Normalises each example over space, the group and each of `num_groups` sets of fields."""

    num_groups: int = 4

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return self._over_sets(x, self.num_groups)


class LayerNorm(_Norm):
    """Normalises each example over space, the group and all fields."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return self._over_sets(x, 1)


class InstanceNorm(_Norm):
    """Normalises each field of each example over space and the group."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return self._over_sets(x, x.shape[-1])
