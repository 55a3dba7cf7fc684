"""Fills the settings that a new run leaves open, from the size and kind of the data."""

import dataclasses
import math
from typing import Any

from gequiv_jax import groups, shapes, tasks
from gequiv_jax.data import Dataset, crops
from gequiv_jax.regularizers.priors import STRATEGIES, check_strategy
from gequiv_jax.runs.config import USUAL, Config

EPOCHS, VOLUME_EPOCHS = 30, 20
# A small data set gets more epochs, up to this many steps.
LEAST_STEPS = 400
SEGMENT_STEPS, VOLUME_SEGMENT_STEPS = 1900, 600
_OPTIMIZERS = {
    "adamw": {"learning_rate": 1e-2, "weight_decay": 0.05},
    "muon": {"learning_rate": 1e-2, "weight_decay": 0.05},
    "sgd": {"learning_rate": 0.05, "weight_decay": 5e-4},
}
_PRETRAINED_OPTIONS = {"stages": 3, "least_side": 64, "head_dropout": 0.1}
# For a pretrained net with a linear head, or with a decoder: AdamW's rate for that part, and each
# backbone's multiple of it.
_HEAD_RATES = 1e-3, {"resnet18": 1.4, "resnet50": 1.4, "dinov2": 0.03}
_DECODER_RATES = 3e-3, {"resnet18": 0.33, "resnet50": 0.33, "dinov2": 0.01}


def _batch_size(usual: int, count: int) -> int:
    """A power of two that is no more than the examples, so that devices can share it."""
    return min(usual, 2 ** int(math.log2(count)))


def _epochs(usual: int, count: int, batch_size: int) -> int:
    return min(100, max(usual, LEAST_STEPS // max(1, count // batch_size)))


def _with_prior(config: Config) -> Config:
    strategy = config.options().get("strategy", config.strategy)
    if strategy is not None:
        check_strategy(strategy, config.group or USUAL["group"])
        config = config.filled(penalty_weight=STRATEGIES[strategy].penalty_weight)
    if config.penalty_weight and not (strategy and STRATEGIES[strategy].penalty):
        raise ValueError(f"penalty_weight needs a soft strategy, got {strategy or 'none'}.")
    return config


def _for_volumes(config: Config, dataset: Dataset) -> Config:
    """The group that suits the voxels, and small nets: a volume costs as much as many images."""
    size, count = dataset.preprocessing.shape[:-1], len(dataset.train)
    # Under "o" the finest level would have one field, which is too few to tell classes apart.
    cubic = dataset.preprocessing.reading.cubes and dataset.task != "segment"
    # With so few fields, AdamW often learns little beyond a constant.
    config = config.filled(group="o" if cubic else "p4z", optimizer="muon")
    if dataset.task == "segment":
        config = config.filled(crop_size=min(32, *size[1:]), batch_size=4)
        model, options = "unet", dict[str, Any](levels=2)
    else:
        config = config.filled(batch_size=_batch_size(32, count))
        config = config.filled(epochs=_epochs(VOLUME_EPOCHS, count, config.batch_size or 1))
        stem = "medium" if shapes.mean_side(size) <= 40 else "large"
        model, options = "resnet10", {"depths": [1, 1, 1], "stem": stem}
    if config.model is not None:
        return config
    config = dataclasses.replace(config, model_options=options | config.options())
    # The first layer gets 24 channels, or one field of 48.
    return config.filled(model=model, width=max(24, groups.get(config.group or "").order) / 64)


def _segmenting(config: Config, dataset: Dataset) -> Config:
    """The settings for masks: small crops, for about `SEGMENT_STEPS` steps."""
    if "pretrained" not in config.options() and config.model in (None, "unet"):
        options = {"levels": 3} | config.options()
        config = dataclasses.replace(config, model_options=options).filled(model="unet", width=0.25)
    config = config.filled(crop_size=min(96, *dataset.preprocessing.shape[:-1]), batch_size=16)
    if unmoved := set(config.augmentations()) - {*crops.MOVES, "brightness"}:
        raise ValueError(f"Masks do not follow the augmentation {min(unmoved)}.")
    steps = crops.per_epoch(dataset.train, config.crop_size or 1) / (config.batch_size or 1)
    total = SEGMENT_STEPS if dataset.preprocessing.dims == 2 else VOLUME_SEGMENT_STEPS
    return config.filled(epochs=round(min(EPOCHS, max(2, total / steps))))


def _fine_tuning(config: Config, count: int) -> Config:
    """The settings for a pretrained backbone, and for `count` training images."""
    decodes = config.model == "unet"
    rate, multiples = _DECODER_RATES if decodes else _HEAD_RATES
    options = ({} if decodes else _PRETRAINED_OPTIONS) | config.options()
    config = dataclasses.replace(config, model_options=options).filled(
        batch_size=_batch_size(32, count),
        optimizer="adamw",
        backbone_rate=multiples[str(options.get("architecture", config.model))],
        augment="none",
        label_smoothing=0.1,
        epochs=round(min(30, max(10, 30 * (300 / count) ** 0.4))),
    )
    return config if config.optimizer == "sgd" else config.filled(learning_rate=rate)


def resolve(config: Config, dataset: Dataset) -> Config:
    """The config with a model and a training recipe that suit the images."""
    *size, channels = dataset.preprocessing.shape
    digit_like = (len(size), channels) == (2, 1) and min(size) >= 24 and max(size) <= 40
    count = len(dataset.train)
    task = tasks.get(dataset.task, dataset.classes)
    config = config.filled(**task.defaults())
    config = _for_volumes(config, dataset) if len(size) == 3 else config
    if config.group and groups.get(config.group).dims != len(size):
        kind, names = ("volumes", "o or p4z") if len(size) == 3 else ("flat images", "p4 or p4m")
        raise ValueError(
            f"The data are {kind}, so they need a group such as {names}, and not {config.group}."
        )
    if config.relative and len(size) == 2:
        raise ValueError("relative is for volumes.")
    if task.dense:
        config = _segmenting(config, dataset)
        count = crops.per_epoch(dataset.train, config.crop_size or 1)
    elif config.crop_size:
        raise ValueError("crop_size is for segmentation.")
    if pretrained := "pretrained" in config.options():
        config = _fine_tuning(config, count)
    elif config.model is None and config.strategy is not None:
        config = config.filled(model="vgg19", width=0.25)
    elif config.model is None and not digit_like:
        config = config.filled(model="resnet10", width=0.5, optimizer="muon")
    config = _with_prior(config.filled(model="gcnn", width=1.0))
    if str(config.model).startswith(("resnet", "convnext")) and not pretrained:
        stem = "small" if min(size) <= 40 else "medium" if min(size) <= 96 else "large"
        config = dataclasses.replace(config, model_options={"stem": stem} | config.options())
    usual_batch = _batch_size(32 if count < 5000 else 64, count)
    batch_size = min(config.batch_size or usual_batch, count)
    optimizer = config.optimizer or ("sgd" if config.model == "vgg19" else "adamw")
    # Mirrors can change a class, as with digits, so no default flips.
    config = dataclasses.replace(config, batch_size=batch_size).filled(
        augment="rotate,affine" if digit_like else "crop",
        optimizer=optimizer,
        epochs=_epochs(EPOCHS, count, batch_size),
        **_OPTIMIZERS[optimizer],
    )
    return config.filled(**USUAL)
