"""Figures that the tasks' reports share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats
from sklearn import metrics


def mean(values: Sequence[float | None]) -> float | None:
    """The mean of those that are defined."""
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def interval(values: np.ndarray, groups: np.ndarray | None = None) -> list[float] | None:
    """A 95% interval on the mean: Wilson's for booleans, and else Student's.

    Examples of one group, such as a patient, are not independent, and widen it.
    """
    members = np.unique(np.arange(len(values)) if groups is None else groups, return_inverse=True)[
        1
    ]
    count, middle, bounds = members.max() + 1, values.mean(), []
    if values.dtype == bool:
        bounds += stats.binomtest(int(values.sum()), len(values)).proportion_ci(method="wilson")
    if count > 1 and (groups is not None or not bounds):
        variance = (np.bincount(members, values - middle) ** 2).sum() * count / (count - 1)
        reach = stats.t.ppf(0.975, count - 1) * variance**0.5 / len(values)
        bounds += max(0, middle - reach), middle + reach
    return [float(min(bounds)), float(max(bounds))] if bounds else None


def aucs(truth: np.ndarray, scores: np.ndarray) -> list[float | None]:
    """The area under the ROC curve of each column of `[N, K]`, if it has both outcomes."""
    return [
        float(metrics.roc_auc_score(y, s)) if 0 < y.sum() < len(y) else None
        for y, s in zip(truth.T, scores.T, strict=True)
    ]


def by_class(
    classes: Sequence[Any], truth: np.ndarray, guesses: np.ndarray, scores: np.ndarray
) -> list[dict[str, Any]]:
    """Each class's counts, recall, precision and AUC, from booleans and scores `[N, K]`."""
    sums = (x.sum(0).tolist() for x in (truth, guesses, truth & guesses))
    return [
        {
            "class": name,
            "examples": present,
            "predicted": guessed,
            "recall": hits / present if present else None,
            "precision": hits / guessed if guessed else None,
            "auc": auc,
        }
        for name, auc, present, guessed, hits in zip(
            classes, aucs(truth, scores), *sums, strict=True
        )
    ]


def never_predicted(rows: Sequence[dict[str, Any]]) -> list[str]:
    """A warning, if rows from `by_class` have classes that occur and are never given."""
    names = [str(row["class"]) for row in rows if row["examples"] and not row["predicted"]]
    listed = ", ".join(names[:10]) + ", ..." * (len(names) > 10)
    return [f"Warning: it never predicts {listed}."] if names else []


def calibration_error(confidence: np.ndarray, right: np.ndarray, bins: int = 10) -> float:
    """The mean gap between confidence and accuracy, over equal bins of confidence."""
    places = (confidence * bins).astype(int).clip(max=bins - 1)
    return float(np.abs(np.bincount(places, right - confidence)).sum() / len(right))
