"""Layer-sequential unit-variance initialisation (Mishkin and Matas)."""

from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from jax import Array

from gequiv_jax.nn.conv import ConvBase


def lsuv(
    model: nn.Module, variables: Mapping[str, Any], images: Array, **model_kwargs: object
) -> dict[str, Any]:
    """Scales each convolution and dense layer in turn, so that its output has variance 1.

    A layer's parameters are all divided by one number, so a hard stack stays hard.

    Args:
        model: Any Linen model. Our convolutions, `nn.Conv` and `nn.Dense` are scaled.
        variables: Its variables, as from `model.init`.
        images: A typical batch `[N, H, W, C]`.
        **model_kwargs: Passed on to the model, such as `train=True`.

    Returns:
        The variables with new "params".
    """

    apply: Callable[..., Any] = model.apply
    rngs = {"dropout": jax.random.key(0)}

    def rescale(variables: Mapping[str, Any], images: Array) -> Any:
        deviations: dict[Any, Array] = {}

        def measure(call: Callable[..., Any], args: Any, options: Any, context: Any) -> Any:
            y = call(*args, **options)
            linear = isinstance(context.module, ConvBase | nn.Conv | nn.Dense)
            if linear and context.method_name == "__call__":
                deviation = y.astype(jnp.float32).std()
                deviation = deviations.setdefault(
                    context.module.path, jnp.where(deviation > 0, deviation, 1)
                )
                return y / deviation.astype(y.dtype)
            return y

        with nn.intercept_methods(measure):
            apply(variables, images, mutable=True, rngs=rngs, **model_kwargs)
        return traverse_util.path_aware_map(
            lambda path, value: value / deviations.get(path[:-1], 1), variables["params"]
        )

    return {**variables, "params": jax.jit(rescale)(variables, images)}
