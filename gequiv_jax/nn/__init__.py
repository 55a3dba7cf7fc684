"""Flax Linen modules over `ops` and `orim`."""

from gequiv_jax.nn.conv import DepthwiseConv, GroupConv, GroupConvTranspose, LiftingConv, SoftConv
from gequiv_jax.nn.heads import ConvHead, DenseHead, InvariantHead, LinearHead, VectorHead
from gequiv_jax.nn.layers import (
    AvgPool,
    BlurPool,
    DiskMask,
    Dropout,
    GroupPool,
    MaxPool,
    MomentReadout,
    Resize,
    Restrict,
)
from gequiv_jax.nn.lsuv import lsuv
from gequiv_jax.nn.norm import BatchNorm, GroupNorm, InstanceNorm, LayerNorm
from gequiv_jax.nn.orbit import Orbit

__all__ = [
    "AvgPool", "BatchNorm", "BlurPool", "ConvHead", "DenseHead", "DepthwiseConv", "DiskMask",
    "Dropout", "GroupConv", "GroupConvTranspose", "GroupNorm", "GroupPool", "InstanceNorm",
    "InvariantHead", "LayerNorm", "LiftingConv", "LinearHead", "MaxPool", "MomentReadout", "Orbit",
    "Resize", "Restrict", "SoftConv", "VectorHead", "lsuv",
]  # fmt: skip
