"""Named sets of settings."""

from typing import Any

from gequiv_jax.runs.config import Config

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
        "model_options": {"stages": [[6], [8, 8], [8, 8]], "hidden": 32, "trim": 2},
        "augment": "rotate,affine,recenter",
        "epochs": 40,
    },
    "rotmnist_best": {
        **_RINGNET,
        "model_options": {
            "stages": [[10], [16, 16], [24, 24]],
            "hidden": 128,
            "head_dropout": 0.2,
            "trim": 2,
        },
        "augment": "rotate,affine,elastic,recenter",
        "epochs": 60,
    },
    "singh_mnist": {
        **_ROTATED_MNIST,
        "model": "gcnn",
        "readout": "pseudo_zernike",
        "model_options": {"padded": 0, "standardize": False},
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


def from_recipe(name: str = "digits", **overrides: object) -> Config:
    """A recipe's settings, with some replaced.

    Args:
        name: One of `RECIPES`.
        **overrides: Fields of `Config`. `model_options` are merged with the recipe's, unless
            another model is named.

    >>> import gequiv_jax as gx
    >>> config = gx.training.from_recipe("singh_mnist", epochs=3)
    >>> config.epochs, config.batch_size
    (3, 128)
    """
    if name not in RECIPES:
        raise ValueError(f"Expected a recipe among {', '.join(RECIPES)}, got {name!r}.")
    settings: dict[str, Any] = {**overrides, "recipe": name}
    own, recipe = Config(**settings), Config(**RECIPES[name])
    implied = {k: v for k, v in recipe.given().items() if k not in overrides}
    options = recipe.options() if own.model in (None, recipe.model) else {}
    implied["model_options"] = {k: v for k, v in options.items() if k not in own.options()}
    merged = {"model_options": implied["model_options"] | own.options()}
    return Config(**implied | own.given() | merged, implied=implied)
