"""One or more numbers for each image."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy import special

from gequiv_jax.tasks.base import Columns, Loss, Scores, Task, shown


class Regress(Task):
    """Numbers `[N, K]` in the user's own units, learnt by Huber's loss on standardised values.

    Scores are means over the K targets.
    """

    chief = "mae"
    wording = "Test mean absolute error", ".4g"

    def fit(self, targets: np.ndarray, settings: Mapping[str, Any]) -> dict[str, Any]:
        for name in np.array(self.classes)[np.ptp(targets, axis=0) == 0]:
            raise ValueError(
                f"Every training image has the same {name}: there is nothing to learn."
            )
        return {"mean": targets.mean(0, float).tolist(), "std": targets.std(0, float).tolist()}

    def defaults(self) -> dict[str, Any]:
        return {"augment": "none"}  # cropping or scaling could change a count or a size

    def model_fields(self) -> dict[str, Any]:
        units = {"output_shift": self.facts["mean"], "output_scale": self.facts["std"]}
        return super().model_fields() | units

    def loss(self, settings: Mapping[str, Any]) -> Loss:
        def loss(outputs: Array, targets: Array) -> tuple[Array, dict[str, Array]]:
            errors = outputs - targets
            losses = optax.huber_loss(errors / np.float32(self.facts["std"]))
            return losses.mean(), {"mae": jnp.abs(errors).mean()}

        return loss

    def each(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.abs(outputs - targets).mean(1, float)

    def _by_target(self, outputs: np.ndarray, targets: np.ndarray) -> list[dict[str, Any]]:
        from sklearn import metrics

        return [
            {
                "target": name,
                "mae": float(metrics.mean_absolute_error(y, guess)),
                "rmse": float(metrics.mean_squared_error(y, guess)) ** 0.5,
                "r2": float(metrics.r2_score(y, guess)) if np.ptp(y) else None,
                "baseline_mae": float(np.abs(y - np.median(y)).mean()),
            }
            for name, y, guess in zip(self.classes, targets.T, outputs.T, strict=True)
        ]

    def scores(self, outputs: np.ndarray, targets: np.ndarray) -> Scores:
        from gequiv_jax.tasks import statistics

        rows, names = self._by_target(outputs, targets), ("mae", "rmse", "r2", "baseline_mae")
        loss = special.huber(1, (outputs - targets) / self.facts["std"]).mean()
        return {"loss": float(loss)} | {n: statistics.mean([row[n] for row in rows]) for n in names}

    def remarks(self, outputs: np.ndarray, targets: np.ndarray) -> list[str]:
        return [
            f"{row['target']}: R² {shown(row['r2'])}, mean absolute error {row['mae']:.4g}. "
            f"Always guessing the median would give {row['baseline_mae']:.4g}."
            for row in self._by_target(outputs, targets)
        ]

    def details(
        self, outputs: np.ndarray, targets: np.ndarray
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        from gequiv_jax.diagnostics import plots

        figure = plots.against_truth(outputs, targets, self.classes)
        return {"by_target": self._by_target(outputs, targets)}, {"scatter.png": figure}

    def table(self, outputs: np.ndarray, probabilities: bool = False) -> Columns:
        if probabilities:
            raise ValueError("This run predicts numbers, which have no probabilities.")
        return dict(zip(map(str, self.classes), map(list, outputs.T), strict=True))

    def truth(self, targets: np.ndarray) -> Columns:
        return {f"true_{name}": column for name, column in self.table(targets).items()}
