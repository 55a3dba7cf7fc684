"""Castro et al.'s measure of equivariance (their Eq. 38)."""

from collections.abc import Iterable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gequiv_jax import groups, shapes
from gequiv_jax.diagnostics.tracing import layer_function

# A channel is constant if it varies by less than this share of the map's largest value.
CONSTANT = 1e-4


@jax.jit
def _scores(maps: Array) -> tuple[Array, Array]:
    """The sum and count of scores, over images and pairs of turns, of `[4, N, positions, K]`."""
    centred = maps - maps.mean(2, keepdims=True)
    spread = jnp.sqrt(jnp.square(centred).mean(2))
    floor = CONSTANT * jnp.abs(maps).max((2, 3))[..., None]
    # A lower bar for the match, so that rounding cannot hide the twin of a barely live channel.
    live, candidate = spread > floor, spread > floor / 2
    unit = centred / jnp.where(candidate, spread, jnp.inf)[:, :, None]

    def against(other: tuple[Array, Array]) -> tuple[Array, Array]:
        correlation = (
            jnp.einsum("anpi,npj->anij", unit, other[0], precision="highest") / maps.shape[2]
        )
        best = jnp.where(other[1][:, None], correlation, -1).max(-1)
        counted = live & other[1].any(-1, keepdims=True)
        means = (best.clip(max=1) * counted).sum(-1) / counted.sum(-1).clip(min=1)
        return means.sum(), counted.any(-1).sum()

    totals, counts = jax.lax.map(against, (unit, candidate))
    return totals.sum(), counts.sum()


def equivariance_measure(
    model: nn.Module,
    variables: Mapping[str, Any],
    images: Array | np.ndarray | Iterable[Array],
    layer: str,
    *,
    batch_size: int = 32,
    **model_kwargs: object,
) -> float:
    """How well a layer's channels find their match after quarter turns (Castro et al., Eq. 38).

    For each image and each of the 16 pairs of turns, both maps are turned back, and each channel
    takes its best correlation with a channel of the other map. Constant channels are left out.

    Args:
        model: Any Linen model.
        variables: Its variables.
        images: `[N, H, W, C]`, or an iterable of such batches. Volumes turn about their depth axis.
        layer: A name from `trace`.
        batch_size: How many images of an array are taken at a time.
        **model_kwargs: Passed on to the model, such as `train=False`.

    Returns:
        The mean of those correlations: 1 for an equivariant layer, and 0 if all are constant.
    """

    @jax.jit
    def respond(variables: Mapping[str, Any], batch: Array) -> Array:
        return layer_function(model, variables, layer, **model_kwargs)(batch).astype(jnp.float32)

    batches: Iterable[Any] = images
    if isinstance(images, jax.Array | np.ndarray):
        batches = (
            images[start : start + batch_size] for start in range(0, len(images), batch_size)
        )
    total = count = 0.0
    for batch in batches:
        shapes.check(
            batch, (None,) * (5 if batch.ndim == 5 else 4), "a batch of images [N, H, W, C]"
        )
        turned = enumerate(groups.orbit(batch, "p4"))
        maps = jnp.stack(
            [groups.act_on_image(respond(variables, x), -k % 4, "p4") for k, x in turned]
        )
        scores, counted = _scores(maps.reshape(4, len(batch), -1, maps.shape[-1]))
        total, count = total + float(scores), count + float(counted)
    return total / max(count, 1)


def noise_like(images: Array | np.ndarray, seed: int = 0) -> np.ndarray:
    """White Gaussian noise, on which to measure equivariance apart from any data.

    Args:
        images: A batch `[N, H, W, C]`.
        seed: Of the noise.

    Returns:
        Float32 of that shape, with each channel's mean and standard deviation.
    """
    values = np.asarray(images, np.float32)
    noise = np.random.default_rng(seed).standard_normal(values.shape, np.float32)
    others = tuple(range(values.ndim - 1))
    return noise * values.std(others) + values.mean(others)
