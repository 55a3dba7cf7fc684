"""Named sets of settings."""

import json
from typing import Any

from gequiv_jax.training.config import Config

_ROTATED_MNIST = {"dataset": "rotated_mnist", "validation_fraction": 0.0}

_RINGNET = {
    **_ROTATED_MNIST,
    "model": "ringnet",
    "group": "c8",
    "order": 3,
    "batch_size": 64,
    "learning_rate": 2e-2,
    "label_smoothing": 0.05,
}

RECIPES: dict[str, dict[str, Any]] = {
    "digits": {},
    "rotmnist_small": {
        **_RINGNET,
        "model_options": json.dumps({"stages": [[6], [8, 8], [8, 8]], "hidden": 32, "trim": 2}),
        "augment": "rotate,affine,recenter",
        "epochs": 40,
    },
    "rotmnist_best": {
        **_RINGNET,
        "model_options": json.dumps(
            {"stages": [[10], [16, 16], [24, 24]], "hidden": 128, "head_dropout": 0.2, "trim": 2}
        ),
        "augment": "rotate,affine,elastic,recenter",
        "epochs": 60,
    },
    "singh_mnist": {
        **_ROTATED_MNIST,
        "model": "gcnn",
        "readout": "pseudo_zernike",
        "model_options": json.dumps({"padded": 0, "standardize": False}),
        "augment": "rotate",
        "epochs": 100,
        "batch_size": 128,
        "learning_rate": 1e-3,
        "schedule": "constant",
        "weight_decay": 0.0,
    },
    "singh_cifar": {
        "dataset": "cifar10",
        "model": "allcnn",
        "group": "p4m",
        "readout": "pseudo_zernike",
        "augment": "crop,flip",
        "epochs": 350,
        "batch_size": 128,
        "optimizer": "sgd",
        "learning_rate": 0.05,
        "schedule": "steps",
        "weight_decay": 1e-3,
    },
    "castro_cifar": {
        "dataset": "cifar10",
        "validation_fraction": 0.0,
        "model": "vgg19",
        "width": 1.0,
        "strategy": "decay",
        "augment": "crop,flip",
        "epochs": 200,
        "batch_size": 128,
    },
}


def from_recipe(name: str = "digits", **overrides: Any) -> Config:
    """A recipe's config, with some settings replaced. `model_options` are merged."""
    if name not in RECIPES:
        raise ValueError(f"Expected a recipe among {', '.join(RECIPES)}, got {name!r}.")
    recipe, config = Config(**RECIPES[name]), Config(**{**RECIPES[name], **overrides})
    if config.model != recipe.model:
        return Config(**{**RECIPES[name], "model_options": "{}", **overrides})
    options = json.dumps(recipe.options() | config.options())
    return Config(**{**RECIPES[name], **overrides, "model_options": options})
