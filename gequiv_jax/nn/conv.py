"""Convolution layers. Field names are Flax's, and `features` counts fields, not channels."""

import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from flax.linen.dtypes import promote_dtype
from flax.typing import Dtype, Initializer, PrecisionLike
from jax import Array

from gequiv_jax import groups, ops, shapes
from gequiv_jax.groups import GroupLike
from gequiv_jax.ops.basis import ring_basis
from gequiv_jax.ops.kernels import check_square
from gequiv_jax.ops.sampling import Padding, Size


def he_normal(key: Array, shape: Any, dtype: Any = jnp.float32) -> Array:
    """He's initialiser as a named function, so that a layer can be pickled."""
    return nn.initializers.variance_scaling(2.0, "fan_in", "normal")(key, shape, dtype)


class ConvBase(nn.Module):
    """The parameters that all convolutions share: a base kernel, and a bias for each field."""

    features: int
    kernel_size: Size = 3
    group: GroupLike = "p4"
    strides: Size = 1
    use_bias: bool = True
    dtype: Dtype | None = None
    param_dtype: Dtype = jnp.float32
    precision: PrecisionLike = None
    kernel_init: Initializer = he_normal
    bias_init: Initializer = nn.initializers.zeros

    def _draw(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Draws a kernel as a matrix, so that any initialiser sees the true fan-in."""
        matrix = self.kernel_init(key, (math.prod(shape[:-1]), shape[-1]), self.param_dtype)
        return jnp.reshape(matrix, shape)

    def _kernel(self, inputs: tuple[int, ...]) -> Array:
        """The base kernel. Off the grid, what is stored is its band-limited coefficients."""
        group, size = groups.get(self.group), shapes.pair(self.kernel_size, "kernel_size")
        check_square(size, group, "kernel")
        if group.on_grid:
            return self.param("kernel", self._draw, (*size, *inputs, self.features))
        basis = ring_basis(size[0], group)[0].reshape(*size, -1)
        stored = self.param("kernel", self._draw, (basis.shape[-1], *inputs, self.features))
        return jnp.tensordot(jnp.asarray(basis, stored.dtype), stored, 1, precision="highest")

    def _add_bias(self, y: Array) -> Array:
        if not self.use_bias:
            return y
        bias = self.param("bias", self.bias_init, (self.features,), self.param_dtype)
        return y + bias.astype(y.dtype)


class _SlidingConv(ConvBase):
    padding: Padding = "SAME"
    kernel_dilation: Size = 1
    centered: bool = True

    def _options(self) -> dict[str, Any]:
        return {
            "strides": self.strides,
            "padding": self.padding,
            "dilation": self.kernel_dilation,
            "centered": self.centered,
            "precision": self.precision,
        }


class _HardConv(_SlidingConv):
    feature_group_count: int = 1

    def _apply(self, function: Any, x: Array, orientations: tuple[int, ...]) -> Array:
        fields, left = divmod(x.shape[-1], self.feature_group_count)
        if left:
            raise ValueError(
                f"Expected input fields divisible by feature_group_count="
                f"{self.feature_group_count}, got {x.shape[-1]}."
            )
        x, kernel = promote_dtype(x, self._kernel((*orientations, fields)), dtype=self.dtype)
        options = {**self._options(), "feature_group_count": self.feature_group_count}
        return self._add_bias(function(x, kernel, self.group, **options))


class LiftingConv(_HardConv):
    """Images `[..., H, W, C]` to `[..., H, W, G, features]`, equivariant at any size and stride."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shapes.check_images(x)
        return self._apply(ops.lifting_conv, x, ())


class GroupConv(_HardConv):
    """`[..., H, W, G, C]` to `[..., H, W, G, features]`, equivariant at any size and stride.

    `feature_group_count` makes it grouped, or depthwise when it equals C.
    """

    @nn.compact
    def __call__(self, x: Array) -> Array:
        order = groups.get(self.group).order
        shapes.check_features(x, order)
        return self._apply(ops.group_conv, x, (order,))


class GroupConvTranspose(ConvBase):
    """Equivariant upsampling by `strides`, to exactly `output_size` if that is given."""

    strides: Size = 2

    @nn.compact
    def __call__(self, x: Array, output_size: Size | None = None) -> Array:
        shapes.check_features(x, groups.get(self.group).order)
        x, kernel = promote_dtype(x, self._kernel(x.shape[-2:]), dtype=self.dtype)
        options: dict[str, Any] = {"output_size": output_size, "precision": self.precision}
        return self._add_bias(
            ops.group_conv_transpose(x, kernel, self.group, self.strides, **options)
        )


class SoftConv(_SlidingConv):
    """A convolution with a group convolution's shapes, whose copies are free to differ.

    It guarantees nothing by itself: a penalty from `regularizers` pulls the copies together.
    With `tying` "free" it stores an ordinary kernel; "start_hard" initialises that as a hard
    stack; "residue" stores a base kernel and a `residue` that starts at zero. It reads images if
    `lifting`, and otherwise feature maps.
    """

    tying: str = "free"
    lifting: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        group, size = groups.get(self.group), shapes.pair(self.kernel_size, "kernel_size")
        if self.lifting:
            inputs = x.shape[-1:]
        else:
            shapes.check_features(x, group.order)
            inputs, x = x.shape[-2:], ops.merge_group(x)
        shape = *size, x.shape[-1], group.order * self.features
        if self.tying == "free":
            kernel = self.param("kernel", self._draw, shape)
        elif self.tying == "start_hard":
            base = *size, *inputs, self.features
            kernel = self.param(
                "kernel", lambda key: ops.expand_kernel(self._draw(key, base), group)
            )
        elif self.tying == "residue":
            residue = self.param("residue", nn.initializers.zeros, shape, self.param_dtype)
            kernel = ops.expand_kernel(self._kernel(inputs), group) + residue
        else:
            raise ValueError(
                f"Expected tying 'free', 'start_hard' or 'residue', got {self.tying!r}."
            )
        x, kernel = promote_dtype(x, kernel, dtype=self.dtype)
        return self._add_bias(ops.split_group(ops.conv(x, kernel, **self._options()), group))
