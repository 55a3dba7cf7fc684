"""A U-Net for dense prediction."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from gequiv_jax import nn as gnn
from gequiv_jax.models.base import Network


class UNet(Network):
    """Logits `[..., H, W, num_classes]` that turn with the input, for images of any size.

    It halves the size `levels` times. At width 1 it has the plain model's channels, from 64.
    """

    levels: int = 4

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        def pair(x: Array, level: int, label: str, layer: type = gnn.GroupConv) -> Array:
            fields = self.fields(64 * 2**level / self.orientations)
            x = self.block(x, fields, 3, train, f"_{label}{level}_a", layer=layer)
            return self.block(x, fields, 3, train, f"_{label}{level}_b")

        x, skips = pair(x, 0, "down", gnn.LiftingConv), []
        for level in range(1, self.levels + 1):
            skips.append(x)
            x = gnn.MaxPool(2, 2, "SAME", self.centered, name=f"pool{level}")(x)
            x = pair(x, level, "down")
        x = self.drop(x, train, 0.0)
        for level, skip in reversed(list(enumerate(skips))):
            x = self.conv(x, skip.shape[-1], 1, f"conv_up{level}")
            x = gnn.Resize(skip.shape[-4:-2], name=f"resize{level}")(x)
            x = pair(jnp.concatenate([skip, x], axis=-1), level, "up")
        return self.dense(gnn.GroupPool("mean", name="group_pool")(x), self.num_classes, "classes")
