"""Convolution layers. Field names are Flax's, and `features` counts fields, not channels."""

import math
from typing import Any, Literal

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from flax.linen.dtypes import promote_dtype
from flax.typing import Dtype, Initializer, PrecisionLike
from jax import Array

from gequiv_jax import groups, ops, shapes
from gequiv_jax.groups import GroupLike
from gequiv_jax.ops.basis import ring_basis
from gequiv_jax.ops.kernels import check_square
from gequiv_jax.ops.sampling import Padding, Size

Tying = Literal["free", "start_hard", "residue"]


def he_normal(key: Array, shape: Any, dtype: Any = jnp.float32) -> Array:
    """He's initialiser as a named function, so that a layer can be pickled."""
    return nn.initializers.variance_scaling(2.0, "fan_in", "normal")(key, shape, dtype)


class ConvBase(nn.Module):
    """What all our convolutions share: a base kernel, and one bias for each field.

    They differ from `flax.linen.Conv` in three ways: an integer `kernel_size` is a square kernel,
    the default initialiser is He's and not LeCun's, and windows lie symmetrically about the middle.

    Attributes:
        features: The number of output fields. Each has G orientations.
        kernel_size: One size, or one for each axis.
        group: A `Group` or its name. If it has turns off the grid, the parameter "kernel" holds
            coefficients `[B, ..., features]` of a band-limited basis in place of pixels. With a
            group of volumes, inputs and kernels have three spatial axes.
        strides: One number, or one for each axis.
        use_bias: Whether to add the parameter "bias", `[features]`.
        dtype: The type of the computation; by default that of the input and parameters.
        param_dtype: The type of the parameters.
        precision: As in `jax.lax.conv_general_dilated`.
        kernel_init: It is given the shape `(fan_in, features)`, and the result is reshaped.
        bias_init: The initialiser of the bias.
    """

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

    @property
    def window(self) -> tuple[int, ...]:
        """The kernel's size on each axis."""
        return shapes.each(self.kernel_size, "kernel_size", groups.get(self.group).dims)

    def _draw(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Draws a kernel as a matrix, so that any initialiser sees the true fan-in."""
        matrix = self.kernel_init(key, (math.prod(shape[:-1]), shape[-1]), self.param_dtype)
        return jnp.reshape(matrix, shape)

    def _kernel(self, inputs: tuple[int, ...]) -> Array:
        """The base kernel. Off the grid, what is stored is its band-limited coefficients."""
        group, size = groups.get(self.group), self.window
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
        return ops.scale_and_shift(y, np.ones(self.features), bias).astype(y.dtype)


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
    """The first layer: images `[..., H, W, C]` to a feature map `[..., h, w, G, features]`.

    It is `ops.lifting_conv` plus a bias, and so equivariant at any size and stride. Its kernel is
    `[k, k, C, features]`. `ConvBase` lists the other attributes, and how it differs from Flax's.

    Attributes:
        padding: "SAME", "VALID", "CIRCULAR", "REFLECT", or a number of zeros for both sides.
        kernel_dilation: The distance between taps.
        centered: If False, samples as Flax does, which is not equivariant at every size.
        feature_group_count: The number of sets of channels that are convolved apart.

    Example:
        >>> import jax, numpy as np, gequiv_jax as gx
        >>> layer = gx.nn.LiftingConv(features=5, kernel_size=3, group="p4m")
        >>> x = np.ones((9, 9, 3))
        >>> y, variables = jax.eval_shape(layer.init_with_output, jax.random.key(0), x)
        >>> y.shape, variables["params"]["kernel"].shape
        ((9, 9, 8, 5), (3, 3, 3, 5))
    """

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shapes.check_images(x, groups.get(self.group).dims)
        return self._apply(ops.lifting_conv, x, ())


class GroupConv(_HardConv):
    """A feature map `[..., H, W, G, C]` to another, `[..., h, w, G, features]`.

    It is `ops.group_conv` plus a bias, and so equivariant at any size and stride. Its kernel is
    `[k, k, G, C, features]`. `ConvBase` lists the other attributes, and how it differs from Flax's.

    Attributes:
        padding: "SAME", "VALID", "CIRCULAR", "REFLECT", or a number of zeros for both sides.
        kernel_dilation: The distance between taps.
        centered: If False, samples as Flax does, which is not equivariant at every size.
        feature_group_count: The number of sets of fields that are convolved apart. With C sets the
            layer is depthwise.
    """

    @nn.compact
    def __call__(self, x: Array) -> Array:
        group = groups.get(self.group)
        shapes.check_features(x, group.order, group.dims)
        return self._apply(ops.group_conv, x, (group.order,))


class DepthwiseConv(_SlidingConv):
    """Filters each channel of `[..., H, W, G, C]` by itself, to `[..., h, w, G, C]`.

    It is `ops.depthwise_conv` plus a bias. Its kernel is `[k, k, C]`, and `features` must be C. It
    has the attributes of `GroupConv` except `feature_group_count`.
    """

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x, kernel = promote_dtype(x, self._kernel(()), dtype=self.dtype)
        return self._add_bias(ops.depthwise_conv(x, kernel, self.group, **self._options()))


class GroupConvTranspose(ConvBase):
    """Equivariant upsampling of `[..., H, W, G, C]` to `[..., h, w, G, features]`.

    It is `ops.group_conv_transpose` plus a bias, with the attributes of `ConvBase`. Unlike
    `flax.linen.ConvTranspose` it has a default stride of 2, and no padding: call it with the exact
    `output_size`, which by default is the input's size times the strides.
    """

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

    It guarantees nothing by itself: a penalty from `regularizers` pulls the copies together. It
    gives `[..., h, w, G, features]`, and has the attributes of `GroupConv` except
    `feature_group_count`.

    Attributes:
        tying: "free" stores an ordinary kernel `[k, k, G * C, G * features]`. "start_hard"
            initialises that as a hard stack. "residue" stores a base kernel, and adds to its stack
            a parameter "residue" that starts at zero.
        lifting: Whether it reads images `[..., H, W, C]`, and not feature maps.
    """

    tying: Tying = "free"
    lifting: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        group, size = groups.get(self.group), self.window
        if self.lifting:
            inputs = x.shape[-1:]
        else:
            shapes.check_features(x, group.order, group.dims)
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
