"""Penalties on the responses of ordinary layers to turned images."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from gequiv_jax import groups, ops, shapes
from gequiv_jax.groups import GroupLike


def responses(
    layers: Callable[[Array], Array],
    images: Array,
    group: GroupLike = "p4",
    upright: Array | None = None,
) -> list[Array]:
    """`F(g x)` for each element `g` of a group: what `fixed` and `learn` compare.

    Args:
        layers: `F`, from images to ordinary channels `[..., h, w, G * C]`.
        images: `x`, `[..., H, W, Ci]`.
        group: A `Group` of order G, or its name.
        upright: `layers(images)`, if that is at hand, to save a pass.

    Returns:
        A list of G maps, the upright one first.
    """
    moved = groups.orbit(images, group)[1:]
    return [layers(images) if upright is None else upright, *map(layers, moved)]


def _mean_square(actual: Array, expected: Array) -> Array:
    shapes.check(actual, expected.shape, f"a response of shape {expected.shape}")
    dtype = jnp.promote_types(actual.dtype, jnp.float32)
    return jnp.square(actual.astype(dtype) - expected.astype(dtype)).mean()


def _check_count(maps: Sequence[Array], group: groups.Group) -> None:
    if len(maps) != group.order:
        raise ValueError(f"Expected {group.order} responses for {group}, got {len(maps)}.")


def fixed(maps: Sequence[Array], group: GroupLike = "p4") -> Array:
    """`sum(mean((F(g x) - g F(x)) ** 2))` over the elements `g`, where `g` also shifts channels.

    Args:
        maps: The G `responses`, each `[..., H, W, G * C]`.
        group: A `Group` of order G, or its name.

    Returns:
        A scalar, which is 0 for equivariant layers.
    """
    group = groups.get(group)
    _check_count(maps, group)
    upright = ops.split_group(maps[0], group)
    total = jnp.zeros((), jnp.float32)
    for g in range(1, group.order):
        total += _mean_square(maps[g], ops.merge_group(groups.act_on_features(upright, g, group)))
    return total


def channel_shift(channels: int) -> Array:
    """The permutation `M` for which `y @ M` shifts channels as a quarter turn does under p4.

    Args:
        channels: `4 * C`.

    Returns:
        A float32 matrix `[channels, channels]`.

    Example:
        >>> import numpy as np, gequiv_jax as gx
        >>> (np.arange(4) @ gx.regularizers.channel_shift(4)).tolist()
        [3.0, 0.0, 1.0, 2.0]
    """
    blocks = ops.split_group(np.eye(channels, dtype=np.float32), "p4")  # type: ignore[arg-type]
    return jnp.asarray(np.roll(blocks, 1, axis=1).reshape(channels, channels))


def learn(maps: Sequence[Array], matrix: Array) -> Array:
    """As `fixed` under p4, but a learned matrix says how the channels move.

    With `r` a quarter turn of the pixels, it is the sum over `k` from 0 to 3 of
    `mean((maps[(k + 1) % 4] - r maps[k] @ matrix) ** 2)`.

    Args:
        maps: The four `responses`, each `[..., H, W, C]`.
        matrix: `[C, C]`. Train it with the model, starting from `channel_shift`.

    Returns:
        A scalar.
    """
    _check_count(maps, groups.get("p4"))
    channels = maps[0].shape[-1]
    shapes.check(matrix, (channels, channels), f"a matrix [{channels}, {channels}]")
    total = jnp.zeros((), jnp.float32)
    for turn in range(4):
        expected = jnp.matmul(groups.act_on_image(maps[turn], 1, "p4"), matrix, precision="highest")
        total += _mean_square(maps[(turn + 1) % 4], expected)
    return total
