"""Oquab et al.'s DINOv2 vision transformer, laid out as the weights for `transformers` expect."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from gequiv_jax import ops, shapes
from gequiv_jax.models.pretrained.base import PlainBackbone

PATCH = 14
# The position embeddings were learnt on this many patches a side.
GRID = 37
BLOCKS_PER_STAGE = 3

_TENSORS = {
    "class_token": "embeddings.cls_token",
    "positions": "embeddings.position_embeddings",
    "patches": "embeddings.patch_embeddings.projection",
    "norm": "layernorm",
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "out": "attention.output.dense",
    "gain1": "layer_scale1.lambda1",
    "gain2": "layer_scale2.lambda1",
    "fc1": "mlp.fc1",
    "fc2": "mlp.fc2",
    "kernel": "weight",
    "scale": "weight",
}


def _interpolation(size: int) -> np.ndarray:
    """`[size, GRID]`: torch's bicubic resampling of one axis.

    It is Keys' kernel with a = -3/4, where JAX has -1/2. It repeats the edge and does not blur.
    """
    centres = (np.arange(size)[:, None] + 0.5) * GRID / size - 0.5
    taps = np.floor(centres) + np.arange(-1, 3)
    d = np.abs(centres - taps)
    weights = np.where(d < 1, (d - 1) * (1.25 * d * d - d - 1), -0.75 * (d - 1) * (d - 2) ** 2)
    return np.einsum("st,stg->sg", weights, np.eye(GRID)[taps.clip(0, GRID - 1).astype(int)])


class DINOv2(PlainBackbone):
    """DINOv2 small as a `PlainBackbone`. A stage is three of its twelve blocks.

    Every map has one pixel for each patch of 14x14. Images are first resized to the nearest
    multiple of 14, if need be. The first map is the patches' embedding. The others are the patch
    tokens after each stage, through the network's final layer norm. The class token takes part in
    attention, and is not returned. Training changes nothing, as there is no dropout.

    Attributes:
        features: The channels of every map. The published weights have 384.
        heads: The number of attention heads. The published weights have 6.
    """

    features: int = 384
    heads: int = 6

    @nn.nowrap
    def _norm(self, name: str) -> nn.Module:
        return nn.LayerNorm(1e-6, use_fast_variance=False, name=name, **self.types())

    @nn.nowrap
    def _embed(self, images: Array) -> Array:
        rows, columns = (max(1, (size + PATCH // 2) // PATCH) for size in images.shape[1:3])
        x = ops.resize(images, (rows * PATCH, columns * PATCH), lifted=False)
        patches = x.reshape(-1, rows, PATCH, columns, PATCH, x.shape[-1]).swapaxes(2, 3)
        return nn.DenseGeneral(
            self.features, (-3, -2, -1), precision=self.precision, name="patches", **self.types()
        )(patches)

    @nn.nowrap
    def _tokens(self, embedded: Array) -> Array:
        """The class token, then the patches in reading order, each with its position added."""
        count, rows, columns, features = embedded.shape
        draw = nn.initializers.normal(0.02)
        token = self.param("class_token", draw, (1, features), self.param_dtype)
        positions = self.param("positions", draw, (1 + GRID**2, features), self.param_dtype)
        down, across = (_interpolation(n).astype(positions.dtype) for n in (rows, columns))
        grid = positions[1:].reshape(GRID, GRID, features)
        grid = jnp.einsum("ri,cj,ijf->rcf", down, across, grid, precision="highest")
        first = jnp.broadcast_to(token + positions[:1], (count, 1, features))
        rest = (embedded + grid).reshape(count, rows * columns, features)
        return jnp.concatenate([first, rest], axis=1).astype(embedded.dtype)

    @nn.nowrap
    def _block(self, x: Array, name: str) -> Array:
        options = {"precision": self.precision, **self.types()}
        gain1, gain2 = (
            self.param(f"{name}_gain{i}", nn.initializers.ones, x.shape[-1:], self.param_dtype)
            for i in (1, 2)
        )
        attend = nn.MultiHeadDotProductAttention(self.heads, name=f"{name}_attention", **options)
        x += gain1.astype(x.dtype) * attend(self._norm(f"{name}_norm1")(x))
        y = self._norm(f"{name}_norm2")(x)
        y = nn.Dense(4 * self.features, name=f"{name}_fc1", **options)(y)
        y = nn.Dense(self.features, name=f"{name}_fc2", **options)(nn.gelu(y, approximate=False))
        return x + gain2.astype(x.dtype) * y

    @nn.compact
    def __call__(self, images: Array, train: bool = False) -> list[Array]:
        """The patches' embedding and each stage's tokens, all `[N, H / 14, W / 14, features]`."""
        shapes.check(images, (None,) * 4, "images [N, H, W, C]")
        images = self.enlarged(images)
        maps, norm = [self._embed(images)], self._norm("norm")
        x = self._tokens(maps[0])
        for block in range(self.stages * BLOCKS_PER_STAGE):
            x = self._block(x, f"block{block}")
            if (block + 1) % BLOCKS_PER_STAGE == 0:
                maps.append(norm(x[:, 1:]).reshape(maps[0].shape))
        return maps

    @nn.nowrap
    def tensor_name(self, path: tuple[str, ...]) -> str:
        """What a weights file calls the variable at `path`, which leaves out the collection."""
        parts = list(path)
        if path[0].startswith("block"):
            block, layer = path[0].removeprefix("block").split("_")
            parts[:1] = [f"encoder.layer.{block}"] + [layer] * (layer != "attention")
        return ".".join(_TENSORS.get(part, part) for part in parts)
