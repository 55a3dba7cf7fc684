"""Classification: one class for each image."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy import special

from gequiv_jax.tasks.base import Loss, Task


def cross_entropy(
    logits: Array, labels: Array, smoothing: float = 0.0
) -> tuple[Array, dict[str, Array]]:
    """The mean of `-sum(t * log_softmax(logits))`, with `t = (1 - s) * one_hot(label) + s / K`.

    Args:
        logits: `[..., K]`, for each image or each pixel.
        labels: `[...]`, whole numbers from 0 to K - 1. Any other makes the loss NaN.
        smoothing: `s`, the share of each label that is spread over the classes.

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
    losses = optax.softmax_cross_entropy(logits, optax.smooth_labels(hot * 1.0, smoothing))
    loss = losses.mean() + jax.lax.select(hot.any(-1).all(), 0.0, jnp.nan)
    return loss, {"error": (logits.argmax(-1) != labels).mean()}


class Classify(Task):
    """One class for each image: logits `[N, K]`, learnt by `cross_entropy` and scored by error."""

    output_rank = 2
    columns = "label", "probability"

    def loss(self, settings: Mapping[str, Any]) -> Loss:
        return functools.partial(cross_entropy, smoothing=settings["label_smoothing"])

    def scores(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        hits = np.argsort(-outputs, axis=1, kind="stable")[:, :5] == targets[:, None]
        loss = -special.log_softmax(outputs, axis=1)[np.arange(len(targets)), targets].mean()
        found = {"loss": loss, "error": 1 - hits[:, 0].mean(), "top5_error": 1 - hits.any(1).mean()}
        return {name: float(value) for name, value in found.items()}

    def details(
        self, outputs: np.ndarray, targets: np.ndarray, classes: Sequence[Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        from gequiv_jax.diagnostics import plots

        matrix = np.zeros((len(classes),) * 2, int)
        np.add.at(matrix, (targets, outputs.argmax(1)), 1)
        entries = {"classes": list(classes), "confusion_matrix": matrix.tolist()}
        return entries, {"confusion.png": plots.confusion(matrix, classes)}

    def headlines(self, scores: Mapping[str, float], examples: int) -> list[str]:
        return [
            f"Test error: {scores['test_error']:.2%} on {examples:,} images",
            f"Top-5 error: {scores['test_top5_error']:.2%}",
        ]

    def rows(self, outputs: np.ndarray, classes: Sequence[Any]) -> Iterator[Sequence[Any]]:
        for row in special.softmax(outputs, axis=1):
            yield classes[row.argmax()], f"{row.max():.6f}"
