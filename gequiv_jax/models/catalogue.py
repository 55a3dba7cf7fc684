"""Models by name, and their sizes."""

import math
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from gequiv_jax import fields as checked
from gequiv_jax import groups
from gequiv_jax.groups import GroupLike
from gequiv_jax.models import networks
from gequiv_jax.models.backbones import Backbone
from gequiv_jax.models.networks import Network
from gequiv_jax.models.pretrained import BACKBONES, HUB_IDS

# Each model's class, whose first base is its backbone, and the fields that its name sets.
MODELS: dict[str, tuple[type[Network], dict[str, Any]]] = {
    "gcnn": (networks.GCNN, {}),
    "ringnet": (networks.RingNet, {}),
    "allcnn": (networks.AllCNN, {}),
    "vgg19": (networks.VGG19, {}),
    "resnet10": (networks.ResNet, {"depths": (1, 1, 1, 1)}),
    "resnet18": (networks.ResNet, {}),
    "resnet50": (networks.ResNet, {"depths": (3, 4, 6, 3), "bottleneck": True}),
    "wide_resnet": (networks.WideResNet, {}),
    "convnext": (networks.ConvNeXt, {}),
    "unet": (networks.UNet, {}),
}
# Fields that take JAX's own objects, and that a run does not store.
RUNTIME_FIELDS = "axis_name", "dtype", "param_dtype", "precision"
# Fields that follow from a run's targets.
TARGET_FIELDS = "num_classes", "output_scale", "output_shift"


def entry(name: str, fields: Mapping[str, object]) -> tuple[type[Network], dict[str, Any]]:
    """The class for a name, and the fields that the name sets."""
    if fields.get("pretrained") is not None or name == "dinov2":
        if name == "unet":
            return networks.PretrainedUNet, {"stages": 3}
        if name not in BACKBONES:
            raise ValueError(
                f"Expected a pretrained model among {', '.join(BACKBONES)}, unet, got {name!r}."
            )
        return networks.Pretrained, {"architecture": name, "pretrained": HUB_IDS[name]}
    if name not in MODELS:
        raise ValueError(f"Expected a model among {', '.join(MODELS)}, dinov2, got {name!r}.")
    return MODELS[name]


def _build[Kind: Backbone](kind: type[Kind], name: str, fields: dict[str, Any]) -> Kind:
    known = {k: v for k, v in checked.annotations(kind).items() if k not in ("parent", "name")}
    fields = {k: v for k, v in fields.items() if (k, v) != ("pretrained", None)}
    for field, value in fields.items():
        if field not in known:
            raise ValueError(f"Expected an option of {name} ({', '.join(known)}), got {field!r}.")
        if field not in ("group", *RUNTIME_FIELDS):
            fields[field] = checked.typed(field, value, known[field])
    return kind(**fields)


def create(
    name: str, group: GroupLike = "p4", num_classes: int = 10, width: float = 1.0, **fields: object
) -> Network:
    """Builds a whole model by name.

    Args:
        name: One of `MODELS`, or "dinov2".
        group: Its symmetries, such as "p4", "p4m" or "c8". "z2" gives the plain model.
        num_classes: The number of outputs.
        width: Multiplies the fields of every layer.
        **fields: Other fields of its class, which are checked against their types. With
            `pretrained`, a hub id or a file, the class is `Pretrained` and `model.init` gives
            those weights.

    >>> import gequiv_jax as gx
    >>> model = gx.models.create("gcnn", readout="cohen")
    >>> gx.models.count_parameters(model, (28, 28, 1))
    24610
    """
    kind, preset = entry(name, fields)
    given = {"group": group, "num_classes": num_classes, "width": width}
    return _build(kind, name, preset | given | fields)


def create_backbone(
    name: str, group: GroupLike = "p4", width: float = 1.0, **fields: object
) -> Backbone:
    """As `create`, without the head: a module from images to a feature map for each stage."""
    kind, preset = entry(name, fields)
    return _build(kind.__bases__[0], name, preset | {"group": group, "width": width} | fields)


def count_parameters(model: nn.Module, image_shape: tuple[int, ...] = (32, 32, 3)) -> int:
    """The number of trainable values for images `(H, W, C)`, found without computing any."""
    images = jax.ShapeDtypeStruct((1, *image_shape), jnp.float32)
    variables = jax.eval_shape(model.init, jax.random.key(0), images)
    return sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))


def matching_width(
    name: str, group: GroupLike, image_shape: tuple[int, ...] = (32, 32, 3), **fields: object
) -> float:
    """The width at which a model on `group` has about as many parameters as the plain one.

    Args:
        name: One of `MODELS`.
        group: The group to find the width for.
        image_shape: `(H, W, C)`.
        **fields: Go to `create`, for both models.
    """
    others: dict[str, Any] = fields
    target = count_parameters(create(name, groups.get(group).plain, **others), image_shape)
    width, errors = 1.0, {}
    for _ in range(5):
        ratio = target / count_parameters(create(name, group, width=width, **others), image_shape)
        errors[width] = abs(math.log(ratio))
        if errors[width] < 0.01:
            break
        width = round(width * math.sqrt(ratio), 3)
    return min(errors, key=errors.__getitem__)
