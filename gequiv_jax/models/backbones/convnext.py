"""ConvNeXt, nearly all of whose work is in the 1x1 layers that a group makes cheaper."""

from typing import Literal

import flax.linen as nn
import numpy as np
from jax import Array

from gequiv_jax import ops
from gequiv_jax.fields import Count
from gequiv_jax.models.backbones.base import Backbone, Stage

# The side of the patches that the first layer cuts the image into.
_STEMS = {"large": 4, "medium": 2, "small": 1}


class ConvNeXt(Backbone, kw_only=True):
    """Liu et al.'s ConvNeXt. At width 1 it has the channels of their tiny model, from 96.

    A block is a 7x7 depthwise layer, layer norm, and two 1x1 layers with GELU between. It is
    scaled by a factor for each field, which starts at 1e-6, and added to its input.

    Attributes:
        depths: The number of blocks in each stage.
        stem: The first layer has a stride of 4 if "large", 2 if "medium" and 1 if "small".
    """

    depths: tuple[Count, ...] = (3, 3, 9, 3)
    stem: Literal["large", "medium", "small"] = "large"

    @property
    def num_stages(self) -> int:
        return len(self.depths)

    @nn.nowrap
    def stage(self, index: int, x: Array, layers: Stage) -> Array:
        fields = layers.fields(96 / self.orientations * 2**index)
        if index == 0:
            side = _STEMS[self.stem]
            x = layers.conv(x, fields, max(side, 2), "conv_stem", True, strides=side, use_bias=True)
            x = layers.pixel_norm(x, "norm_stem")
        else:
            x = layers.pixel_norm(x, f"norm{index}_down")
            x = layers.conv(x, fields, 2, f"conv{index}_down", strides=2, use_bias=True)
        for label in (f"{index}_{i}" for i in range(self.depths[index])):
            y = layers.depthwise(x, 7, f"conv{label}_depthwise", use_bias=True)
            y = layers.pixel_norm(y, f"norm{label}")
            y = nn.gelu(layers.conv(y, 4 * fields, 1, f"conv{label}_a", use_bias=True))
            y = layers.conv(layers.dropout(y), fields, 1, f"conv{label}_b", use_bias=True)
            start = nn.initializers.constant(1e-6)
            scale = self.param(f"scale{label}", start, (fields,), self.param_dtype)
            x = x + ops.scale_and_shift(y, scale, np.zeros(fields)).astype(y.dtype)
        return layers.pixel_norm(x, "norm_out") if index == self.num_stages - 1 else x
