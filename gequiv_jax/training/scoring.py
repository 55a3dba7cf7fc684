"""The figures that summarise a trained model."""

from typing import Any

import jax
import numpy as np
from scipy import special

from gequiv_jax import diagnostics, models
from gequiv_jax.data import Split
from gequiv_jax.training.predictor import Predictor

MEASURED_IMAGES = 64


def scores(logits: np.ndarray, labels: np.ndarray, prefix: str = "") -> dict[str, float]:
    """Cross-entropy, and top-1 and top-5 error, as fractions."""
    if not np.isfinite(logits).all():
        raise FloatingPointError(
            "The model's logits turned NaN or infinite. Try a lower learning_rate."
        )
    hits = np.argsort(-logits, axis=1, kind="stable")[:, :5] == labels[:, None]
    loss = -special.log_softmax(logits, axis=1)[np.arange(len(labels)), labels].mean()
    found = {"loss": loss, "error": 1 - hits[:, 0].mean(), "top5_error": 1 - hits.any(1).mean()}
    return {prefix + name: float(value) for name, value in found.items()}


def _measured_layer(predictor: Predictor, x: jax.Array) -> str | None:
    """The last map with more than one position, up to the end of any regularised blocks."""
    model, chosen = predictor.model, None
    last = model.regularized_output if isinstance(model, models.VGG19) else "classes"
    layers = jax.eval_shape(lambda v, x: diagnostics.trace(model, v, x), predictor.variables, x)
    for name, y in layers.items():
        if y.ndim == 5 and y.shape[1] * y.shape[2] > 1:
            chosen = name
        if name == last:
            break
    return chosen


def symmetry_scores(predictor: Predictor, split: Split) -> dict[str, Any]:
    """The change of the logits under quarter turns, and Eq. 38 on images and on noise."""
    x = predictor.preprocessing.normalize(split.sample(MEASURED_IMAGES).take()[0])
    error = diagnostics.equivariance_error(predictor.logits, x[::4], "p4", outputs="invariant")
    layer = _measured_layer(predictor, x)
    found: dict[str, Any] = {"invariance_error": error, "measured_layer": layer}
    for name, images in (
        ("equivariance_measure", x),
        ("equivariance_measure_noise", diagnostics.noise_like(x)),
    ):
        arguments = predictor.model, predictor.variables, images
        found[name] = (
            diagnostics.equivariance_measure(*arguments, layer, batch_size=16) if layer else 0.0
        )
    return found
