"""What all backbones share: their fields, their stages, and where a prior goes."""

import dataclasses
from typing import Any

import flax.linen as nn
from jax import Array

from gequiv_jax import groups, ops, regularizers
from gequiv_jax.fields import Rate
from gequiv_jax.groups import GroupLike
from gequiv_jax.nn.blocks import Blocks, Numerics
from gequiv_jax.regularizers.priors import STRATEGIES, StrategyName, check_strategy


@dataclasses.dataclass(frozen=True)
class Stage(Blocks):
    """The layers of one stage of a backbone: hard, soft or plain, as its strategy has them."""

    owner: Backbone

    def fields(self, count: float) -> int:
        """`count` fields times the backbone's width; in a plain stage, their channels."""
        net, order = self.owner, groups.get(self.group).order
        channels = count * net.orientations * net.width
        fields = max(1, round(count * net.width if order == net.orientations else channels))
        if net.strategy and fields * order != max(1, round(channels)):
            raise ValueError(
                f"Expected channels divisible by {order}, the order of {self.group}, got "
                f"{round(channels)} at width {net.width}. Use a multiple of {1 / count:g}."
            )
        return fields

    def dropout(self, x: Array, usual: float = 0.0) -> Array:
        """Dropout at the backbone's rate, or if it has none at the `usual` one."""
        return self.drop(x, usual if self.owner.dropout is None else self.owner.dropout)


class Tap(nn.Module):
    """Names a stage's output, for `diagnostics` and for penalties on activations."""

    def __call__(self, x: Array) -> Array:
        if not self.is_initializing() and not self.has_variable("intermediates", "__call__"):
            self.sow("intermediates", "__call__", x)
        return x


class Backbone(Numerics, kw_only=True):
    """Images `[..., H, W, C]` to a list of feature maps `[..., h, w, G, c]`, one for each stage.

    Call it as `backbone.apply(variables, images, train=False)`. A subclass gives `num_stages`
    and `stage`.

    Attributes:
        group: The symmetries that the maps are equivariant to.
        width: Multiplies the fields of every layer.
        dropout: Replaces the architecture's own rate.
        centered: False gives the papers' sampling, which is not equivariant after a stride.
        strategy: One of `STRATEGIES`, for the first `blocks` stages; the rest are then plain, with
            one orientation. All strategies have the same channels. None makes every stage hard.
        blocks: The number of stages under the strategy.
    """

    group: GroupLike = "p4"
    width: float = 1.0
    dropout: Rate | None = None
    centered: bool = True
    strategy: StrategyName | None = None
    blocks: int = 2

    def __post_init__(self) -> None:
        groups.get(self.group)
        if not self.width > 0:
            raise ValueError(f"Expected a positive width, got {self.width}.")
        if self.strategy is not None:
            check_strategy(self.strategy, self.group)
            if not 1 <= self.blocks <= self.num_stages:
                raise ValueError(
                    f"Expected 1 to {self.num_stages} regularised blocks, got {self.blocks}."
                )
        super().__post_init__()

    @property
    def orientations(self) -> int:
        """The order of the group."""
        return groups.get(self.group).order

    @property
    def num_stages(self) -> int:
        """The number of maps."""
        raise NotImplementedError

    @nn.nowrap
    def stage(self, index: int, x: Array, layers: Stage) -> Array:
        """One stage's map, from the map before it or, for the first, from the images."""
        raise NotImplementedError

    @nn.nowrap
    def prior(self, images: Any, weight: float | None = None) -> regularizers.Prior | None:
        """The penalty that the strategy needs in training, for images of this shape, if any."""
        if self.strategy is None or STRATEGIES[self.strategy].penalty is None:
            return None
        until = f"stage{self.blocks - 1}"
        return regularizers.Prior.on(
            self, images, self.strategy, until, group=self.group, weight=weight, train=True
        )

    @nn.nowrap
    def feature_maps(self, x: Array, train: bool) -> list[Array]:
        """Runs the stages."""
        maps = []
        for index in range(self.num_stages):
            tying = STRATEGIES[self.strategy].tying if self.strategy else None
            layers = Stage(self, train, self.group, tying, self.centered)
            if self.strategy == "baseline" or (self.strategy and index >= self.blocks):
                layers = Stage(self, train, groups.get(self.group).plain, None, self.centered)
                x = ops.merge_group(x)[..., None, :] if index else x
            x = Tap(name=f"stage{index}")(self.stage(index, x, layers))
            if self.strategy == "learn" and index == self.blocks - 1:
                channels = x.shape[-2] * x.shape[-1]
                self.param("channel_map", lambda _, n: regularizers.channel_shift(n), channels)
            maps.append(x)
        return maps

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Any:
        return self.feature_maps(x, train)
