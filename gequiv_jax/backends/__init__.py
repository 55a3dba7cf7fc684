"""How the heavy steps are computed: by `xla`, the plain reference, or by `cpu`, the tuned backend.

Both offer the functions below. `cpu` holds every use of JAX's internals, and is imported only
when it is first used. `accelerator` is the reference, but for one kind of convolution.
"""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
from jax import Array

from gequiv_jax.backends import accelerator, xla
from gequiv_jax.backends.convolution import Axis, Convolution
from gequiv_jax.backends.placement import cores, is_local
from gequiv_jax.backends.switch import VARIABLE, backend, is_auto, is_tuned

__all__ = [
    "Axis", "Convolution", "apart", "backend", "batch_statistics", "chunk_size", "convolve",
    "cores", "in_chunks", "is_local", "is_tuned", "iterate", "scale_and_shift", "stage",
    "without_dead_code",
]  # fmt: skip


def _current() -> ModuleType:
    if not is_tuned():
        return xla
    try:
        return importlib.import_module("gequiv_jax.backends.cpu")
    except (ImportError, AttributeError, TypeError) as error:
        raise ImportError(
            f"The tuned CPU backend does not load with jax {jax.__version__} ({error}). Set "
            f'{VARIABLE}=xla, or use `with gx.backend("xla"):`, to run without it.'
        ) from error


def convolve(x: Array, kernel: Array, conv: Convolution) -> Array:
    """Applies `conv` to `[N, H, W, Ci]`, with a kernel of the same float type."""
    chosen = accelerator if is_auto() and not is_tuned() else _current()
    return chosen.convolve(x, kernel, conv)


def apart[Result](function: Callable[[], Result]) -> Result:
    """`function()`, which the tuned backend keeps from being fused with the steps around it."""
    return _current().apart(function)


def batch_statistics(x: Array, axis_name: str | None) -> tuple[Array, Array]:
    """The mean and variance `[C]` of floats `[..., C]`, also over a mapped axis if one is named."""
    return _current().batch_statistics(x, axis_name)


def scale_and_shift(x: Array, scale: Array, shift: Array) -> Array:
    """`x * scale + shift`, for `[..., C]`, `[C]` and `[C]` of one float type."""
    return _current().scale_and_shift(x, scale, shift)


def iterate(step: Callable[[Any], tuple[Any, Any]], state: Any, count: int) -> Any:
    """Repeats `state, output = step(state)`, and stacks the `count` outputs on a first axis."""
    return _current().iterate(step, state, count)


def chunk_size(batch: int, map_values: int, kernel_values: int) -> int:
    """How many images inference should take at a time, for `in_chunks`.

    Args:
        batch: The number of images.
        map_values: The number of values in one image's largest feature map.
        kernel_values: The number of values in all the model's kernel stacks.

    Returns:
        The size of the fewest equal chunks whose temporaries stay small, or `batch` if the
        backend is not tuned.
    """
    return _current().chunk_size(batch, map_values, kernel_values)


def in_chunks[Result](function: Callable[[Array], Result], images: Array, size: int) -> Result:
    """`function(images)`, which the tuned backend computes `size` images at a time.

    Args:
        function: Takes each image on its own, and returns arrays whose first axis is the batch.
        images: `[N, ...]`. `N` may be symbolic, and need not be a multiple of `size`.
        size: The number of images in a chunk.
    """
    return _current().in_chunks(function, images, size)


def stage[Result](
    function: Callable[[Any, Array], Result], weights: Any, images: Any
) -> tuple[Callable[[Any], Any], Callable[[Any, Array], Result]]:
    """`prepare` and `apply`, such that `apply(prepare(weights), x)` is `function(weights, x)`.

    The tuned backend moves into `prepare` all that does not depend on the images. Both take
    arguments of the shapes and types that are given here.
    """
    return _current().stage(function, weights, images)


def without_dead_code[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """The same function of arrays, less the steps and constants that its result does not need.

    `jax.jit` drops those itself, but not inside the loop of `in_chunks`, so an export would store
    them. If the backend is not tuned there is no such loop, and the function is called as it is.
    """

    def pruned(*args: Any) -> Result:
        return _current().without_dead_code(function, *args)

    return pruned
