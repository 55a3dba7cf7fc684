"""Resizing and masking about the middle of a map."""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gequiv_jax import shapes
from gequiv_jax.groups import GroupLike
from gequiv_jax.ops.sampling import Size, dims_of

ResizeMethod = Literal["linear", "cubic"]


def resize(
    x: Array,
    size: Size,
    method: ResizeMethod = "linear",
    *,
    lifted: bool = True,
    group: GroupLike | None = None,
) -> Array:
    """Resizes about the middle, as `jax.image.resize` does, which is equivariant.

    Args:
        x: A feature map `[..., H, W, G, C]`, or if not `lifted` an image `[..., H, W, C]`.
        size: The exact size of the result: one number, or `(height, width)`.
        method: "linear" or "cubic". Both filter when they shrink.
        lifted: Whether `x` has a group axis.
        group: With a group of volumes, it resizes three axes.

    Returns:
        Floats with the axes of `x`.
    """
    if method not in ("linear", "cubic"):
        raise ValueError(
            f"Expected the method 'linear' or 'cubic', got {method!r}. (Nearest neighbours break "
            "ties towards one corner, which is not equivariant.)"
        )
    dims = dims_of(group, size, x if lifted else None)
    first = shapes.first_axis(x, dims, lifted)
    shape = *x.shape[:first], *shapes.each(size, "size", dims), *x.shape[first + dims :]
    return jax.image.resize(x, shape, method)


def disk_mask(images: Array, softness: float = 1.0, *, group: GroupLike | None = None) -> Array:
    """Fades images to zero at their inscribed circle, beyond which a turn off the grid loses them.

    At a depth `d` inside the circle the mask is `sin(pi / 2 * min(d / softness, 1)) ** 2`.

    Args:
        images: `[..., H, W, C]`.
        softness: The width of the fade in pixels; 0 gives a sharp edge.
        group: With a group of volumes, the mask is a ball.

    Returns:
        Floats of the same shape.
    """
    first = shapes.first_axis(images, dims_of(group), lifted=False)
    if softness < 0:
        raise ValueError(f"Expected a softness of zero or more, got {softness}.")
    size = images.shape[first:-1]
    offsets = np.moveaxis(np.indices(size), 0, -1) - (np.array(size) - 1) / 2
    depth = min(size) / 2 - np.linalg.norm(offsets, axis=-1)
    mask = np.sin(np.pi / 2 * np.clip(depth / max(softness, 1e-9), 0, 1)) ** 2
    return images * jnp.asarray(mask[..., None], jnp.result_type(images, float))
