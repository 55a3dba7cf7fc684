"""The layers that backbones and heads are built from, with their shared settings filled in."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype, PrecisionLike
from jax import Array

from gequiv_jax.groups import GroupLike
from gequiv_jax.nn.conv import DepthwiseConv, GroupConv, LiftingConv, SoftConv, Tying
from gequiv_jax.nn.layers import Dropout, MaxPool
from gequiv_jax.nn.norm import BatchNorm, LayerNorm


class Numerics(nn.Module, kw_only=True):
    """The fields that say how a module computes, and not what.

    Attributes:
        axis_name: The mapped axis of devices, which then share batch norm and dropout.
        dtype: The type of the computation. Parameters have `param_dtype`.
        precision: Of convolutions and dense layers, on an accelerator.
    """

    axis_name: str | None = None
    dtype: Dtype | None = None
    param_dtype: Dtype = jnp.float32
    precision: PrecisionLike = None

    @nn.nowrap
    def numerics(self) -> dict[str, Any]:
        """These fields, as keywords for a submodule."""
        names = "axis_name", "dtype", "param_dtype", "precision"
        return {name: getattr(self, name) for name in names}


@dataclasses.dataclass(frozen=True)
class Blocks:
    """Adds layers to the compact module that is being called.

    Attributes:
        owner: Gives the types, the precision and the axis of devices.
        train: Whether batch norm uses the batch, and dropout drops.
        group: Of the convolutions.
        tying: Makes them `SoftConv`s that store their kernels in this way.
        centered: Whether strides sample about the middle.
    """

    owner: Numerics
    train: bool
    group: GroupLike = "z2"
    tying: Tying | None = None
    centered: bool = True

    def _types(self) -> dict[str, Any]:
        return {"dtype": self.owner.dtype, "param_dtype": self.owner.param_dtype}

    def _sliding(self) -> dict[str, Any]:
        own = {"use_bias": False, "centered": self.centered, "precision": self.owner.precision}
        return own | self._types()

    def conv(
        self, x: Array, fields: int, size: int, name: str, lifting: bool = False, **layer: Any
    ) -> Array:
        """A convolution with no bias, of images if `lifting`. `layer` sets its other fields."""
        kind: Any = LiftingConv if lifting else GroupConv
        if self.tying:
            kind, layer = SoftConv, {"tying": self.tying, "lifting": lifting, **layer}
        return kind(fields, size, self.group, name=name, **self._sliding() | layer)(x)

    def depthwise(self, x: Array, size: int, name: str, **layer: Any) -> Array:
        """A depthwise convolution with no bias. It has few weights, and no prior softens it."""
        return DepthwiseConv(x.shape[-1], size, self.group, name=name, **self._sliding() | layer)(x)

    def pool(self, x: Array, size: int, name: str, padding: Any = "SAME") -> Array:
        """Max pooling, with a stride of 2."""
        return MaxPool(size, 2, padding, self.centered, self.group, name=name)(x)

    def pixel_norm(self, x: Array, name: str) -> Array:
        """Layer norm of each pixel by itself."""
        return LayerNorm(name=name, **self._types())(x[..., None, None, :, :]).reshape(x.shape)

    def norm(self, x: Array, name: str, **layer: Any) -> Array:
        """Batch norm."""
        norm = BatchNorm(axis_name=self.owner.axis_name, name=name, **self._types(), **layer)
        return norm(x, use_running_average=not self.train)

    def block(self, x: Array, fields: int, size: int, label: object, **layer: Any) -> Array:
        """A convolution, batch norm and ReLU."""
        return nn.relu(
            self.norm(self.conv(x, fields, size, f"conv{label}", **layer), f"norm{label}")
        )

    def drop(self, x: Array, rate: float, name: str | None = None) -> Array:
        """Dropout, if the rate is not zero."""
        if not rate:
            return x
        return Dropout(rate, axis_name=self.owner.axis_name, name=name)(x, not self.train)

    def dense(self, x: Array, features: int, name: str, **layer: Any) -> Array:
        """A dense layer."""
        layer |= {"precision": self.owner.precision, **self._types()}
        return nn.Dense(features, name=name, **layer)(x)
