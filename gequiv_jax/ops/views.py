"""One view of each image, out of its turns and mirrors: a canonical one, or a random one."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gequiv_jax import groups, shapes
from gequiv_jax.groups import Group, GroupLike
from gequiv_jax.ops.fields import example_keys

_LEVELS = 1024


def view_sizes(size: tuple[int, ...], group: Group) -> dict[int, tuple[int, ...]]:
    """The size that each grid element gives an image of this one."""
    moved = (np.abs(group.matrices).round() @ size).astype(int)
    return {g: tuple(moved[g].tolist()) for g in group.grid_elements}


def _views(images: Array, group: Group, size: tuple[int, ...]) -> list[Array]:
    """The grid views of `[N, H, W, C]` that have this size."""
    sizes = view_sizes(images.shape[1:-1], group)
    return [groups.act_on_image(images, g, group) for g in sizes if sizes[g] == size]


def _flat(images: Array, group: Group) -> Array:
    """The images with one batch axis."""
    shapes.check_pixels(images, group.dims)
    return jnp.reshape(images, (-1, *images.shape[-group.dims - 1 :]))


def _own_axes(images: Array) -> tuple[int, ...]:
    return tuple(range(1, images.ndim))


def _pick(views: list[Array], which: Array) -> Array:
    """For each image, the view with the number `which`, which is `[N]`.

    Whole images are copied: onnxruntime takes several times as long to select pixel by pixel.
    """
    one = jax.vmap(lambda stack, i: jnp.take(stack, i, axis=0, mode="clip"))
    return one(jnp.stack(views, axis=1), which.astype(jnp.int32))


def _brightness(images: Array) -> Array:
    """`[N, H, W, 1]` in whole numbers, few enough that a score fits in 32 bits."""
    values = jnp.asarray(images, jnp.float32)
    values = jnp.where(jnp.isfinite(values), values, 0)
    # Each further axis doubles the weight of the first in the score.
    most = 2**31 >> (images.ndim - 2)
    levels = min(_LEVELS, max(1, most // math.prod(images.shape[1:])))
    step = jnp.maximum(jnp.abs(values).max(_own_axes(values), keepdims=True), 1e-30) / levels
    return jnp.round(values / step).astype(jnp.int32).sum(-1, keepdims=True)


def _score(brightness: Array) -> Array:
    """Twice the top half's excess over the bottom half, plus the left half's over the right."""
    weights = np.zeros((), np.int32)
    for size in brightness.shape[1:-1]:
        weights = 2 * weights[..., None] + np.sign(size - 1 - 2 * np.arange(size, dtype=np.int32))
    return (brightness * weights[..., None]).sum(_own_axes(brightness))


def _sorts_later(a: Array, b: Array) -> Array:
    """Whether `a` has the larger value where two images first differ. NaN counts as lowest."""
    countdown = np.arange(math.prod(a.shape[1:]), 0, -1, dtype=np.int32).reshape(a.shape[1:])

    def first_above(a: Array, b: Array) -> Array:
        above = (a > b) | (jnp.isnan(b) & ~jnp.isnan(a))
        return (above * countdown).max(_own_axes(a))

    return first_above(a, b) > first_above(b, a)


def canonical_view(images: Array, group: GroupLike) -> Array:
    """The one view of each image that all its turns and mirrors share, bit for bit.

    The view with the highest `2 * (top - bottom) + (left - right)` wins, where each term is the
    brightness of half the image. Brightness is rounded to whole numbers, so that no sum depends
    on its order. Of views that tie, the one with the largest pixels in reading order wins. Only
    elements on the grid take part. The choice jumps where two scores cross, so the result is not
    continuous in the input.

    Args:
        images: `[..., H, W, C]`, of any real type. Values that are not finite score nothing.
        group: The group whose views compete.

    Returns:
        `[..., H, W, C]`. If the group has a quarter turn, tall images come back wide.

    >>> canonical_view(jnp.array([[0, 2], [1, 3]])[..., None], "p4m")[..., 0].tolist()
    [[3, 2], [1, 0]]
    """
    group = groups.get(group)
    flat = _flat(images, group)
    # Zeros of either sign compare as equal, so they could not break a tie.
    flat = jnp.where(flat == 0, jnp.zeros((), flat.dtype), flat)
    size = min(view_sizes(flat.shape[1:-1], group).values())
    scores = map(_score, _views(_brightness(flat), group, size))
    (best, highest), *rivals = zip(_views(flat, group, size), scores, strict=True)
    for view, score in rivals:
        wins = (score > highest) | ((score == highest) & _sorts_later(view, best))
        best, highest = _pick([best, view], wins), jnp.maximum(score, highest)
    return best.reshape(*images.shape[: -group.dims - 1], *best.shape[1:])


def random_view(key: Array, images: Array, group: GroupLike, axis_name: str | None = None) -> Array:
    """Each image moved by its own element, drawn evenly from the grid elements that keep its shape.

    Args:
        key: A random key, the same on every device.
        images: `[..., H, W, C]`.
        group: The group to draw from.
        axis_name: The axis of devices. With it, a draw depends only on the image's place in the
            global batch.

    Returns:
        `[..., H, W, C]`.
    """
    flat = _flat(images, groups.get(group))
    views = _views(flat, groups.get(group), flat.shape[1:-1])
    keys = example_keys(key, flat.shape[0], axis_name)
    drawn = jax.vmap(lambda k: jax.random.randint(k, (), 0, len(views)))(keys)
    return _pick(views, drawn).reshape(images.shape)
