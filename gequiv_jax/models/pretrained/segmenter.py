"""A plain encoder-decoder on a published backbone, for `nn.Orbit` to make equivariant."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from gequiv_jax import ops
from gequiv_jax.models.pretrained.base import PlainBackbone
from gequiv_jax.nn.blocks import Blocks, Numerics

# Images are padded to a multiple of this, so that the encoder's strides divide them.
_STRIDE = 16


class _Decoder(Numerics):
    """Adds each map to the resized one below it, up to half the images' size.

    There it also sees each 2x2 block of pixels, and gives the outputs of all four.
    """

    features: int

    @nn.compact
    def __call__(self, images: Array, maps: list[Array], train: bool) -> Array:
        layers, (count, height, width, _) = Blocks(self, train), images.shape
        half = height // 2, width // 2
        blocks = images.reshape(count, half[0], 2, half[1], -1).swapaxes(2, 3)
        blocks = blocks.reshape(count, *half, 2 * blocks.shape[-1])
        finest = jnp.concatenate([ops.resize(maps[0], half, lifted=False), blocks], -1)
        *skips, x = (y[..., None, :] for y in (finest, *maps[1:]))
        for level, skip in reversed(list(enumerate(skips))):
            fields = 64 if level else 32
            x = ops.resize(layers.conv(x, fields, 1, f"conv_up{level}"), skip.shape[1:3])
            x = nn.relu(
                layers.norm(x + layers.conv(skip, fields, 1, f"skip{level}"), f"sum{level}")
            )
            x = layers.block(x, fields, 3, level)
        y = layers.dense(x, 4 * self.features, "classes").reshape(
            count, *half, 2, 2 * self.features
        )
        return y.swapaxes(2, 3).reshape(count, height, width, self.features)


class Segmenter(Numerics):
    """Images `[N, H, W, C]` to outputs `[N, H, W, features]`.

    The encoder's variables lie where they would with no decoder, whose own are under "decoder".
    """

    kind: type[PlainBackbone]
    stages: int
    features: int

    @nn.compact
    def __call__(self, images: Array, train: bool = False) -> Array:
        height, width = images.shape[1:3]
        margins = (0, 0), (0, -height % _STRIDE), (0, -width % _STRIDE), (0, 0)
        x, encoder = jnp.pad(images, margins), self.kind(self.stages, **self.numerics())
        nn.share_scope(self, encoder)
        decoder = _Decoder(self.features, name="decoder", **self.numerics())
        return decoder(x, encoder(x, train), train)[:, :height, :width]
