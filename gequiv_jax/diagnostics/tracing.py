"""What goes into and comes out of each layer of a Linen model."""

import collections
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.extend
import jax.numpy as jnp
from jax import Array

from gequiv_jax.nn.orbit import Orbit

OUTPUT = "output"
INPUT_SUFFIX = " (input)"


def trace(
    model: nn.Module, variables: Mapping[str, Any], images: Array, **model_kwargs: object
) -> collections.OrderedDict[str, Array]:
    """Runs a model, and keeps what each layer gives.

    Args:
        model: Any Linen model.
        variables: Its variables.
        images: Its input.
        **model_kwargs: Passed on to the model, such as `train=False`.

    Returns:
        Each layer's output by its path, such as "block/conv", in the order computed, and last the
        model's "output". A layer's second call is "LAYER#2". An array that was changed between
        two layers also appears, as "LAYER (input)". Layers inside a lifted transform such as
        `nn.scan`, or inside an `Orbit`, are seen as one.
    """
    found: collections.OrderedDict[str, Array] = collections.OrderedDict()
    level = jax.extend.core.get_opaque_trace_state()

    within: list[bool] = []

    def record(name: str, value: Any) -> None:
        if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jnp.inexact):
            calls = sum(key.split("#")[0] == name for key in found)
            found[f"{name}#{calls + 1}" if calls else name] = value

    def watch(call: Callable[..., Any], args: Any, options: Any, context: Any) -> Any:
        name = "/".join(context.module.path) if context.method_name == "__call__" else ""
        if not name and isinstance(context.module, Orbit) and context.method_name == "__call__":
            name = type(context.module).__name__
        if not name or any(within) or jax.extend.core.get_opaque_trace_state() != level:
            return call(*args, **options)
        if args and not any(args[0] is seen for seen in (images, *found.values())):
            record(name + INPUT_SUFFIX, args[0])
        within.append(isinstance(context.module, Orbit))
        result = call(*args, **options)
        within.pop()
        record(name, result)
        return result

    apply: Callable[..., Any] = model.apply
    with nn.intercept_methods(watch):
        result = apply(variables, images, **model_kwargs)
    for leaf in jax.tree.leaves(result):
        record(OUTPUT, leaf)
    return found


def layer_function(
    model: nn.Module, variables: Mapping[str, Any], layer: str, **model_kwargs: object
) -> Callable[[Array], Array]:
    """A model up to one of its layers, as a function.

    Args:
        model: Any Linen model.
        variables: Its variables.
        layer: A name from `trace`, of a layer with spatial axes.
        **model_kwargs: Passed on to the model, such as `train=False`.

    Returns:
        A function from images `[N, H, W, C]` to that layer's output `[N, h, w, channels]`, with
        any group axis among the channels.
    """

    def respond(images: Array) -> Array:
        found = trace(model, variables, images, **model_kwargs)
        if layer not in found:
            names = [name for name in found if not name.endswith(INPUT_SUFFIX)]
            raise ValueError(f"Expected a layer among {', '.join(names)}, got {layer!r}.")
        if found[layer].ndim < images.ndim:
            raise ValueError(f"Expected a layer with spatial axes, got shape {found[layer].shape}.")
        return jax.lax.collapse(found[layer], images.ndim - 1)

    return respond
