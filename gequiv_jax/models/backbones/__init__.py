"""Backbones: modules from images to a feature map for each stage. Each is written once."""

from gequiv_jax.models.backbones.allcnn import AllCNN
from gequiv_jax.models.backbones.base import Backbone, Stage
from gequiv_jax.models.backbones.convnext import ConvNeXt
from gequiv_jax.models.backbones.gcnn import GCNN, RingNet
from gequiv_jax.models.backbones.orbit import Pretrained
from gequiv_jax.models.backbones.resnet import ResNet, WideResNet
from gequiv_jax.models.backbones.unet import UNet
from gequiv_jax.models.backbones.vgg import VGG19

__all__ = [
    "GCNN",
    "VGG19",
    "AllCNN",
    "Backbone",
    "ConvNeXt",
    "Pretrained",
    "ResNet",
    "RingNet",
    "Stage",
    "UNet",
    "WideResNet",
]
