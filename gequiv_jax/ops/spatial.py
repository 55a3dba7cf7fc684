"""Resizing and masking about the middle of a map."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gequiv_jax import shapes
from gequiv_jax.ops.sampling import Size


def resize(x: Array, size: Size, method: str = "linear", *, lifted: bool = True) -> Array:
    """Resizes a feature map, or an image if not `lifted`, to exactly `size`. Equivariant."""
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
    """Fades `[..., H, W, C]` to zero at the inscribed circle, over `softness` pixels.

    The corners are the one part of an image that a rotation off the grid cannot keep.
    """
    shapes.check_images(images)
    if softness < 0:
        raise ValueError(f"Expected a softness of zero or more, got {softness}.")
    height, width = images.shape[-3:-1]
    rows, columns = np.ogrid[:height, :width]
    depth = min(height, width) / 2 - np.hypot(rows - (height - 1) / 2, columns - (width - 1) / 2)
    mask = np.sin(np.pi / 2 * np.clip(depth / max(softness, 1e-9), 0, 1)) ** 2
    return images * jnp.asarray(mask[..., None], jnp.result_type(images, float))
