"""What a model responds to: its first filters, and the inputs that most excite its channels."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from gequiv_jax import shapes
from gequiv_jax.diagnostics.tracing import layer_function
from gequiv_jax.groups import GroupLike
from gequiv_jax.nn.conv import ConvBase


def first_filters(
    model: nn.Module, variables: Mapping[str, Any], image_shape: tuple[int, int, int], **kwargs: Any
) -> tuple[Array, GroupLike]:
    """The ordinary kernel `[k, k, Ci, G * C]` of the first of our convolutions, and its group."""
    layers = []

    def watch(call: Callable[..., Any], args: Any, options: Any, context: Any) -> Any:
        if isinstance(context.module, ConvBase) and context.method_name == "__call__":
            layers.append((context.module, context.module.variables["params"], args[0].shape[-1]))
        return call(*args, **options)

    with nn.intercept_methods(watch):
        jax.eval_shape(lambda x: model.apply(variables, x, **kwargs), jnp.zeros((1, *image_shape)))
    if not layers:
        raise ValueError("Expected a model with a convolution from gequiv_jax.nn, found none.")
    # However it is stored, a kernel is the layer's response to one impulse at each tap.
    layer, params, channels = layers[0]
    size = shapes.pair(layer.kernel_size, "kernel_size")
    probe = layer.clone(parent=None, strides=1, padding="VALID", kernel_dilation=1, use_bias=False)
    impulses = jnp.eye(size[0] * size[1] * channels).reshape(-1, *size, channels)
    return jax.jit(probe.apply)({"params": params}, impulses).reshape(
        *size, channels, -1
    ), layer.group


def exciting_inputs(
    model: nn.Module,
    variables: Mapping[str, Any],
    layer: str,
    channels: Sequence[int],
    image_shape: tuple[int, int, int],
    *,
    steps: int = 60,
    seed: int = 0,
    **kwargs: Any,
) -> Array:
    """For each channel, the input of unit variance that raises its mean response the most.

    It is found by gradient ascent from noise. Channels count through `[G, C]`, flattened.
    Choose a layer before its ReLU, which may pass no gradient.
    """
    respond = layer_function(model, variables, layer, **kwargs)
    start = jax.random.normal(jax.random.key(seed), (len(channels), *image_shape))
    available = jax.eval_shape(respond, start).shape[-1]
    if not all(0 <= channel < available for channel in channels):
        raise ValueError(f"Expected channels below {available}, got {list(channels)}.")

    def unit(x: Array) -> Array:
        return x / jnp.sqrt(jnp.square(x).mean((1, 2, 3), keepdims=True) + 1e-20)

    def response(x: Array) -> Array:
        return respond(x).mean((1, 2))[jnp.arange(len(x)), jnp.asarray(channels)].sum()

    return jax.lax.fori_loop(
        0, steps, lambda _, x: unit(x + 0.2 * unit(jax.grad(response)(x))), start
    )
