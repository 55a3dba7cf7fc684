"""The all-convolutional net of Springenberg et al., as Cohen and Welling use it on CIFAR."""

import math

import flax.linen as nn
from jax import Array

from gequiv_jax.models.backbones.base import Backbone, Stage

# The width multiple, kernel size and stride of each layer. Three layers make a stage.
_LAYERS = (1, 3, 1), (1, 3, 1), (1, 3, 2), (2, 3, 1), (2, 3, 1), (2, 3, 2), (2, 3, 1), (2, 1, 1)


class AllCNN(Backbone, kw_only=True):
    """Eight convolutions in three stages, from 96 plain channels, 48 for p4 or 32 for p4m.

    Those widths keep the number of parameters about equal. The first two stages end in a stride,
    and then dropout of 0.5. The input has two fifths of that rate.
    """

    @property
    def num_stages(self) -> int:
        return 3

    @nn.nowrap
    def stage(self, index: int, x: Array, layers: Stage) -> Array:
        base = 8 * max(1, round(12 / math.sqrt(self.orientations)))
        rate = 0.5 if self.dropout is None else self.dropout
        if index == 0:
            x = layers.drop(x, 0.4 * rate, "input_dropout")
        for i, (multiple, size, stride) in list(enumerate(_LAYERS))[3 * index : 3 * index + 3]:
            fields = layers.fields(base * multiple)
            x = layers.block(x, fields, size, i, lifting=i == 0, strides=stride)
            x = layers.drop(x, rate * (stride > 1))
        return x
