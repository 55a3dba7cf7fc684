"""What a model responds to: its first filters, and the inputs that most excite its channels."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from gequiv_jax.diagnostics.tracing import layer_function
from gequiv_jax.groups import GroupLike
from gequiv_jax.nn.conv import ConvBase


def first_filters(
    model: nn.Module,
    variables: Mapping[str, Any],
    image_shape: tuple[int, ...],
    **model_kwargs: object,
) -> tuple[Array, GroupLike]:
    """The filters of a model's first convolution from `gequiv_jax.nn`, however they are stored.

    Args:
        model: Any Linen model.
        variables: Its variables.
        image_shape: `(H, W, Ci)` of an input that the model takes.
        **model_kwargs: Passed on to the model, such as `train=False`.

    Returns:
        The ordinary kernel `[k, k, Ci, G * C]` and its group, as `plots.filter_orbits` takes them.
    """
    layers = []

    def watch(call: Callable[..., Any], args: Any, options: Any, context: Any) -> Any:
        if isinstance(context.module, ConvBase) and context.method_name == "__call__":
            layers.append((context.module, context.module.variables["params"], args[0].shape[-1]))
        return call(*args, **options)

    apply: Callable[..., Any] = model.apply
    with nn.intercept_methods(watch):
        jax.eval_shape(lambda x: apply(variables, x, **model_kwargs), jnp.zeros((1, *image_shape)))
    if not layers:
        raise ValueError("Expected a model with a convolution from gequiv_jax.nn, found none.")
    # However it is stored, a kernel is the layer's response to one impulse at each tap.
    layer, params, channels = layers[0]
    size = layer.window
    probe = layer.clone(parent=None, strides=1, padding="VALID", kernel_dilation=1, use_bias=False)
    impulses = jnp.eye(math.prod(size) * channels).reshape(-1, *size, channels)
    return jax.jit(probe.apply)({"params": params}, impulses).reshape(
        *size, channels, -1
    ), layer.group


def exciting_inputs(
    model: nn.Module,
    variables: Mapping[str, Any],
    layer: str,
    channels: Sequence[int],
    image_shape: tuple[int, ...],
    *,
    steps: int = 60,
    seed: int = 0,
    **model_kwargs: object,
) -> Array:
    """For each of some channels, the input that most raises its mean response.

    It is found by gradient ascent from noise, at a mean square of 1.

    Args:
        model: Any Linen model.
        variables: Its variables.
        layer: A name from `trace`. Choose one before its ReLU, which may pass no gradient.
        channels: Their numbers, which count through `[G, C]`, flattened.
        image_shape: `(H, W, Ci)`.
        steps: Of the ascent.
        seed: Of the noise.
        **model_kwargs: Passed on to the model, such as `train=False`.

    Returns:
        `[len(channels), H, W, Ci]`.
    """
    respond = layer_function(model, variables, layer, **model_kwargs)
    start = jax.random.normal(jax.random.key(seed), (len(channels), *image_shape))
    available = jax.eval_shape(respond, start).shape[-1]
    if not all(0 <= channel < available for channel in channels):
        raise ValueError(f"Expected channels below {available}, got {list(channels)}.")

    def unit(x: Array) -> Array:
        return x / jnp.sqrt(jnp.square(x).mean(range(1, x.ndim), keepdims=True) + 1e-20)

    def response(x: Array) -> Array:
        return (
            respond(x).mean(range(1, x.ndim - 1))[jnp.arange(len(x)), jnp.asarray(channels)].sum()
        )

    return jax.lax.fori_loop(
        0, steps, lambda _, x: unit(x + 0.2 * unit(jax.grad(response)(x))), start
    )
