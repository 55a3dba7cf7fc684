"""The all-convolutional net of Springenberg et al., as Cohen and Welling use it on CIFAR."""

import math

import flax.linen as nn
from jax import Array

from gequiv_jax import nn as gnn
from gequiv_jax.models.base import Classifier

# The width multiple, kernel size and stride of each layer.
_LAYERS = (1, 3, 1), (1, 3, 1), (1, 3, 2), (2, 3, 1), (2, 3, 1), (2, 3, 2), (2, 3, 1), (2, 1, 1)


class AllCNN(Classifier):
    """Eight convolutions, two of them strided, from 96 plain channels, 48 for p4 or 32 for p4m.

    Those widths keep the number of parameters about equal. Dropout is 0.5 after each stride, and
    two fifths of that on the input.
    """

    readout: str = "pseudo_zernike"

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        base = 8 * max(1, round(12 / math.sqrt(self.orientations)))
        rate = 0.5 if self.dropout is None else self.dropout
        x = gnn.Dropout(0.4 * rate, axis_name=self.axis_name, name="input_dropout")(x, not train)
        for i, (multiple, size, stride) in enumerate(_LAYERS):
            layer = gnn.GroupConv if i else gnn.LiftingConv
            x = self.block(
                x, self.fields(base * multiple), size, train, i, layer=layer, strides=stride
            )
            if stride > 1:
                x = self.drop(x, train, rate)
        return self.classify(x, train)
