"""Vectors and axes into feature maps, and out of them."""

from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from gequiv_jax import groups, shapes
from gequiv_jax.groups import GroupLike

VectorKind = Literal["vectors", "axes"]


def representation(group: GroupLike, kind: VectorKind) -> np.ndarray:
    """`[G, d, d]`: how each element moves the components of a vector, or of an axis."""
    group = groups.get(group)
    if kind == "vectors":
        return group.matrices
    if kind != "axes":
        raise ValueError(f"Expected the kind 'vectors' or 'axes', got {kind!r}.")
    if group.dims != 2:
        raise ValueError(f"Expected a group of the plane for axes, got {group}.")
    return group.plane(2)


def from_vectors(vectors: Array, group: GroupLike, kind: VectorKind = "vectors") -> Array:
    """Lifts vectors to a feature map: orientation `g` holds them as seen from its own frame.

    That is `inverse(R(g)) v`. Feed the result to `group_conv`.

    Args:
        vectors: `[..., d, C]`, such as C fields `[N, H, W, 2, C]`. Their `d` components lie in the
            order of the spatial axes, as `np.gradient` gives them: down, then right.
        group: A `Group` or its name.
        kind: "vectors", or in the plane "axes", which have no head or tail. An axis along
            `(cos(a), sin(a))` has the components `(cos(2 a), sin(2 a))`.

    Returns:
        `[..., G, d * C]`.

    Example:
        >>> import numpy as np, gequiv_jax as gx
        >>> gx.ops.from_vectors(np.array([[1.0], [0.0]]), "p4").tolist()
        [[1.0, 0.0], [0.0, -1.0], [-1.0, 0.0], [0.0, 1.0]]
    """
    matrices = representation(group, kind)
    size = matrices.shape[-1]
    shapes.check(vectors, (..., size, None), f"{kind} [..., d={size}, C]")
    matrices = matrices.astype(jnp.result_type(vectors, float))
    lifted = jnp.einsum("gab,...ac->...gbc", matrices, vectors, precision="highest")
    return lifted.reshape(*lifted.shape[:-2], size * vectors.shape[-1])


def to_vectors(x: Array, group: GroupLike, kind: VectorKind = "vectors") -> Array:
    """Reads vectors from a feature map: the mean of `R(g) x[g]`. It undoes `from_vectors`.

    Each vector takes `d` fields, so that it can point anywhere under any group.

    Args:
        x: `[..., G, d * C]`: a feature map, or its mean over space.
        group: A `Group` of order G, or its name.
        kind: As in `from_vectors`.

    Returns:
        `[..., d, C]`, whose vectors turn with the input.
    """
    matrices = representation(group, kind).astype(jnp.result_type(x, float))
    order, size, _ = matrices.shape
    shapes.check(x, (..., order, None), f"features [..., G={order}, {size} * C]")
    if x.shape[-1] % size:
        raise ValueError(f"Expected {size} fields for each of the {kind}, got {x.shape[-1]}.")
    parts = x.reshape(*x.shape[:-1], size, x.shape[-1] // size)
    return jnp.einsum("gab,...gbc->...ac", matrices / order, parts, precision="highest")
