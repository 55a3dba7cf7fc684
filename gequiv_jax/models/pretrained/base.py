"""What the pretrained backbones share."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype, PrecisionLike


class Backbone(nn.Module):
    """A plain network, called as `backbone.apply(variables, images, train=False)`.

    It maps standardised images `[N, H, W, C]`, of any size and any number of bands, to a list of
    `stages + 1` maps `[N, h, w, F]`: the first layer's, then each stage's. It is not equivariant
    until `nn.Orbit` wraps it.

    Attributes:
        stages: How many of the four stages to keep.
        axis_name: The axis of devices that share batch statistics.
        dtype: The type of the computation.
        param_dtype: The type of the parameters.
        precision: The precision of convolutions and matrix products.
    """

    stages: int = 4
    axis_name: str | None = None
    dtype: Dtype | None = None
    param_dtype: Dtype = jnp.float32
    precision: PrecisionLike = None

    def __post_init__(self) -> None:
        if self.stages not in range(1, 5):
            raise ValueError(f"Expected 1 to 4 stages, got {self.stages!r}.")
        super().__post_init__()

    @nn.nowrap
    def types(self) -> dict[str, Any]:
        """The keywords that set a layer's types."""
        return {"dtype": self.dtype, "param_dtype": self.param_dtype}

    @nn.nowrap
    def tensor_name(self, path: tuple[str, ...]) -> str:
        """What a weights file calls the variable at `path`, which leaves out the collection."""
        raise NotImplementedError
