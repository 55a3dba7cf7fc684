"""Inference on a CPU in chunks of images, whose temporaries stay small.

XLA takes a call's temporaries as one block. glibc maps a block of over 32 MB afresh for each call,
and its page faults then cost as much as the arithmetic.
"""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from gequiv_jax.ops.lowering import is_local

# The values in a chunk's largest feature map. The temporaries come to about three such maps.
MAP_VALUES = 2**21


def can_split(images: Any) -> bool:
    """Whether this is a batch being compiled for a CPU, with no one watching the layers."""
    return (
        isinstance(images, jax.core.Tracer)
        and images.to_concrete_value() is None
        and jax.default_backend() == "cpu"
        and images.ndim == 4
        and not any(map(jax.export.is_symbolic_dim, images.shape))
        and len(images) > 1
        and is_local(images)
        # An interceptor expects each layer once, with the whole batch.
        and not getattr(nn.module, "_global_interceptor_stack", True)
    )


def chunk_size(batch: int, maps: Any, params: Any, orientations: int) -> int:
    """The size of the fewest equal chunks, given the shapes of one image's feature maps.

    Each chunk makes every kernel stack, so wide models take more images.
    """
    largest = max(leaf.size for leaf in jax.tree.leaves(maps))
    stacks = orientations * sum(leaf.size for leaf in jax.tree.leaves(params))
    most = max(1, max(MAP_VALUES, stacks) // largest)
    return math.ceil(batch / math.ceil(batch / most))


def in_chunks(function: Callable[[Array], Any], images: Array, size: int) -> Any:
    """`function(images)`, `size` at a time. The last chunk may repeat an image.

    The number of images may be symbolic.
    """
    batch = images.shape[0]
    rows = jnp.arange((batch + size - 1) // size * size).reshape(-1, size)
    found = lax.map(lambda some: function(images.at[some].get(mode="clip")), rows)
    places = jnp.divmod(jnp.arange(batch), size)
    return jax.tree.map(lambda y: y.at[places].get(mode="promise_in_bounds"), found)
