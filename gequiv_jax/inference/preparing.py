"""A model made ready for inference: its kernels prepared once, and its batches cut into chunks."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from jax import Array

from gequiv_jax import backends

Apply = Callable[[Any, Array], Any]


def _chunk_size(model: nn.Module, variables: Any, images: Any) -> int:
    count = images.shape[0]
    known = isinstance(count, int) and images.ndim >= 4 and backends.is_local(images)
    if not (known and count > 1 and backends.is_tuned()):
        return count
    one = jax.ShapeDtypeStruct((1, *images.shape[1:]), images.dtype)
    maps = jax.eval_shape(
        functools.partial(model.apply, capture_intermediates=True), variables, one
    )
    weights = sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
    largest = max(leaf.size for leaf in jax.tree.leaves(maps[1]))
    return backends.chunk_size(count, largest, weights * getattr(model, "orientations", 1))


def _in_chunks(apply: Apply, size: int, weights: Any, images: Array) -> Any:
    whole = functools.partial(apply, weights)
    return whole(images) if size == images.shape[0] else backends.in_chunks(whole, images, size)


def chunked(model: nn.Module) -> Apply:
    """`model.apply` for inference, which on a CPU takes a large batch a few images at a time.

    The outputs are the same. The temporaries stay in cache, which makes small nets up to twice
    as fast under `jax.jit`. For weights that stay the same, `prepare` is faster still.

    Args:
        model: Any Linen model that treats each image by itself.

    Returns:
        `apply(variables, images)`, for images `[N, H, W, C]`.

    >>> import jax, gequiv_jax as gx
    >>> apply = jax.jit(gx.inference.chunked(gx.models.create("gcnn")))
    """
    return lambda variables, images: _in_chunks(
        model.apply, _chunk_size(model, variables, images), variables, images
    )


def staged(model: nn.Module, variables: Any, images: Any) -> tuple[Callable[[Any], Any], Apply]:
    """`chunked(model)` for images of one shape, as `backends.stage` gives it."""
    size = _chunk_size(model, variables, images)
    chunk = jax.ShapeDtypeStruct((size, *images.shape[1:]), images.dtype)
    first, second = backends.stage(model.apply, variables, chunk)
    return jax.jit(first), functools.partial(_in_chunks, second, size)


def prepare(model: nn.Module, variables: Any, images: Any) -> Callable[[Array], Any]:
    """The fastest form of `lambda x: model.apply(variables, x)`, for batches of one shape.

    On a CPU, all that depends on the weights alone is computed now: kernels are stacked and
    transformed, and each batch norm becomes one scale and shift. Batches are also `chunked`.

    Args:
        model: Any Linen model that treats each image by itself.
        variables: Its weights and statistics.
        images: A batch `[N, H, W, C]`, of which only the shape and type matter.

    Returns:
        A compiled function of such a batch. It is also a pytree of the prepared weights, so pass
        it to your own `jax.jit` as an argument: closed over, they would be compiled in.

    >>> import jax, numpy as np, gequiv_jax as gx
    >>> model, images = gx.nn.LiftingConv(2), np.ones((4, 8, 8, 1), np.float32)
    >>> apply = gx.inference.prepare(model, model.init(jax.random.key(0), images), images)
    >>> apply(images).shape
    (4, 8, 8, 4, 2)
    """
    like = jax.ShapeDtypeStruct(images.shape, jax.dtypes.canonicalize_dtype(images.dtype))
    first, second = staged(model, variables, like)

    @jax.jit
    def apply(prepared: Any, x: Array) -> Any:
        if (x.shape, x.dtype) != (like.shape, like.dtype):
            raise ValueError(
                f"Expected the batch that was prepared for, {like.dtype} {like.shape}, got "
                f"{x.dtype} {x.shape}."
            )
        return second(prepared, x)

    return jax.tree_util.Partial(apply, first(variables))
