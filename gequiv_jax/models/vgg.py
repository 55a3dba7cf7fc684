"""VGG19, fully equivariant or with Castro et al.'s prior on its first blocks."""

from typing import Any, NamedTuple

import flax.linen as nn
from jax import Array

from gequiv_jax import groups, ops, regularizers
from gequiv_jax import nn as gnn
from gequiv_jax.models.base import Classifier

DEPTHS = 2, 2, 4, 4, 4
CHANNELS = 64, 128, 256, 512, 512


class Strategy(NamedTuple):
    """How a strategy stores its kernels (see `nn.SoftConv`), and its default lambda."""

    tying: str | None = None
    penalty_weight: float = 0.0


STRATEGIES = {
    "baseline": Strategy(),
    "hard": Strategy(),
    "decay": Strategy("free", 0.1),
    "align": Strategy("free", 1.0),
    "comp": Strategy("residue", 1.0),
    "fixed": Strategy("start_hard", 0.001),
    "learn": Strategy("start_hard", 0.01),
}


class VGG19(Classifier):
    """Sixteen convolutions in five blocks, two narrow dense layers, and the classes.

    Without a `strategy` the whole net is equivariant. With one, the prior covers the first
    `blocks` blocks and the rest is plain. Every variant has the same number of channels.
    """

    strategy: str | None = None
    blocks: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.blocks <= len(DEPTHS):
            raise ValueError(f"Expected 1 to {len(DEPTHS)} regularised blocks, got {self.blocks}.")
        if self.strategy is None or self.strategy == "baseline":
            return
        if self.strategy not in STRATEGIES:
            raise ValueError(
                f"Expected a strategy among {', '.join(STRATEGIES)}, got {self.strategy!r}."
            )
        group = groups.get(self.group)
        if self.strategy == "learn" and group != groups.get("p4"):
            raise ValueError(f"Expected the group p4 for the strategy learn, got {group}.")
        if self.strategy != "hard" and (group.order == 1 or not group.on_grid):
            raise ValueError(
                f"Expected a group of grid symmetries, such as p4 or p4m, for the strategy "
                f"{self.strategy}, got {group}."
            )
        for channels in map(self.fields, CHANNELS[: self.blocks]):
            if channels % group.order:
                raise ValueError(
                    f"Expected channels divisible by {group.order}, the order of {group}, got "
                    f"{channels} at width {self.width}. Use a multiple of {group.order / 64:g}."
                )

    @property
    def regularized_layers(self) -> list[str]:
        """The convolutions under the prior, from the one that reads the image."""
        return [f"conv{b}_{i}" for b in range(self.blocks) for i in range(DEPTHS[b])]

    @property
    def regularized_output(self) -> str:
        """The layer whose output ends the regularised blocks."""
        return f"pool{self.blocks - 1}"

    @nn.nowrap
    def _block(self, x: Array, block: int, train: bool) -> Array:
        tied = self.strategy is None or (self.strategy != "baseline" and block < self.blocks)
        group = groups.get(self.group if tied else "z2")
        tying = STRATEGIES[self.strategy].tying if self.strategy and tied else None
        if block and not tied:
            x = ops.split_group(ops.merge_group(x), group)
        for i in range(DEPTHS[block]):
            lifting = block == i == 0
            options: dict[str, Any] = {"layer": gnn.LiftingConv if lifting else gnn.GroupConv}
            if tying:
                options = {"layer": gnn.SoftConv, "tying": tying, "lifting": lifting}
            options |= {"group": group, "kernel_init": nn.initializers.orthogonal()}
            x = self.block(
                x, self.fields(CHANNELS[block] / group.order), 3, train, f"{block}_{i}", **options
            )
        return gnn.MaxPool(2, 2, "SAME", self.centered, name=f"pool{block}")(x)

    @nn.compact
    def __call__(self, x: Array, train: bool = False, regularized_only: bool = False) -> Array:
        """Logits, or if `regularized_only` the regularised blocks' output `[..., H, W, G * C]`."""
        for block in range(len(DEPTHS)):
            x = self._block(x, block, train)
            if block == self.blocks - 1:
                output = ops.merge_group(x)
                if self.strategy == "learn":
                    self.param(
                        "channel_map", lambda _, n: regularizers.channel_shift(n), output.shape[-1]
                    )
                if regularized_only:
                    return output
                if not self.is_initializing():
                    self.sow("intermediates", "regularized", output)
        if self.readout == "cohen":
            return self.classify(x, train)
        if self.strategy is not None and self.readout == "mean":
            x = ops.merge_group(x).mean((-3, -2))
        else:
            x = self.invariants(x, train)
        for i in range(2):
            x = self.dense(x, self.hidden or max(64, self.fields(512)), f"dense{i}", use_bias=False)
            x = self.drop(nn.relu(self.norm(x, train, f"dense_norm{i}")), train, 0.3)
        return self.dense(x, self.num_classes, "classes")
