"""The papers' training protocols, and reduced ones that take minutes on a GPU."""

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
    """Reduced: half the width, and one cycle of 40 epochs."""
    reduced = {"width": 0.5, "epochs": 40, "schedule": "cosine"}
    return RECIPES["singh_cifar"] | {"validation_fraction": 0.2} | grid.choose({}, reduced)


def castro(dataset: str = "cifar10") -> dict[str, Any]:
    """Reduced: a quarter of the width, and 40 epochs."""
    own = {"dataset": dataset, "augment": "none" if dataset == "svhn" else "crop,flip"}
    return RECIPES["castro_cifar"] | own | grid.choose({}, {"width": 0.25, "epochs": 40})
