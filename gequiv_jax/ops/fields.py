"""Functions along the group axis of a feature map `[..., H, W, G, C]`."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array, lax

from gequiv_jax import groups, shapes
from gequiv_jax.groups import GroupLike

PoolMode = Literal["max", "mean"]


def merge_group(x: Array) -> Array:
    """Reads fields as ordinary channels: channel `g * C + i` is orientation `g` of field `i`.

    Args:
        x: `[..., G, C]`.

    Returns:
        `[..., G * C]`.
    """
    return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])


def split_group(x: Array, group: GroupLike) -> Array:
    """Reads ordinary channels as fields. It undoes `merge_group`.

    Args:
        x: `[..., G * C]`.
        group: A `Group` of order G, or its name.

    Returns:
        `[..., G, C]`.
    """
    order = groups.get(group).order
    if x.shape[-1] % order:
        raise ValueError(
            f"Expected channels divisible by {order}, the order of {group}, got {x.shape[-1]}."
        )
    return x.reshape(*x.shape[:-1], order, x.shape[-1] // order)


def group_pool(x: Array, mode: PoolMode = "max") -> Array:
    """Pools each field over its orientations.

    Args:
        x: A feature map `[..., H, W, G, C]`.
        mode: "max" or "mean".

    Returns:
        An image `[..., H, W, C]`, which turns with the input while its channels stay as they are.
    """
    shapes.check_features(x)
    if mode not in ("max", "mean"):
        raise ValueError(f"Expected the mode 'max' or 'mean', got {mode!r}.")
    return x.max(-2) if mode == "max" else x.mean(-2)


def restrict(x: Array, group: GroupLike, subgroup: GroupLike) -> Array:
    """Reads a feature map on a group as one on a subgroup. No value is lost or changed.

    Args:
        x: A feature map `[..., H, W, G, C]`.
        group: The group of order G that it lives on.
        subgroup: A subgroup of order S, to which later layers stay equivariant.

    Returns:
        `[..., H, W, S, C * G / S]`: a field for each coset and field of `x`.

    Example:
        >>> import numpy as np, gequiv_jax as gx
        >>> gx.ops.restrict(np.arange(8).reshape(1, 1, 8, 1), "c8", "p4")[0, 0].tolist()
        [[0, 1], [2, 3], [4, 5], [6, 7]]
    """
    group, subgroup = groups.get(group), groups.get(subgroup)
    shapes.check_features(x, group.order, group.dims)
    products = group.table[group.embed(subgroup)]
    cosets = products[:, sorted(set(products.min(axis=0)))]
    return merge_group(x[..., cosets, :])


def example_keys(key: Array, count: int, axis_name: str | None = None) -> Array:
    """A key for each example, which depends only on its place in the global batch."""
    first = 0 if axis_name is None else lax.axis_index(axis_name) * count
    return jax.vmap(jax.random.fold_in, (None, 0))(key, first + jnp.arange(count))


def dropout(
    key: Array, x: Array, rate: float, shared: tuple[int, ...] = (), axis_name: str | None = None
) -> Array:
    """Sets values to zero at random, and divides the others by `1 - rate`.

    An example's draw depends only on the key and its place in the global batch, so the result is
    the same on any number of devices.

    Args:
        key: A random key, the same on every device.
        x: `[N, ...]`.
        rate: The chance of a zero, from 0 up to but not including 1.
        shared: Axes along which one draw holds.
        axis_name: The mapped axis of the devices, if the batch is spread over several.

    Returns:
        An array of the shape of `x`.
    """
    if not 0 <= rate < 1:
        raise ValueError(f"Expected a dropout rate in [0, 1), got {rate}.")
    shape = list(x.shape)
    for axis in shared:
        shape[axis] = 1
    keys = example_keys(key, shape[0], axis_name)
    keep = jax.vmap(lambda k: jax.random.bernoulli(k, 1 - rate, shape[1:]))(keys)
    return jnp.where(keep, x / (1 - rate), 0)
