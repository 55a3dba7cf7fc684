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
    model: nn.Module, variables: Mapping[str, Any], images: Array, **kwargs: Any
) -> dict[str, Any]:
    """Scales each convolution and dense layer so that its output on `images` has variance 1.

    A layer is scaled by one number, so a hard stack stays hard. `kwargs` go to the model.
    """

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
            model.apply(
                variables, images, mutable=True, rngs={"dropout": jax.random.key(0)}, **kwargs
            )
        return traverse_util.path_aware_map(
            lambda path, value: value / deviations.get(path[:-1], 1), variables["params"]
        )

    return {**variables, "params": jax.jit(rescale)(variables, images)}
