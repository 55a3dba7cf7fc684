"""The plain backend: JAX's own operations. It is the reference, and accelerators run on it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gequiv_jax.backends.convolution import Convolution


def convolve(x: Array, kernel: Array, conv: Convolution) -> Array:
    """XLA's own convolution."""
    space = "DHW"[-len(conv.axes) :]
    return lax.conv_general_dilated(
        x,
        conv.expand(kernel),
        window_strides=[axis.stride for axis in conv.axes],
        padding=[(axis.before, axis.after) for axis in conv.axes],
        lhs_dilation=[axis.spread for axis in conv.axes],
        rhs_dilation=[axis.dilation for axis in conv.axes],
        dimension_numbers=(f"N{space}C", f"{space}IO", f"N{space}C"),
        feature_group_count=conv.groups,
        precision=conv.precision,
    )


def apart(function: Callable[[], Any]) -> Any:
    """The function's result."""
    return function()


def batch_statistics(x: Array, axis_name: str | None) -> tuple[Array, Array]:
    """The mean and variance along all but the last axis, in two passes."""

    def average(values: Array) -> Array:
        mean = values.mean(tuple(range(values.ndim - 1)))
        return mean if axis_name is None else lax.pmean(mean, axis_name)

    mean = average(x)
    return mean, average(jnp.square(x - mean))


def scale_and_shift(x: Array, scale: Array, shift: Array) -> Array:
    """`x * scale + shift`."""
    return x * scale + shift


def iterate(step: Callable[[Any], tuple[Any, Any]], state: Any, count: int) -> Any:
    """The steps written out, with no loop."""
    outputs = []
    for _ in range(count):
        state, output = step(state)
        outputs.append(output)
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *outputs)


def chunk_size(batch: int, map_values: int, kernel_values: int) -> int:
    """The whole batch."""
    return batch


def in_chunks(function: Callable[[Array], Any], images: Array, size: int) -> Any:
    """All the images at once."""
    return function(images)


def stage(
    function: Callable[[Any, Array], Any], weights: Any, images: Any
) -> tuple[Callable[[Any], Any], Callable[[Any, Array], Any]]:
    """Nothing, and then the whole function."""
    return lambda weights: weights, function


def without_dead_code(function: Callable[..., Any], *args: Any) -> Any:
    """The function as it is: outside a loop, `jax.jit` drops dead code itself."""
    return function(*args)
