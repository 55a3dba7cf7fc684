"""How invariant and equivariant a trained model is, for its summary."""

import functools
from typing import Any

import jax

from gequiv_jax import diagnostics, groups, models
from gequiv_jax.data import Preprocessing, Split
from gequiv_jax.diagnostics.tracing import INPUT_SUFFIX
from gequiv_jax.inference.batches import Batcher, Weights

MEASURED_IMAGES, MEASURED_VOLUMES = 64, 8


def _measured_layer(model: models.Network, variables: Any, x: jax.Array) -> str | None:
    """The last map with more than one position, up to the end of the stages under any prior."""
    partly = model.strategy is not None or isinstance(model, models.VGG19)
    last = f"stage{(model.blocks if partly else model.num_stages) - 1}"
    chosen: dict[int, str] = {}

    def choose(variables: Any, x: jax.Array) -> None:
        for name, y in diagnostics.trace(model, variables, x).items():
            if y.ndim == x.ndim + 1 and max(y.shape[1:-2]) > 1 and INPUT_SUFFIX not in name:
                chosen.setdefault(id(y), name)  # a map that two layers give keeps its first name
            if name == last:
                break

    jax.eval_shape(choose, variables, x)
    return next(reversed(chosen.values()), None)


def symmetry_scores(
    model: models.Network,
    variables: Any,
    preprocessing: Preprocessing,
    batcher: Batcher,
    split: Split,
) -> dict[str, Any]:
    """The change of the predicted logits under quarter turns, and Eq. 38 on images and on noise."""
    predict: Any = functools.partial(batcher, Weights(variables))
    if split.masks:  # its images may have any size, so a tile of one stands for them
        side = min(preprocessing.shape[-3:-1])
        images: Any = split.image(0)[None, *[slice(side)] * preprocessing.dims]
    else:
        images = split.sample(
            MEASURED_IMAGES if preprocessing.dims == 2 else MEASURED_VOLUMES
        ).take()[0]
    outputs: Any = "image" if split.masks else "invariant"
    cubic = groups.get(model.group).mixed_axes == 3
    turns = "p4" if preprocessing.dims == 2 else "o" if cubic else "p4z"
    error = diagnostics.equivariance_error(predict, images[::4], turns, outputs=outputs)
    x = preprocessing.normalize(images)
    # An orbit's maps match by construction, and measuring them would cost a tenth of its run.
    on_orbit = isinstance(model, models.backbones.Pretrained)
    layer = None if on_orbit else _measured_layer(model, variables, x)
    found: dict[str, Any] = {"invariance_error": error, "measured_layer": layer}
    for suffix, some in ("", x), ("_noise", diagnostics.noise_like(x)):
        found[f"equivariance_measure{suffix}"] = (
            diagnostics.equivariance_measure(model, variables, some, layer, batch_size=16)
            if layer
            else None
        )
    return found
