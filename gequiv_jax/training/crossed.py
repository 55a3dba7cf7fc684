"""What the runs of a cross-validation say together."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gequiv_jax.tasks import Task


def pooled(folds: Sequence[Mapping[str, Any]], task: Task) -> dict[str, Any]:
    """Entries for a summary: each test score's mean over the `folds`' summaries, and the folds'."""
    from gequiv_jax.tasks import statistics

    names = [name for name in folds[0] if name.startswith("test_")]
    means = {name: statistics.mean([fold[name] for fold in folds]) for name in names}
    chief = np.array([fold[f"test_{task.chief}"] for fold in folds])
    # Folds that happen to agree are no surer than their own intervals allow.
    widths = [np.ptp(fold["interval"]) for fold in folds if fold["interval"]]
    reach = float(np.linalg.norm(widths)) / (2 * len(folds))
    bounds = [*(statistics.interval(chief) or ()), chief.mean() - reach, chief.mean() + reach]
    return means | {
        "interval": [max(0.0, float(min(bounds))), float(max(bounds))],
        "remarks": [f"Fold {i}: {r}" for i, fold in enumerate(folds, 1) for r in fold["remarks"]],
        "cross_validation": {
            **means,
            "examples": sum(fold["examples"]["test"] for fold in folds),
            "folds": [{name: fold[name] for name in names} for fold in folds],
        },
    }
