"""Residual nets. At width 1 a layer has the plain model's channels, and so its compute."""

import flax.linen as nn
from jax import Array

from gequiv_jax import nn as gnn
from gequiv_jax.models.base import Classifier


class ResNet(Classifier):
    """He et al.'s ResNet, with `depths` blocks in each stage.

    The "large" `stem` is a 7x7 convolution and pooling, each of stride 2. For tiny images,
    "small" is a 3x3 convolution, and "medium" gives that a stride of 2.
    """

    depths: tuple[int, ...] = (2, 2, 2, 2)
    bottleneck: bool = False
    stem: str = "large"

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        stems = {"large": (7, 2), "medium": (3, 2), "small": (3, 1)}
        if self.stem not in stems:
            raise ValueError(f"Expected a stem among {', '.join(stems)}, got {self.stem!r}.")
        size, stride = stems[self.stem]
        base = 64 / self.orientations
        x = self.block(
            x, self.fields(base), size, train, "_stem", layer=gnn.LiftingConv, strides=stride
        )
        if self.stem == "large":
            x = gnn.MaxPool(3, 2, "SAME", self.centered, name="pool")(x)
        for stage, depth in enumerate(self.depths):
            for i in range(depth):
                stride = 2 if stage and not i else 1
                x = self._residual(x, self.fields(base * 2**stage), stride, train, f"{stage}_{i}")
        return self.classify(x, train)

    @nn.nowrap
    def _residual(self, x: Array, fields: int, stride: int, train: bool, label: str) -> Array:
        y = self.block(x, fields, 1, train, f"{label}_in") if self.bottleneck else x
        y = self.drop(self.block(y, fields, 3, train, f"{label}_a", strides=stride), train, 0.0)
        fields, size = (4 * fields, 1) if self.bottleneck else (fields, 3)
        y = self.norm(self.conv(y, fields, size, f"conv{label}_b"), train, f"norm{label}_b")
        if stride > 1 or x.shape[-1] != fields:
            x = self.conv(x, fields, 1, f"conv{label}_skip", strides=stride)
            x = self.norm(x, train, f"norm{label}_skip")
        return nn.relu(x + y)


class WideResNet(Classifier):
    """Zagoruyko and Komodakis' pre-activation net, WRN-`depth`-`widen`, for small images."""

    depth: int = 28
    widen: int = 10

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        if self.depth < 10 or (self.depth - 4) % 6:
            raise ValueError(f"Expected a depth of 6n + 4, such as 16 or 28, got {self.depth}.")
        base = 16 / self.orientations
        x = self.conv(x, self.fields(base), 3, "conv_stem", gnn.LiftingConv)
        for stage in range(3):
            fields = self.fields(base * self.widen * 2**stage)
            for i in range((self.depth - 4) // 6):
                stride, label = 2 if stage and not i else 1, f"{stage}_{i}"
                y = nn.relu(self.norm(x, train, f"norm{label}_in"))
                if stride > 1 or x.shape[-1] != fields:
                    x = self.conv(y, fields, 1, f"conv{label}_skip", strides=stride)
                y = self.drop(
                    self.block(y, fields, 3, train, f"{label}_a", strides=stride), train, 0.0
                )
                x = x + self.conv(y, fields, 3, f"conv{label}_b")
        return self.classify(nn.relu(self.norm(x, train, "norm_out")), train)
