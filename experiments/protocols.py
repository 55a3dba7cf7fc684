"""The papers' training protocols, and reduced ones that fit two cores."""

from typing import Any

import numpy as np

from experiments import grid, report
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
    """Reduced: a quarter of the width, and 9 epochs of Muon with no dropout.

    A tenth of the images then validate in every run, so the search's runs serve Table I too.
    """
    reduced = {"width": 0.25, "epochs": 9, "validation_fraction": 0.1, "dropout": 0.0}
    reduced |= {"optimizer": "muon", "learning_rate": 5e-3}
    own = {"dataset": dataset, "augment": "none" if dataset == "svhn" else "crop,flip"}
    return RECIPES["castro_cifar"] | own | grid.choose({}, reduced)


def prior(strategy: str) -> dict[str, Any]:
    """A strategy, at the lambda with the least validation error in the published search, if any."""
    errors: dict[float, list[float]] = {}
    for record in report.published(grid.name("castro_figure4")):
        own = record["settings"]
        if own["strategy"] == strategy and "penalty_weight" in own:
            errors.setdefault(own["penalty_weight"], []).append(record.get("error", 1))
    best = {"penalty_weight": min(errors, key=lambda w: np.mean(errors[w]))} if errors else {}
    return {"strategy": strategy} | best
