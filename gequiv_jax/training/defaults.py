"""Fills the settings that a config leaves open, from the size and kind of the data."""

import dataclasses
import json
import math
from typing import Any

from gequiv_jax import models
from gequiv_jax.data import Dataset
from gequiv_jax.training.config import Config

EPOCHS = 30
# A small data set gets more epochs, up to this many steps.
LEAST_STEPS = 400
_OPTIMIZERS = {
    "adamw": {"learning_rate": 1e-2, "weight_decay": 0.05},
    "sgd": {"learning_rate": 0.05, "weight_decay": 5e-4},
}


def _fill(config: Config, **values: Any) -> Config:
    return dataclasses.replace(
        config, **{k: v for k, v in values.items() if getattr(config, k) is None}
    )


def resolve(config: Config, dataset: Dataset) -> Config:
    """The config with a model and a training recipe that suit the images."""
    *size, channels = dataset.preprocessing.shape
    digit_like = channels == 1 and min(size) >= 24 and max(size) <= 40
    if config.model is None and config.strategy is not None:
        config = _fill(config, model="vgg19", width=0.25)
    elif config.model is None and not digit_like:
        config = _fill(config, model="resnet10", width=0.5)
    config = _fill(config, model="gcnn", width=1.0)
    assert config.model is not None
    if config.model.startswith("resnet"):
        stem = "small" if min(size) <= 40 else "medium" if min(size) <= 96 else "large"
        config = dataclasses.replace(
            config, model_options=json.dumps({"stem": stem} | config.options())
        )
    if config.strategy is not None:
        config = _fill(config, penalty_weight=models.STRATEGIES[config.strategy].penalty_weight)
    # Mirrors can change a class, as with digits, so no default flips.
    config = _fill(
        config,
        augment="rotate,affine" if digit_like else "crop",
        optimizer="sgd" if config.model == "vgg19" else "adamw",
        batch_size=min(
            32 if len(dataset.train) < 5000 else 64, 2 ** int(math.log2(len(dataset.train)))
        ),
    )
    assert config.batch_size is not None and config.optimizer is not None
    if config.batch_size > len(dataset.train):
        config = dataclasses.replace(config, batch_size=len(dataset.train))
    steps = len(dataset.train) // (config.batch_size or 1)
    epochs = min(100, max(EPOCHS, LEAST_STEPS // steps))
    return _fill(config, epochs=epochs, **_OPTIMIZERS[config.optimizer or ""])
