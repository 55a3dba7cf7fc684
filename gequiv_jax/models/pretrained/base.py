"""What the pretrained backbones share."""

from typing import Any

import flax.linen as nn
from jax import Array

from gequiv_jax import ops, shapes
from gequiv_jax.nn.blocks import Numerics


class PlainBackbone(Numerics):
    """A plain network, called as `backbone.apply(variables, images, train=False)`.

    It maps standardised images `[N, H, W, C]`, of any size and any number of bands, to a list of
    `stages + 1` maps `[N, h, w, F]`: the first layer's, then each stage's. It is not equivariant
    until `nn.Orbit` wraps it.

    Attributes:
        stages: How many of the four stages to keep.
        least_side: Images with a shorter side than this are first enlarged to it.
    """

    stages: int = 4
    least_side: int = 0

    def __post_init__(self) -> None:
        if self.stages not in range(1, 5):
            raise ValueError(f"Expected 1 to 4 stages, got {self.stages!r}.")
        super().__post_init__()

    @nn.nowrap
    def enlarged(self, images: Array) -> Array:
        """The images, with a shorter side of at least `least_side`."""
        shapes.check_images(images)
        zoom = self.least_side / min(images.shape[-3:-1])
        size = [round(side * zoom) for side in images.shape[-3:-1]]
        return ops.resize(images, size, lifted=False) if zoom > 1 else images

    @nn.nowrap
    def types(self) -> dict[str, Any]:
        """The keywords that set a layer's types."""
        return {"dtype": self.dtype, "param_dtype": self.param_dtype}

    @nn.nowrap
    def tensor_name(self, path: tuple[str, ...]) -> str:
        """What a weights file calls the variable at `path`, which leaves out the collection."""
        raise NotImplementedError
