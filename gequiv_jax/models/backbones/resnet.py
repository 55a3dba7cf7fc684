"""Residual backbones. At width 1 a layer has the plain model's channels, and so its compute."""

from typing import Literal

import flax.linen as nn
from jax import Array

from gequiv_jax.fields import Count
from gequiv_jax.models.backbones.base import Backbone, Stage

# The kernel size and stride of the first convolution.
_STEMS = {"large": (7, 2), "medium": (3, 2), "small": (3, 1)}


class ResNet(Backbone, kw_only=True):
    """He et al.'s ResNet. The stem is its first stage.

    Attributes:
        depths: The number of residual blocks in each later stage.
        bottleneck: Whether a block is 1x1, 3x3 and 1x1, as in ResNet-50.
        stem: "large" is a 7x7 convolution and pooling, each of stride 2. For tiny images, "small"
            is a 3x3 convolution, and "medium" gives that a stride of 2.
    """

    depths: tuple[Count, ...] = (2, 2, 2, 2)
    bottleneck: bool = False
    stem: Literal["large", "medium", "small"] = "large"

    @property
    def num_stages(self) -> int:
        return 1 + len(self.depths)

    @nn.nowrap
    def stage(self, index: int, x: Array, layers: Stage) -> Array:
        if self.stem not in _STEMS:
            raise ValueError(f"Expected a stem among {', '.join(_STEMS)}, got {self.stem!r}.")
        fields = layers.fields(64 / self.orientations * 2 ** max(index - 1, 0))
        if index == 0:
            size, stride = _STEMS[self.stem]
            return layers.block(x, fields, size, "_stem", lifting=True, strides=stride)
        if index == 1 and self.stem == "large":
            x = layers.pool(x, 3, "pool")
        for i in range(self.depths[index - 1]):
            stride = 2 if index > 1 and not i else 1
            x = self._residual(x, fields, stride, layers, f"{index - 1}_{i}")
        return x

    @nn.nowrap
    def _residual(self, x: Array, fields: int, stride: int, layers: Stage, label: str) -> Array:
        y = layers.block(x, fields, 1, f"{label}_in") if self.bottleneck else x
        y = layers.dropout(layers.block(y, fields, 3, f"{label}_a", strides=stride))
        fields, size = (4 * fields, 1) if self.bottleneck else (fields, 3)
        y = layers.norm(layers.conv(y, fields, size, f"conv{label}_b"), f"norm{label}_b")
        if stride > 1 or x.shape[-1] != fields:
            x = layers.conv(x, fields, 1, f"conv{label}_skip", strides=stride)
            x = layers.norm(x, f"norm{label}_skip")
        return nn.relu(x + y)


class WideResNet(Backbone, kw_only=True):
    """Zagoruyko and Komodakis' pre-activation net for small images, in three stages.

    Attributes:
        depth: The number of layers, of the form 6n + 4.
        widen: Multiplies the channels of all but the first.
    """

    depth: Count = 28
    widen: Count = 10

    @property
    def num_stages(self) -> int:
        return 3

    @nn.nowrap
    def stage(self, index: int, x: Array, layers: Stage) -> Array:
        if self.depth < 10 or (self.depth - 4) % 6:
            raise ValueError(f"Expected a depth of 6n + 4, such as 16 or 28, got {self.depth}.")
        base = 16 / self.orientations
        if index == 0:
            x = layers.conv(x, layers.fields(base), 3, "conv_stem", lifting=True)
        fields = layers.fields(base * self.widen * 2**index)
        for i in range((self.depth - 4) // 6):
            stride, label = 2 if index and not i else 1, f"{index}_{i}"
            y = nn.relu(layers.norm(x, f"norm{label}_in"))
            if stride > 1 or x.shape[-1] != fields:
                x = layers.conv(y, fields, 1, f"conv{label}_skip", strides=stride)
            y = layers.dropout(layers.block(y, fields, 3, f"{label}_a", strides=stride))
            x = x + layers.conv(y, fields, 3, f"conv{label}_b")
        return nn.relu(layers.norm(x, "norm_out")) if index == 2 else x
