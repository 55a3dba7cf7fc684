"""The convolutions of VGG19, which Castro et al. put their priors on."""

import flax.linen as nn
from jax import Array

from gequiv_jax.models.backbones.base import Backbone, Stage

DEPTHS = 2, 2, 4, 4, 4
CHANNELS = 64, 128, 256, 512, 512


class VGG19(Backbone, kw_only=True):
    """Sixteen convolutions in five stages, each of which ends in pooling."""

    @property
    def num_stages(self) -> int:
        return len(DEPTHS)

    @nn.nowrap
    def stage(self, index: int, x: Array, layers: Stage) -> Array:
        fields, init = (
            layers.fields(CHANNELS[index] / self.orientations),
            nn.initializers.orthogonal(),
        )
        for i in range(DEPTHS[index]):
            x = layers.block(
                x, fields, 3, f"{index}_{i}", lifting=index == i == 0, kernel_init=init
            )
        return layers.pool(x, 2, f"pool{index}")
