"""Models by name, and their sizes."""

import dataclasses
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from gequiv_jax.groups import GroupLike
from gequiv_jax.models.allcnn import AllCNN
from gequiv_jax.models.base import Network
from gequiv_jax.models.gcnn import GCNN, RingNet
from gequiv_jax.models.resnet import ResNet, WideResNet
from gequiv_jax.models.unet import UNet
from gequiv_jax.models.vgg import VGG19

MODELS: dict[str, tuple[type[Network], dict[str, Any]]] = {
    "gcnn": (GCNN, {}),
    "ringnet": (RingNet, {}),
    "allcnn": (AllCNN, {}),
    "vgg19": (VGG19, {}),
    "resnet10": (ResNet, {"depths": (1, 1, 1, 1)}),
    "resnet18": (ResNet, {}),
    "resnet50": (ResNet, {"depths": (3, 4, 6, 3), "bottleneck": True}),
    "wide_resnet": (WideResNet, {}),
    "unet": (UNet, {}),
}


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value


def create(
    name: str, group: GroupLike = "p4", num_classes: int = 10, width: float = 1.0, **options: Any
) -> Network:
    """A model from `MODELS`. `options` are the fields of its class."""
    if name not in MODELS:
        raise ValueError(f"Expected a model among {', '.join(MODELS)}, got {name!r}.")
    kind, preset = MODELS[name]
    known = [f.name for f in dataclasses.fields(kind) if f.name not in ("parent", "name")]
    if "strategy" not in known and (strategy := options.pop("strategy", None)) not in (
        None,
        "hard",
    ):
        raise ValueError(
            f"The strategy {strategy!r} needs the model vgg19, got {name}, which is hard in every "
            "layer (or plain, with the group z2)."
        )
    for option in options:
        if option not in known:
            raise ValueError(f"Expected an option of {name} ({', '.join(known)}), got {option!r}.")
    settings = {key: _hashable(value) for key, value in {**preset, **options}.items()}
    return kind(num_classes=num_classes, group=group, width=width, **settings)


def count_parameters(model: nn.Module, image_shape: tuple[int, ...] = (32, 32, 3)) -> int:
    """The number of trainable values, found without computing any."""
    images = jax.ShapeDtypeStruct((1, *image_shape), jnp.float32)
    variables = jax.eval_shape(model.init, jax.random.key(0), images)
    return sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))


def matching_width(
    name: str, group: GroupLike, image_shape: tuple[int, ...] = (32, 32, 3), **options: Any
) -> float:
    """The width at which a model on `group` has about as many parameters as the plain one."""
    target = count_parameters(create(name, "z2", **options), image_shape)
    width, errors = 1.0, {}
    for _ in range(5):
        ratio = target / count_parameters(create(name, group, width=width, **options), image_shape)
        errors[width] = abs(math.log(ratio))
        if errors[width] < 0.01:
            break
        width = round(width * math.sqrt(ratio), 3)
    return min(errors, key=errors.__getitem__)
