"""Functions along the group axis of a feature map `[..., H, W, G, C]`."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from gequiv_jax import groups, shapes
from gequiv_jax.groups import GroupLike


def merge_group(x: Array) -> Array:
    """`[..., G, C]` as the ordinary channels `[..., G * C]`."""
    return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])


def split_group(x: Array, group: GroupLike) -> Array:
    """Ordinary channels `[..., G * C]` as `[..., G, C]`."""
    order = groups.get(group).order
    if x.shape[-1] % order:
        raise ValueError(
            f"Expected channels divisible by {order}, the order of {group}, got {x.shape[-1]}."
        )
    return x.reshape(*x.shape[:-1], order, x.shape[-1] // order)


def group_pool(x: Array, mode: str = "max") -> Array:
    """The "max" or "mean" over G: an image `[..., H, W, C]` that turns with the input."""
    shapes.check_features(x)
    if mode not in ("max", "mean"):
        raise ValueError(f"Expected the mode 'max' or 'mean', got {mode!r}.")
    return x.max(-2) if mode == "max" else x.mean(-2)


def restrict(x: Array, group: GroupLike, subgroup: GroupLike) -> Array:
    """Reads a map on `group` as one on `subgroup`, with a field for each field and coset."""
    group, subgroup = groups.get(group), groups.get(subgroup)
    shapes.check_features(x, group.order)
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
    """Dropout with one draw along the `shared` axes, the same on any number of devices."""
    if not 0 <= rate < 1:
        raise ValueError(f"Expected a dropout rate in [0, 1), got {rate}.")
    shape = list(x.shape)
    for axis in shared:
        shape[axis] = 1
    keys = example_keys(key, shape[0], axis_name)
    keep = jax.vmap(lambda k: jax.random.bernoulli(k, 1 - rate, shape[1:]))(keys)
    return jnp.where(keep, x / (1 - rate), 0)
