"""The papers' training protocols, and reduced ones that fit two cores."""

from typing import Any

from experiments import grid
from gequiv_jax.training import RECIPES


def options(**fields: Any) -> dict[str, Any]:
    """The setting that passes fields to the model."""
    return {"model_options": fields}


def singh_mnist() -> dict[str, Any]:
    """All the digits and the full net. Reduced, one short cycle with no turns."""
    reduced = {"epochs": 10, "batch_size": 64, "learning_rate": 1e-2, "schedule": "cosine"}
    reduced |= {"augment": "none"}
    return RECIPES["singh_mnist"] | grid.choose({}, reduced)


def singh_cifar() -> dict[str, Any]:
    """Reduced: 3/16 of the width, and 5 epochs of Muon on all the images, with no dropout."""
    reduced = {"width": 3 / 16, "epochs": 5, "validation_fraction": 0.0, "dropout": 0.0}
    reduced |= {"optimizer": "muon", "learning_rate": 1e-2, "weight_decay": 0.05}
    reduced |= {"schedule": "cosine"}
    return RECIPES["singh_cifar"] | {"validation_fraction": 0.2} | grid.choose({}, reduced)


def castro(dataset: str = "cifar10") -> dict[str, Any]:
    """Reduced: an eighth of the width, 10,000 images of the first 40,000, and 8 epochs."""
    reduced = {"width": 0.125, "train_size": 10_000, "epochs": 8, "batch_size": 64, "dropout": 0.1}
    reduced |= {"validation_fraction": 0.2}
    own = {"dataset": dataset, "augment": "none" if dataset == "svhn" else "crop,flip"}
    return RECIPES["castro_cifar"] | own | grid.choose({}, reduced)
