"""He et al.'s residual networks, laid out as timm's and torchvision's weights expect."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from flax.linen.dtypes import promote_dtype
from flax.typing import Dtype, PrecisionLike
from jax import Array

from gequiv_jax import nn as gnn
from gequiv_jax import ops
from gequiv_jax.models.pretrained.base import PlainBackbone

_LEAVES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}
_SHORTCUT = {"shortcut": "downsample.0", "shortcut_norm": "downsample.1"}


class _CornerConv(nn.Module):
    """Torch's convolution: padded evenly on both sides, with strides counted from the corner."""

    features: int
    size: int
    stride: int
    dtype: Dtype | None = None
    param_dtype: Dtype = jnp.float32
    precision: PrecisionLike = None

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = self.size, self.size, x.shape[-1], self.features
        kernel = self.param("kernel", nn.initializers.he_normal(), shape, self.param_dtype)
        x, kernel = promote_dtype(x, kernel, dtype=self.dtype)
        padding = self.size // 2
        return ops.conv(x, kernel, self.stride, padding, centered=False, precision=self.precision)


class _ResNet(PlainBackbone):
    features: int = 64

    depths: ClassVar[tuple[int, ...]]
    # For each convolution of a block: its size, its width over the stage's, and whether it strides.
    block: ClassVar[tuple[tuple[int, int, bool], ...]]

    @nn.nowrap
    def _layer(
        self, x: Array, features: int, size: int, stride: int, train: bool, conv: str, norm: str
    ) -> Array:
        types = self.types()
        x = _CornerConv(features, size, stride, precision=self.precision, name=conv, **types)(x)
        return gnn.BatchNorm(axis_name=self.axis_name, name=norm, **types)(x, not train)

    @nn.nowrap
    def _block(self, x: Array, features: int, stride: int, train: bool, name: str) -> Array:
        y = x
        for i, (size, widening, strided) in enumerate(self.block, 1):
            y = nn.relu(y) if i > 1 else y
            names = f"{name}_conv{i}", f"{name}_bn{i}"
            y = self._layer(y, features * widening, size, stride if strided else 1, train, *names)
        if stride > 1 or x.shape[-1] != y.shape[-1]:
            names = f"{name}_shortcut", f"{name}_shortcut_norm"
            x = self._layer(x, y.shape[-1], 1, stride, train, *names)
        return nn.relu(x + y)

    @nn.compact
    def __call__(self, images: Array, train: bool = False) -> list[Array]:
        """The maps of the stem and of each stage, at 1/2, 1/4, 1/8, 1/16 and 1/32 of the size."""
        images = self.enlarged(images)
        maps = [nn.relu(self._layer(images, self.features, 7, 2, train, "conv1", "bn1"))]
        x = ops.max_pool(maps[0], 3, 2, 1, centered=False, lifted=False)
        for stage, depth in enumerate(self.depths[: self.stages]):
            for i in range(depth):
                stride = 2 if stage and not i else 1
                x = self._block(x, self.features * 2**stage, stride, train, f"layer{stage + 1}_{i}")
            maps.append(x)
        return maps

    @nn.nowrap
    def tensor_name(self, path: tuple[str, ...]) -> str:
        """What a weights file calls the variable at `path`, which leaves out the collection."""
        *block, layer = path[0].split("_", 2)
        return ".".join([*block, _SHORTCUT.get(layer, layer), _LEAVES[path[1]]])


class ResNet18(_ResNet):
    """ResNet-18 as a `PlainBackbone`. Its maps have 64, 64, 128, 256 and 512 channels.

    Attributes:
        features: The stem's channels, which scale all others. Published weights have 64.
    """

    depths = 2, 2, 2, 2
    block = (3, 1, True), (3, 1, False)


class ResNet50(_ResNet):
    """ResNet-50 as a `PlainBackbone`. Its maps have 64, 256, 512, 1024 and 2048 channels.

    The 3x3 convolution of a block takes the stride, as in the variant called v1.5.

    Attributes:
        features: The stem's channels, which scale all others. Published weights have 64.
    """

    depths = 3, 4, 6, 3
    block = (1, 1, False), (3, 1, True), (1, 4, False)
