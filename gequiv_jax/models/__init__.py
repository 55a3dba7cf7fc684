"""Ready-made backbones and whole models, for any group and width."""

from gequiv_jax.models import backbones, pretrained
from gequiv_jax.models.backbones import Backbone
from gequiv_jax.models.catalogue import (
    MODELS,
    count_parameters,
    create,
    create_backbone,
    matching_width,
)
from gequiv_jax.models.networks import (
    GCNN,
    READOUTS,
    VGG19,
    AllCNN,
    Classifier,
    ConvNeXt,
    Model,
    Network,
    Pretrained,
    PretrainedUNet,
    ResNet,
    RingNet,
    UNet,
    WideResNet,
)
from gequiv_jax.regularizers import STRATEGIES

__all__ = [
    "GCNN", "MODELS", "READOUTS", "STRATEGIES", "VGG19", "AllCNN", "Backbone", "Classifier",
    "ConvNeXt", "Model", "Network", "Pretrained", "PretrainedUNet", "ResNet", "RingNet", "UNet",
    "WideResNet", "backbones", "count_parameters", "create", "create_backbone", "matching_width",
    "pretrained",
]  # fmt: skip
