"""Resizing and masking about the middle of a map."""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gequiv_jax import shapes
from gequiv_jax.ops.sampling import Size

ResizeMethod = Literal["linear", "cubic"]


def resize(x: Array, size: Size, method: ResizeMethod = "linear", *, lifted: bool = True) -> Array:
    """Resizes about the middle, as `jax.image.resize` does, which is equivariant.

    Args:
        x: A feature map `[..., H, W, G, C]`, or if not `lifted` an image `[..., H, W, C]`.
        size: The exact size of the result: one number, or `(height, width)`.
        method: "linear" or "cubic". Both filter when they shrink.
        lifted: Whether `x` has a group axis.

    Returns:
        Floats with the axes of `x`.
    """
    if method not in ("linear", "cubic"):
        raise ValueError(
            f"Expected the method 'linear' or 'cubic', got {method!r}. (Nearest neighbours break "
            "ties towards one corner, which is not equivariant.)"
        )
    if lifted:
        shapes.check_features(x)
    else:
        shapes.check_images(x)
    first = x.ndim - 3 - lifted
    shape = *x.shape[:first], *shapes.pair(size, "size"), *x.shape[first + 2 :]
    return jax.image.resize(x, shape, method)


def disk_mask(images: Array, softness: float = 1.0) -> Array:
    """Fades images to zero at their inscribed circle, beyond which a turn off the grid loses them.

    At a depth `d` inside the circle the mask is `sin(pi / 2 * min(d / softness, 1)) ** 2`.

    Args:
        images: `[..., H, W, C]`.
        softness: The width of the fade in pixels; 0 gives a sharp edge.

    Returns:
        Floats of the same shape.
    """
    shapes.check_images(images)
    if softness < 0:
        raise ValueError(f"Expected a softness of zero or more, got {softness}.")
    height, width = images.shape[-3:-1]
    rows, columns = np.ogrid[:height, :width]
    depth = min(height, width) / 2 - np.hypot(rows - (height - 1) / 2, columns - (width - 1) / 2)
    mask = np.sin(np.pi / 2 * np.clip(depth / max(softness, 1e-9), 0, 1)) ** 2
    return images * jnp.asarray(mask[..., None], jnp.result_type(images, float))
