"""Ready-made architectures, for any group and width."""

from gequiv_jax.models.allcnn import AllCNN
from gequiv_jax.models.base import READOUTS, Classifier, Network
from gequiv_jax.models.catalogue import MODELS, count_parameters, create, matching_width
from gequiv_jax.models.gcnn import GCNN, RingNet
from gequiv_jax.models.resnet import ResNet, WideResNet
from gequiv_jax.models.unet import UNet
from gequiv_jax.models.vgg import STRATEGIES, VGG19

__all__ = [
    "GCNN", "MODELS", "READOUTS", "STRATEGIES", "VGG19", "AllCNN", "Classifier", "Network",
    "ResNet", "RingNet", "UNet", "WideResNet", "count_parameters", "create", "matching_width",
]  # fmt: skip
