"""The encoder of a U-Net."""

from typing import Annotated

import flax.linen as nn
import msgspec
from jax import Array

from gequiv_jax.models.backbones.base import Backbone, Stage


class UNet(Backbone, kw_only=True):
    """Two convolutions at each size, from the image's own. At width 1 they have 64 channels there.

    Attributes:
        levels: How many times the size is halved, and the channels are doubled.
    """

    levels: Annotated[int, msgspec.Meta(ge=0, le=16)] = 4

    @property
    def num_stages(self) -> int:
        return self.levels + 1

    @nn.nowrap
    def stage(self, index: int, x: Array, layers: Stage) -> Array:
        if index:
            x = layers.pool(x, 2, f"pool{index}")
        fields = layers.fields(64 * 2**index / self.orientations)
        x = layers.block(x, fields, 3, f"_down{index}_a", lifting=index == 0)
        x = layers.block(x, fields, 3, f"_down{index}_b")
        return layers.dropout(x) if index == self.levels else x
