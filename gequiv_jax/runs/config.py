"""The settings of a run. The command's flags are made from these fields."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping
from typing import Any, Literal

from gequiv_jax import fields

# Settings that say where the data lies or how it is held, and do not change the result.
LOCATION_FIELDS = "dataset", "data_dir", "memory_gb"


def _setting(
    text: str, usual: Any = None, low: float | None = None, below: float = math.inf
) -> Any:
    """A field that is None until it is set. A new run then takes the `usual` value, if any."""
    metadata = {"help": text, "usual": usual, "range": (low, below)}
    return dataclasses.field(default=None, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Everything that decides a run's result. Its fields are the flags of `gequiv train`.

    `gequiv train --help` describes each. A setting left at None comes from the stored run if one
    is resumed, else from the recipe, else from a default that suits the data. `model_options` is
    a mapping, or the same as JSON.

    >>> import gequiv_jax as gx
    >>> gx.training.Config(group="p4m", model_options='{"hidden": 64}').given()
    {'group': 'p4m', 'model_options': {'hidden': 64}}
    """

    recipe: str | None = _setting("a named set of settings", "digits")
    task: str | None = _setting("classify, multilabel, regress or segment [as the data have it]")

    dataset: str | None = _setting("folder, table, .npz or TFDS name [packaged rotated digits]", "")
    data_dir: str | None = _setting("where TFDS keeps its data, or a table's images lie")
    label: str | None = _setting("a table's columns that hold the labels, with commas between")
    split_by: str | None = _setting("a table's column whose rows stay in one split")
    masks: Literal["classes", "objects"] | None = _setting("what the values in masks are")
    folds: int | None = _setting("cross-validate in this many folds", low=2, below=101)
    fold: int | None = _setting("train for this one of the folds alone", low=1)
    data_seed: int | None = _setting("seed of the splits, and of the digits' angles", 0, low=0)
    validation_fraction: float | None = _setting(
        "share of training data to validate on", low=0, below=1
    )
    train_size: int | None = _setting("train on about this many examples", low=2)
    image_size: int | None = _setting("scale the shorter side to this", low=1, below=4097)
    memory_gb: float | None = _setting("stream images that need more memory than this", 2.0, low=0)
    axes: Literal["CYX", "YXC", "ZYX"] | None = _setting(
        "where unlabelled bands lie; ZYX for volumes"
    )
    read_as: Literal["auto", "bands", "picture"] | None = _setting("what files hold", "auto")
    nodata: str | float | None = _setting("value of missing pixels, auto or none", "auto")
    scale: float | None = _setting("factor for images of another type than training's", low=1e-38)
    relative: bool | None = _setting("divide each volume by its own peak [if NIfTI peaks differ]")
    as_classes: bool | None = _setting(
        "top folders or numbers are classes, however they look", False
    )
    augment: str | None = _setting(
        "none, or of crop,flip,rotate,affine,elastic,recenter,brightness"
    )
    crop_size: int | None = _setting("side of the crops that a segmenter trains on", low=8)
    balance: bool | None = _setting("give rare classes more weight", True)

    model: str | None = _setting(
        "gcnn, ringnet, allcnn, vgg19, resnet10/18/50, wide_resnet, convnext, dinov2, unet"
    )
    pretrained: str | None = _setting("auto, none, a hub id, a .safetensors file or a run", "auto")
    group: str | None = _setting(
        "z2 (plain), p4, p4m, cN, dN; for volumes z3, o, oh, p4z, p4mz", "p4"
    )
    width: float | None = _setting("multiplies the fields of every layer", low=0, below=100)
    readout: str | None = _setting("cohen, mean, max, zernike, pseudo_zernike, fourier_mellin")
    order: int | None = _setting("highest order of the moments", low=0, below=201)
    disk: Literal["outer", "inner"] | None = _setting("disk of the moments", "outer")
    central: bool | None = _setting("take moments about each field's centroid", False)
    dropout: float | None = _setting("replaces the model's dropout rate", low=0, below=1)
    model_options: dict[str, Any] | str | None = _setting("other fields of the model, as JSON")
    strategy: str | None = _setting("prior: baseline, hard, decay, align, comp, fixed, learn")
    penalty_weight: float | None = _setting("the strategy's lambda", low=0)
    blocks: int | None = _setting("stages under the prior", 2, low=1)

    epochs: int | None = _setting("passes over the data; raise it to train a run further", low=1)
    batch_size: int | None = _setting("examples in a step, over all devices", low=1)
    optimizer: Literal["adamw", "muon", "sgd"] | None = _setting(
        "optimiser; sgd has momentum, and muon leaves all but convolutions to adamw"
    )
    learning_rate: float | None = _setting("peak learning rate", low=0)
    backbone_rate: float | None = _setting("multiplies that rate for a pretrained backbone", low=0)
    schedule: Literal["cosine", "constant", "steps"] | None = _setting("of the rate", "cosine")
    momentum: float | None = _setting("momentum of any optimiser", 0.9, low=0, below=1)
    weight_decay: float | None = _setting("decay of the kernels", low=0)
    label_smoothing: float | None = _setting(
        "share of each label spread over the classes", 0.0, low=0, below=1
    )
    dtype: Literal["float32", "bfloat16"] | None = _setting("of activations in training", "float32")
    seed: int | None = _setting(
        "seed of the weights, order, augmentation and dropout", 0, low=0, below=2**31
    )

    # The values that came from the recipe, and not from the user. They give way to a stored run's.
    implied: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        for field in SETTINGS:
            value, (low, below) = getattr(self, field.name), field.metadata["range"]
            if field.name == "model_options" and isinstance(value, str):
                value = _parsed(value)
            elif isinstance(value, os.PathLike) or (field.name == "group" and value is not None):
                value = str(value)
            value = fields.typed(field.name, value, field.type)
            if value is not None and low is not None and not low <= value < below:
                limit = f"at least {low}" + (f" and below {below}" if below < math.inf else "")
                kind = "negative " if value < 0 else ""
                raise ValueError(
                    f"Expected {field.name} to be {limit}, got the {kind}value {value}."
                )
            object.__setattr__(self, field.name, value)

    def __hash__(self) -> int:
        return hash(tuple(v for k, v in self.settings().items() if k != "model_options"))

    def settings(self) -> dict[str, Any]:
        """Every setting by name."""
        return {field.name: getattr(self, field.name) for field in SETTINGS}

    def given(self) -> dict[str, Any]:
        """The settings that the user chose: those that are neither None nor the recipe's."""
        found = {k: v for k, v in self.settings().items() if v not in (None, self.implied.get(k))}
        usual = self.implied.get("model_options", {})
        options = {k: v for k, v in self.options().items() if k not in usual or usual[k] != v}
        found.pop("model_options", None)
        return found | ({"model_options": options} if options else {})

    def filled(self, **values: object) -> Config:
        """A copy with these values for the settings that are None."""
        unset: dict[str, Any] = {k: v for k, v in values.items() if getattr(self, k) is None}
        return dataclasses.replace(self, **unset)

    def options(self) -> dict[str, Any]:
        """`model_options` as a dictionary."""
        return dict(self.model_options) if isinstance(self.model_options, dict) else {}

    def augmentations(self) -> tuple[Any, ...]:
        """The kinds in `augment`."""
        kinds = (kind.strip() for kind in (self.augment or "").split(","))
        return tuple(kind for kind in kinds if kind not in ("", "none"))


SETTINGS = tuple(field for field in dataclasses.fields(Config) if field.metadata)
USUAL = {field.name: field.metadata["usual"] for field in SETTINGS}


def _parsed(options: str) -> dict[str, Any]:
    try:
        return dict(json.loads(options))
    except ValueError, TypeError:
        raise ValueError(
            f"""Expected model_options as JSON, like '{{"hidden": 64}}', got {options!r}."""
        ) from None
