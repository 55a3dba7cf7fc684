"""Classification: one class for each image."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy import special

from gequiv_jax.tasks.base import Columns, Loss, Scores, Task, shown


def cross_entropy(
    logits: Array, labels: Array, smoothing: float = 0.0, shares: Sequence[float] | None = None
) -> tuple[Array, dict[str, Array]]:
    """The mean of `-sum(t * log_softmax(logits))`, with `t = (1 - s) * one_hot(label) + s / K`.

    Args:
        logits: `[..., K]`, for each image or each pixel.
        labels: `[...]`, whole numbers from 0 to K - 1. Any other makes the loss NaN.
        smoothing: `s`, the share of each label that is spread over the classes.
        shares: `[K]`, adding up to 1. Their logarithms are added to the logits, and they take the
            place of `1 / K`. The logits then learn each class's odds divided by its share (Menon
            et al.'s logit adjustment).

    Returns:
        The loss, and `{"error": the share of wrong labels}`.

    >>> import numpy as np, gequiv_jax as gx
    >>> round(float(gx.tasks.cross_entropy(np.zeros((3, 2)), np.array([0, 1, 1]))[0]), 4)
    0.6931
    """
    if labels.shape != logits.shape[:-1]:
        raise ValueError(
            f"Expected labels of shape {logits.shape[:-1]} for logits of shape {logits.shape}, "
            f"got {labels.shape}."
        )
    logits = logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
    hot = labels[..., None] == jnp.arange(logits.shape[-1])
    spread = np.ones(1) / hot.shape[-1] if shares is None else np.asarray(shares)
    spread = spread.astype(logits.dtype)
    adjusted = logits + np.log(spread / spread.max())
    losses = optax.softmax_cross_entropy(adjusted, (1 - smoothing) * hot + smoothing * spread)
    loss = losses.mean() + jax.lax.select(hot.any(-1).all(), 0.0, jnp.nan)
    return loss, {"error": (logits.argmax(-1) != labels).mean()}


class Classify(Task):
    """One class for each image: logits `[N, K]`, learnt by `cross_entropy` and scored by error.

    With the setting `balance`, a rare class counts as the geometric mean of its own examples and
    half the commonest's. Going all the way costs much plain error for little balanced error.
    """

    def _counts(self, targets: np.ndarray) -> np.ndarray:
        """The examples of each class, and 1 for a class with none."""
        return np.bincount(targets, minlength=len(self.classes)).clip(min=1)

    def fit(self, targets: np.ndarray, settings: Mapping[str, Any]) -> dict[str, Any]:
        counts = self._counts(targets)
        shares = np.sqrt(np.minimum(1, 2 * counts / counts.max()))
        uneven = settings["balance"] and shares.min() < 1
        return {"shares": (shares / shares.sum()).tolist()} if uneven else {}

    def best_constant(self, targets: np.ndarray) -> np.ndarray:
        logits: np.ndarray = np.log(self._counts(targets) / self.facts.get("shares", 1))
        return logits - logits.mean()

    def loss(self, settings: Mapping[str, Any]) -> Loss:
        smoothing, shares = settings["label_smoothing"], self.facts.get("shares")
        return functools.partial(cross_entropy, smoothing=smoothing, shares=shares)

    def each(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return outputs.argmax(1) != targets

    def badness(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return outputs.max(1) - outputs[np.arange(len(targets)), targets]

    def _by_class(self, outputs: np.ndarray, targets: np.ndarray) -> list[dict[str, Any]]:
        from gequiv_jax.tasks import statistics

        numbers = np.arange(outputs.shape[1])
        truth, guesses = targets[:, None] == numbers, outputs.argmax(1)[:, None] == numbers
        logs = special.log_softmax(outputs.astype(float), axis=1)
        return statistics.by_class(self.classes or numbers.tolist(), truth, guesses, logs)

    def scores(self, outputs: np.ndarray, targets: np.ndarray) -> Scores:
        from gequiv_jax.tasks import statistics

        hits = np.argsort(-outputs, axis=1, kind="stable")[:, :5] == targets[:, None]
        logs, rows = special.log_softmax(outputs, axis=1), self._by_class(outputs, targets)
        return {
            "loss": -float(logs[np.arange(len(targets)), targets].mean()),
            "error": 1 - float(hits[:, 0].mean()),
            "top5_error": 1 - float(hits.any(1).mean()) if outputs.shape[1] > 5 else None,
            "balanced_error": 1 - (statistics.mean([row["recall"] for row in rows]) or 0),
            "auc": statistics.mean([row["auc"] for row in rows]),
            "calibration_error": statistics.calibration_error(np.exp(logs.max(1)), hits[:, 0]),
            "baseline_error": 1 - float(np.bincount(targets).max() / len(targets)),
        }

    def remarks(self, outputs: np.ndarray, targets: np.ndarray) -> list[str]:
        from gequiv_jax.tasks import statistics

        found, commonest = self.scores(outputs, targets), int(np.bincount(targets).argmax())
        return [
            f"Balanced error: {found['balanced_error']:.2%}; AUC: {shown(found['auc'])}; "
            f"calibration error: {found['calibration_error']:.2%}",
            *[f"Top-5 error: {shown(found['top5_error'], '.2%')}"] * (outputs.shape[1] > 5),
            f"Always guessing {self.classes[commonest]} would get "
            f"{found['baseline_error']:.2%} wrong.",
            *statistics.never_predicted(self._by_class(outputs, targets)),
        ]

    def details(
        self, outputs: np.ndarray, targets: np.ndarray
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        from gequiv_jax.diagnostics import plots

        matrix = np.zeros((len(self.classes),) * 2, int)
        np.add.at(matrix, (targets, outputs.argmax(1)), 1)
        entries = {
            "by_class": self._by_class(outputs, targets),
            "confusion_matrix": matrix.tolist(),
        }
        return entries, {"confusion.png": plots.confusion(matrix, self.classes)}

    def table(self, outputs: np.ndarray, probabilities: bool = False) -> Columns:
        chances = special.softmax(outputs.astype(float), axis=1).round(6)
        found = {
            "label": [self.classes[i] for i in outputs.argmax(1)],
            "probability": chances.max(1).tolist(),
        }
        every = zip(self.classes, chances.T.tolist(), strict=True) if probabilities else ()
        return found | {f"probability_{name}": column for name, column in every}

    def truth(self, targets: np.ndarray) -> Columns:
        return {"truth": [self.classes[i] for i in targets]}
