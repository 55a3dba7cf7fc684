"""How group elements, and rotations by any angle, move images and feature maps."""

import functools
from collections.abc import Iterable
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from gequiv_jax import shapes
from gequiv_jax.groups.group import GroupLike
from gequiv_jax.groups.names import get
from gequiv_jax.groups.volumes import CubeGroup

Outside = Literal["zero", "reflect"]


def _cubic(distance: Array) -> Array:
    """Keys' interpolation kernel, for distances up to 2."""
    d = jnp.abs(distance)
    return jnp.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)


def _weighted_sum(images: Iterable[Array], weights: Array) -> Array:
    """Term by term, which fuses with the sampling. XLA's reduction is many times slower here."""
    terms = (image * weight[..., None] for image, weight in zip(images, weights, strict=True))
    return functools.reduce(jnp.add, terms)


def warp(images: Array, rows: Array, columns: Array, outside: Outside = "zero") -> Array:
    """Samples images bicubically (Keys' kernel) at given positions.

    Args:
        images: `[..., H, W, C]`.
        rows: `[h, w]`: the row that each output pixel reads, measured from the middle.
        columns: `[h, w]`: likewise its column.
        outside: Beyond its edge an image is "zero", or with "reflect" its own mirror image.

    Returns:
        `[..., h, w, C]`.
    """
    if outside not in ("zero", "reflect"):
        raise ValueError(f"Expected outside to be 'zero' or 'reflect', got {outside!r}.")

    def taps(position: Array, size: int) -> tuple[Array, Array]:
        position = position + (size - 1) / 2
        index = jnp.floor(position) + jnp.arange(-1, 3)[:, None, None]
        weight, index = _cubic(position - index), index.astype(jnp.int32)
        if outside == "zero":
            return index.clip(0, size - 1), weight * ((index >= 0) & (index < size))
        index = index % (2 * size)
        return jnp.minimum(index, 2 * size - 1 - index), weight

    *batch, height, width, channels = images.shape
    (row, row_weight), (column, column_weight) = taps(rows, height), taps(columns, width)
    flat = jnp.reshape(images, (*batch, height * width, channels))

    def along(line: Array) -> Array:
        samples = (jnp.take(flat, line * width + c, axis=-2, mode="clip") for c in column)
        return _weighted_sum(samples, column_weight)

    return _weighted_sum(map(along, row), row_weight)


@jax.jit(static_argnames="outside")
def rotate(images: Array, degrees: ArrayLike, outside: Outside = "zero") -> Array:
    """Turns images anticlockwise about their middle, by bicubic interpolation.

    Args:
        images: `[..., H, W, C]`.
        degrees: One angle, which may be traced.
        outside: What lies beyond the edge, as in `warp`.

    Returns:
        `[..., H, W, C]`. The canvas stays, so corners are lost.
    """
    rows, columns = jnp.meshgrid(
        *(jnp.arange(size) - (size - 1) / 2 for size in images.shape[-3:-1]), indexing="ij"
    )
    cos, sin = jnp.cos(jnp.deg2rad(degrees)), jnp.sin(jnp.deg2rad(degrees))
    return warp(images, cos * rows + sin * columns, cos * columns - sin * rows, outside)


def act_on_image(images: Array, element: int, group: GroupLike) -> Array:
    """Moves images by a group element: `(g x)[p] = x[inverse(g) p]`, about the middle.

    Mirrors and quarter turns are exact, and other turns are those of `rotate`.

    Args:
        images: `[..., H, W, C]`.
        element: Its number in the group; see `Group`.
        group: A `Group` or its name.

    Returns:
        `[..., H, W, C]`, or `[..., W, H, C]` after an odd number of quarter turns.

    Example:
        >>> import numpy as np, gequiv_jax as gx
        >>> gx.groups.act_on_image(np.array([[[1], [2]]]), 1, "p4").tolist()
        [[[2]], [[1]]]
    """
    group = get(group)
    shapes.check_pixels(images, group.dims)
    mirrored, degrees = group.decompose(element)
    if element in group.grid_elements:
        return group.move_pixels(jnp.asarray(images), element, -group.dims - 1)
    return rotate(jnp.flip(images, -2) if mirrored else images, degrees)


def act_on_orientations(x: Array, element: int, group: GroupLike) -> Array:
    """Moves entry `h` on the G axis of `[..., G, C]` to `element * h`.

    In the plane it flips and rolls, whose gradient is cheaper than that of indexing.
    """
    group = get(group)
    if isinstance(group, CubeGroup):
        return group.move_orientations(x, element)
    mirrored, turn = divmod(int(element), group.rotations)
    cosets = x.reshape(*x.shape[:-2], 1 + group.mirror, group.rotations, x.shape[-1])
    if mirrored:
        cosets = jnp.flip(cosets, (-3, -2))
    return jnp.roll(cosets, turn + mirrored, -2).reshape(x.shape)


def act_on_features(features: Array, element: int, group: GroupLike) -> Array:
    """Moves a feature map by a group element: `(g x)[p, h] = x[inverse(g) p, inverse(g) h]`.

    Args:
        features: `[..., H, W, G, C]`.
        element: Its number in the group; see `Group`.
        group: A `Group` of order G, or its name.

    Returns:
        The map with its pixels moved as by `act_on_image`, and orientation `h` at `element * h`.
    """
    group = get(group)
    shapes.check_features(features, group.order, group.dims)
    channels = features.reshape(*features.shape[:-2], group.order * features.shape[-1])
    moved = act_on_image(channels, element, group)
    moved = moved.reshape(*moved.shape[:-1], *features.shape[-2:])
    return act_on_orientations(moved, element, group)


def orbit(images: Array, group: GroupLike) -> list[Array]:
    """Images moved by every element of a group.

    Args:
        images: `[..., H, W, C]`.
        group: A `Group` or its name.

    Returns:
        `act_on_image(images, g, group)` for each `g` in turn. It is a list, as the shapes of an
        oblong image differ.
    """
    return [act_on_image(images, g, group) for g in range(get(group).order)]
