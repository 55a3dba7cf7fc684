"""A published network with its weights, made exactly equivariant by running it on the orbit."""

from typing import Annotated, Any, Literal

import flax.linen as nn
import msgspec
from jax import Array

from gequiv_jax import groups
from gequiv_jax.fields import Natural
from gequiv_jax.models import pretrained as published
from gequiv_jax.models.backbones.base import Backbone, Tap
from gequiv_jax.models.pretrained.weights import Name
from gequiv_jax.nn.orbit import Orbit


class Pretrained(Backbone, kw_only=True):
    """`nn.Orbit` of a ResNet or of DINOv2. Its `init` gives the published weights.

    It has no `width`, `dropout` or `strategy`, and takes any number of bands.

    Attributes:
        architecture: "resnet18", "resnet50" or "dinov2".
        pretrained: A hub id, a `.safetensors` file, or "" for random weights. Only `init` reads it.
        stages: How many of the four stages after the first layer to keep.
        least_side: Images with a shorter side than this are enlarged to it.
        views: "canonical" runs one view of each image, which is still exactly invariant. Its maps
            have one orientation, and suit invariant heads only.
    """

    architecture: Name = "resnet18"
    pretrained: str = ""
    stages: Annotated[int, msgspec.Meta(ge=1, le=4)] = 4
    least_side: Natural = 0
    views: Literal["all", "canonical"] = "all"

    def __post_init__(self) -> None:
        if (self.width, self.dropout or None, self.strategy) != (1, None, None):
            raise ValueError(
                "A pretrained backbone has a fixed width, no dropout and, being exactly "
                "equivariant, no prior. To set those, use --pretrained=none."
            )
        if groups.get(self.group).dims != 2:
            raise ValueError(f"Published weights are for images, and {self.group} is for volumes.")
        super().__post_init__()

    @property
    def num_stages(self) -> int:
        return self.stages + 1

    @property
    def trains_on_one_view(self) -> bool:
        """Whether training takes one random view of each image, at the plain network's cost."""
        return False

    @nn.nowrap
    def _plain(self) -> published.PlainBackbone:
        kind = published.BACKBONES[self.architecture]
        return kind(self.stages, self.least_side, parent=None, **self.numerics())

    @nn.nowrap
    def published_variables(self, channels: int) -> dict[str, Any]:
        """The backbone's variables for images of this many bands, downloaded if need be."""
        path = published.fetch(self.pretrained)
        if (found := published.identify(path)) != self.architecture:
            raise ValueError(
                f"Expected weights of {self.architecture}, but {self.pretrained} holds {found}."
            )
        variables = published.load(path, self._plain(), channels)
        return {name: {"orbit": {"module": tree}} for name, tree in variables.items()}

    @nn.nowrap
    def start_from_weights(self, channels: int) -> None:
        """In `init`, puts the published variables in place."""
        if self.is_initializing() and self.pretrained:
            for collection, tree in self.published_variables(channels).items():
                self.put_variable(collection, "orbit", tree["orbit"])

    @nn.nowrap
    def feature_maps(self, x: Array, train: bool) -> list[Array]:
        self.start_from_weights(x.shape[-1])
        random = train and self.trains_on_one_view and not self.is_initializing()
        views: Any = "random" if random and self.views == "all" else self.views
        maps = Orbit(self._plain(), self.group, views, self.axis_name, name="orbit")(x, train)
        return [Tap(name=f"stage{i}")(y) for i, y in enumerate(maps)]
