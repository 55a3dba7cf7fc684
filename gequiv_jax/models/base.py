"""What all the architectures share: their arguments, building blocks and read-outs."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype, PrecisionLike
from jax import Array

from gequiv_jax import groups, ops, orim
from gequiv_jax import nn as gnn
from gequiv_jax.groups import GroupLike

READOUTS = ("cohen", "mean", "max", *orim.FAMILIES)


class Network(nn.Module):
    """A model called as `model.apply(variables, images, train=False)`.

    `width` scales every layer. `centered=False` gives the papers' sampling, which is not
    equivariant after a stride. `axis_name` shares batch norm and dropout among devices.
    """

    num_classes: int = 10
    group: GroupLike = "p4"
    width: float = 1.0
    dropout: float | None = None
    centered: bool = True
    axis_name: str | None = None
    dtype: Dtype | None = None
    param_dtype: Dtype = jnp.float32
    precision: PrecisionLike = None

    def __post_init__(self) -> None:
        groups.get(self.group)
        if not self.width > 0 or self.num_classes < 1:
            raise ValueError(
                f"Expected a positive width and num_classes, got {self.width} and "
                f"{self.num_classes}."
            )
        super().__post_init__()

    @property
    def orientations(self) -> int:
        """The order of the group."""
        return groups.get(self.group).order

    @nn.nowrap
    def fields(self, count: float) -> int:
        """`count` fields, scaled by the width."""
        return max(1, round(count * self.width))

    @nn.nowrap
    def types(self) -> dict[str, Any]:
        """The keywords that set a layer's types."""
        return {"dtype": self.dtype, "param_dtype": self.param_dtype}

    @nn.nowrap
    def conv(
        self,
        x: Array,
        fields: int,
        size: int,
        name: str,
        layer: Any = gnn.GroupConv,
        **options: Any,
    ) -> Array:
        """A convolution on the model's group, without a bias."""
        defaults = {"group": self.group, "use_bias": False, "centered": self.centered}
        options = {**defaults, **self.types(), "precision": self.precision, **options}
        return layer(fields, size, name=name, **options)(x)

    @nn.nowrap
    def norm(self, x: Array, train: bool, name: str, **options: Any) -> Array:
        """Batch norm."""
        layer = gnn.BatchNorm(axis_name=self.axis_name, name=name, **self.types(), **options)
        return layer(x, use_running_average=not train)

    @nn.nowrap
    def block(
        self, x: Array, fields: int, size: int, train: bool, label: Any, **options: Any
    ) -> Array:
        """Convolution, batch norm and ReLU."""
        x = self.conv(x, fields, size, f"conv{label}", **options)
        return nn.relu(self.norm(x, train, f"norm{label}"))

    @nn.nowrap
    def drop(self, x: Array, train: bool, usual: float) -> Array:
        """Dropout at the model's rate, or if it has none at the `usual` one."""
        rate = usual if self.dropout is None else self.dropout
        return gnn.Dropout(rate, axis_name=self.axis_name)(x, not train) if rate else x

    @nn.nowrap
    def dense(self, x: Array, features: int, name: str, **options: Any) -> Array:
        """A dense layer."""
        return nn.Dense(features, precision=self.precision, name=name, **self.types(), **options)(x)


class Classifier(Network):
    """A network that ends in an invariant read-out, and returns logits.

    `readout` is "cohen" (a group convolution to the classes), "mean", "max", or a moment family,
    with its `order` (by default the paper's), `disk` and `central`. Moments are batch-normalised
    if `standardize`. `head_dropout` comes before each dense layer, and `hidden` units, if any,
    before the last.
    """

    readout: str = "mean"
    order: int | None = None
    disk: str = "outer"
    central: bool = False
    standardize: bool = True
    head_dropout: float = 0.0
    hidden: int = 0

    def __post_init__(self) -> None:
        if self.readout not in READOUTS:
            raise ValueError(
                f"Expected a readout among {', '.join(READOUTS)}, got {self.readout!r}."
            )
        super().__post_init__()

    @nn.nowrap
    def invariants(self, x: Array, train: bool) -> Array:
        """One invariant vector for each example."""
        if self.readout not in orim.FAMILIES:
            return (jnp.max if self.readout == "max" else jnp.mean)(x, (-4, -3, -2))
        order = orim.FAMILIES[self.readout].usual_order if self.order is None else self.order
        x = gnn.MomentReadout(self.readout, order, self.disk, self.central, name="moments")(x)
        if not self.standardize:
            return x
        # Some moments vanish by symmetry; a larger epsilon keeps their rounding noise small.
        return self.norm(x, train, "standardize", epsilon=1e-4, use_scale=False, use_bias=False)

    @nn.nowrap
    def classify(self, x: Array, train: bool, size: int = 1, mode: str = "mean") -> Array:
        """Logits from a feature map. Cohen's read-out has a kernel `size` and a `mode` over G."""
        if self.readout == "cohen":
            layout = "VALID" if min(x.shape[-4:-2]) >= size else "SAME"
            group = self.group if x.shape[-2] > 1 else "z2"
            x = self.conv(x, self.num_classes, size, "classes", padding=layout, group=group)
            return ops.group_pool(x, mode).mean((-3, -2))
        drop = gnn.Dropout(self.head_dropout, deterministic=not train, axis_name=self.axis_name)
        x = drop(self.invariants(x, train))
        if self.hidden:
            x = self.dense(x, self.hidden, "hidden", use_bias=False)
            x = drop(nn.relu(self.norm(x, train, "hidden_norm")))
        return self.dense(x, self.num_classes, "classes")
