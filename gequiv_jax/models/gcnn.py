"""Small nets for digit-sized images."""

import functools

import flax.linen as nn
from jax import Array

from gequiv_jax import nn as gnn
from gequiv_jax.groups import GroupLike
from gequiv_jax.models.base import Classifier


class GCNN(Classifier):
    """Cohen and Welling's MNIST net: six 3x3 convolutions, with pooling after the second.

    It has 10 fields, or plain 20 channels and dropout. The last `padded` convolutions keep their
    input's size. The papers pad none, which leaves a 4x4 map of a 28x28 image. By default the
    moment read-outs pad two, which leaves 8x8.
    """

    readout: str = "pseudo_zernike"
    padded: int | None = None

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        plain = self.orientations == 1
        padded = self.padded
        if padded is None:
            padded = 0 if self.readout in ("cohen", "mean", "max") else 2
        for i in range(6):
            layer = gnn.GroupConv if i else gnn.LiftingConv
            padding = "SAME" if i >= 6 - padded else "VALID"
            x = self.block(
                x, self.fields(20 if plain else 10), 3, train, i, layer=layer, padding=padding
            )
            if i == 1:
                x = gnn.MaxPool(centered=self.centered, name="pool")(x)
            else:
                x = self.drop(x, train, 0.3 if plain else 0.0)
        return self.classify(x, train, size=4, mode="max")


class RingNet(Classifier):
    """A net for finer groups: a disk mask, larger kernels and anti-aliased pooling.

    `stages` gives the fields of each convolution, with pooling between stages. The first
    kernel has `stem_size`, and leaves out `trim` pixels at each edge, which saves time when the
    subject lies in the middle.
    """

    group: GroupLike = "c8"
    readout: str = "pseudo_zernike"
    stages: tuple[tuple[int, ...], ...] = ((8,), (12, 12), (16, 16))
    stem_size: int = 7
    kernel_size: int = 5
    trim: int = 0

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        if not 0 <= self.trim <= self.stem_size // 2:
            raise ValueError(f"Expected a trim from 0 to {self.stem_size // 2}, got {self.trim}.")
        x = gnn.DiskMask(name="mask")(x)
        for s, stage in enumerate(self.stages):
            if s:
                x = self.drop(gnn.BlurPool(name=f"pool{s}")(x), train, 0.0)
            for i, fields in enumerate(stage):
                block = functools.partial(self.block, x, self.fields(fields), train=train)
                if s or i:
                    x = block(self.kernel_size, label=f"{s}_{i}")
                else:
                    padding = self.stem_size // 2 - self.trim if self.trim else "SAME"
                    x = block(self.stem_size, label="0_0", layer=gnn.LiftingConv, padding=padding)
        return self.classify(x, train)
