"""Small backbones for digit-sized images."""

import flax.linen as nn
from jax import Array

from gequiv_jax import nn as gnn
from gequiv_jax.fields import Count, Natural
from gequiv_jax.groups import GroupLike
from gequiv_jax.models.backbones.base import Backbone, Stage


class GCNN(Backbone, kw_only=True):
    """Cohen and Welling's MNIST net: two 3x3 convolutions and pooling, then four convolutions.

    It has 10 fields, or plain 20 channels and dropout.

    Attributes:
        padded: How many of the last convolutions keep their input's size. The papers pad none,
            which leaves a 4x4 map of a 28x28 image.
    """

    padded: Natural | None = None

    @property
    def num_stages(self) -> int:
        return 2

    @property
    def usual_padded(self) -> int:
        """What `padded=None` stands for."""
        return 0

    @nn.nowrap
    def stage(self, index: int, x: Array, layers: Stage) -> Array:
        plain = self.orientations == 1
        padded = self.usual_padded if self.padded is None else self.padded
        for i in range(2, 6) if index else range(2):
            padding = "SAME" if i >= 6 - padded else "VALID"
            fields = layers.fields(20 if plain else 10)
            x = layers.block(x, fields, 3, i, lifting=i == 0, padding=padding)
            if i == 1:
                x = layers.pool(x, 2, "pool", "VALID")
            else:
                x = layers.dropout(x, 0.3 if plain else 0.0)
        return x


class RingNet(Backbone, kw_only=True):
    """A net for finer groups: a disk mask, larger kernels and anti-aliased pooling.

    Attributes:
        stages: The fields of each convolution, with pooling between stages.
        stem_size: The size of the first kernel.
        kernel_size: The size of the others.
        trim: Pixels that the first convolution leaves out at each edge, which saves time when the
            subject lies in the middle.
    """

    group: GroupLike = "c8"
    stages: tuple[tuple[Count, ...], ...] = ((8,), (12, 12), (16, 16))
    stem_size: Count = 7
    kernel_size: Count = 5
    trim: int = 0

    @property
    def num_stages(self) -> int:
        return len(self.stages)

    @nn.nowrap
    def stage(self, index: int, x: Array, layers: Stage) -> Array:
        if not 0 <= self.trim <= self.stem_size // 2:
            raise ValueError(f"Expected a trim from 0 to {self.stem_size // 2}, got {self.trim}.")
        if index:
            x = layers.dropout(gnn.BlurPool(group=self.group, name=f"pool{index}")(x))
        else:
            x = gnn.DiskMask(group=self.group, name="mask")(x)
        for i, fields in enumerate(map(layers.fields, self.stages[index])):
            if index or i:
                x = layers.block(x, fields, self.kernel_size, f"{index}_{i}")
            else:
                padding = self.stem_size // 2 - self.trim if self.trim else "SAME"
                x = layers.block(x, fields, self.stem_size, "0_0", lifting=True, padding=padding)
        return x
