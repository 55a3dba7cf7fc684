"""Any number of labels for each image."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy import special

from gequiv_jax.tasks.base import Columns, Loss, Scores, Task, shown

# With the setting `balance`, a rarer label counts as if this share of the images had it.
LEAST_SHARE = 0.2


class Multilabel(Task):
    """A yes or no for each label: logits `[N, K]`, learnt by binary cross-entropy.

    A positive logit is a yes, and the error is the share of all answers that are wrong.
    """

    def fit(self, targets: np.ndarray, settings: Mapping[str, Any]) -> dict[str, Any]:
        shares = (targets.sum(0, float) + 0.5) / (len(targets) + 1)
        offsets = (special.logit(shares) - special.logit(LEAST_SHARE)).clip(max=0)
        return {"offsets": offsets.tolist()} if settings["balance"] else {}

    def defaults(self) -> dict[str, Any]:
        return {"label_smoothing": 0.0}

    def loss(self, settings: Mapping[str, Any]) -> Loss:
        offsets, smoothing = np.float32(self.facts.get("offsets", 0)), settings["label_smoothing"]

        def loss(logits: Array, ticks: Array) -> tuple[Array, dict[str, Array]]:
            smooth = (1 - smoothing) * ticks + smoothing / 2
            losses = optax.sigmoid_binary_cross_entropy(
                logits.astype(jnp.float32) + offsets, smooth
            )
            return losses.mean(), {"error": ((logits > 0) != (ticks > 0)).mean()}

        return loss

    def each(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return ((outputs > 0) != (targets > 0)).mean(1)

    def badness(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (outputs * (1 - 2 * targets)).clip(min=0).sum(1)

    def _by_class(self, outputs: np.ndarray, targets: np.ndarray) -> list[dict[str, Any]]:
        from gequiv_jax.tasks import statistics

        return statistics.by_class(self.classes, targets > 0, outputs > 0, outputs)

    def scores(self, outputs: np.ndarray, targets: np.ndarray) -> Scores:
        from gequiv_jax.tasks import statistics

        right, shares = (outputs > 0) == (targets > 0), targets.mean(0)
        sides = [
            float(np.mean([hits[truth == side].mean() for side in np.unique(truth)]))
            for hits, truth in zip(right.T, targets.T, strict=True)
        ]
        confidence = special.expit(np.abs(outputs)).ravel()
        return {
            "loss": float(np.logaddexp(0, outputs * (1 - 2 * targets)).mean()),
            "error": 1 - float(right.mean()),
            "balanced_error": 1 - float(np.mean(sides)),
            "auc": statistics.mean(statistics.aucs(targets, outputs)),
            "calibration_error": statistics.calibration_error(confidence, right.ravel()),
            "baseline_error": float(np.minimum(shares, 1 - shares).mean()),
        }

    def remarks(self, outputs: np.ndarray, targets: np.ndarray) -> list[str]:
        from gequiv_jax.tasks import statistics

        found = self.scores(outputs, targets)
        return [
            f"Balanced error: {found['balanced_error']:.2%}; AUC: {shown(found['auc'])}",
            f"Always giving each label's commoner answer would get {found['baseline_error']:.2%} "
            "of the answers wrong.",
            *statistics.never_predicted(self._by_class(outputs, targets)),
        ]

    def details(
        self, outputs: np.ndarray, targets: np.ndarray
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"by_class": self._by_class(outputs, targets)}, {}

    def _listed(self, values: np.ndarray) -> list[str]:
        return [
            ";".join(str(self.classes[i]) for i in np.flatnonzero(row > 0).tolist())
            for row in values
        ]

    def table(self, outputs: np.ndarray, probabilities: bool = False) -> Columns:
        every = zip(self.classes, special.expit(outputs.astype(float)).round(6).T, strict=True)
        return {"labels": self._listed(outputs)} | {
            f"probability_{n}": p.tolist() for n, p in every
        }

    def truth(self, targets: np.ndarray) -> Columns:
        return {"truth": self._listed(targets)}
