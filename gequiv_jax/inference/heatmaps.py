"""Where in an image a prediction comes from."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from gequiv_jax import ops
from gequiv_jax.diagnostics import overlays
from gequiv_jax.inference.predictor import Predictor
from gequiv_jax.models.backbones.base import Tap


@functools.partial(jax.jit, static_argnums=0)
def _heat(model: Any, variables: Any, x: Array) -> Array:
    def run(gates: dict[str, Array], maps: dict[str, Array]) -> Array:
        def gate(call: Callable[..., Any], args: Any, options: Any, context: Any) -> Any:
            y, name = call(*args, **options), context.module.name
            if not isinstance(context.module, Tap):
                return y
            maps[name] = y
            return y * gates.get(name, 1)

        with nn.intercept_methods(gate):
            return model.apply(variables, x)

    maps: dict[str, Array] = {}
    jax.eval_shape(lambda: run({}, maps))
    name = [n for n, y in maps.items() if y.shape[1] * y.shape[2] > 1 or n == "stage0"][-1]
    ones = np.ones((*maps[name].shape[:3], 1, 1), np.float32)
    slopes = jax.grad(lambda gates: run(gates, {}).max(1).sum())({name: ones})[name]
    return ops.resize(slopes, x.shape[1:3])[..., 0, 0]


def heat_maps(predictor: Predictor, images: np.ndarray) -> np.ndarray:
    """How much each place adds to an image's greatest output. The maps turn with the images.

    It is the last feature map times the output's gradient there, summed over fields and
    orientations (Draelos and Carin's HiResCAM).

    Args:
        predictor: A run with outputs for whole images, from `load`.
        images: `[N, H, W, C]`, from `predictor.conform`.

    Returns:
        `[N, H, W]`, negative where a place speaks against the output.
    """
    with jax.default_matmul_precision("highest"):
        x = predictor.preprocessing.normalize(images)
        return np.asarray(_heat(predictor.model, predictor.variables, x))


def pictures(predictor: Predictor, images: np.ndarray) -> list[np.ndarray]:
    """Each of at most 8 conformed images beside its heat map. They share one compilation."""
    heat = heat_maps(predictor, images.take(range(8), axis=0, mode="wrap"))
    return list(map(overlays.heated, images, heat, strict=False))
