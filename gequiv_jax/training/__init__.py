"""Training, and the face of a whole job.

Names load on first use, so that reading a config needs no JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gequiv_jax.inference import (
        Predictor,
        audit_run,
        evaluate_run,
        export_run,
        load,
        predict_files,
    )
    from gequiv_jax.runs.config import Config
    from gequiv_jax.training.job import train_and_evaluate
    from gequiv_jax.training.loop import Interrupted
    from gequiv_jax.training.recipes import RECIPES, from_recipe
    from gequiv_jax.training.step import AXIS, Penalty, State, make_train_step

__all__ = [
    "AXIS", "RECIPES", "Config", "Interrupted", "Penalty", "Predictor", "State", "audit_run",
    "evaluate_run", "export_run", "from_recipe", "load", "make_train_step", "predict_files",
    "train_and_evaluate",
]  # fmt: skip
_HOMES = {
    "Config": "runs.config",
    "Interrupted": "training.loop",
    "train_and_evaluate": "training.job",
    **dict.fromkeys(("RECIPES", "from_recipe"), "training.recipes"),
    **dict.fromkeys(("AXIS", "Penalty", "State", "make_train_step"), "training.step"),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"gequiv_jax.{_HOMES.get(name, 'inference')}"), name)


def __dir__() -> list[str]:
    return __all__
