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


def chunk_size(maps: Any, params: Any, orientations: int) -> int:
    """How many images to take at once, given the shapes of one image's feature maps.

    Each chunk makes every kernel stack, so wide models take more.
    """
    largest = max(leaf.size for leaf in jax.tree.leaves(maps))
    stacks = orientations * sum(leaf.size for leaf in jax.tree.leaves(params))
    return max(1, max(MAP_VALUES, stacks) // largest)


def in_chunks(function: Callable[[Array], Any], images: Array, size: int) -> Any:
    """`function(images)`, in equal chunks of at most `size`. The last may repeat some images."""
    count = math.ceil(len(images) / size)
    if count == 1:
        return function(images)
    size = math.ceil(len(images) / count)
    rows = jnp.arange(math.ceil(len(images) / size) * size).reshape(-1, size)
    found = lax.map(lambda some: function(images.at[some].get(mode="clip")), rows)
    return jax.tree.map(lambda y: y.reshape(-1, *y.shape[2:])[: len(images)], found)
