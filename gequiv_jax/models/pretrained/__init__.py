"""Ordinary backbones that reproduce published networks, and their weights."""

from gequiv_jax.models.pretrained.base import PlainBackbone
from gequiv_jax.models.pretrained.dinov2 import DINOv2
from gequiv_jax.models.pretrained.hub import fetch
from gequiv_jax.models.pretrained.resnet import ResNet18, ResNet50
from gequiv_jax.models.pretrained.weights import BACKBONES, HUB_IDS, identify, load

__all__ = [
    "BACKBONES",
    "HUB_IDS",
    "DINOv2",
    "PlainBackbone",
    "ResNet18",
    "ResNet50",
    "fetch",
    "identify",
    "load",
]  # fmt: skip
