"""Images as 8-bit pictures, alone or with a mask or a heat map drawn on them."""

import matplotlib
import numpy as np
from scipy import ndimage


def viewable(image: np.ndarray) -> np.ndarray:
    """Any `[H, W, C]` as RGB with its contrast stretched: its first three bands, or their mean.

    Of a volume it shows the middle slice.
    """
    image = image[len(image) // 2] if image.ndim == 4 else image
    values = np.ma.filled(image[..., :3].astype(np.float32), np.nan)
    values = values if values.shape[2] == 3 else values.mean(2, keepdims=True).repeat(3, 2)
    known = values[np.isfinite(values)]
    low, high = np.percentile(known, (0.1, 99.9)) if known.size else (0, 1)
    return np.rint(255 * np.nan_to_num((values - low) / (high - low or 1)).clip(0, 1)).astype("u1")


def outlined(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The image with each of a mask's values but 0 tinted and outlined in a colour of its own.

    Of a volume it shows the slice that has most of them.
    """
    if mask.ndim == 3:
        fullest = np.count_nonzero(mask, (1, 2)).argmax()
        image, mask = image[fullest], mask[fullest]
    colours = matplotlib.colormaps["hsv"](mask * 0.618034 % 1, bytes=True)[..., :3]
    edge = ndimage.morphological_gradient(mask, 3) > 0
    share = ((mask > 0) * np.where(edge, 1, 0.15))[..., None]
    return (viewable(image) * (1 - share) + colours * share).astype(np.uint8)


def heated(image: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """The image beside itself with the positive part of a map `[H, W]` glowing on it."""
    picture, heat = viewable(image), heat.clip(min=0) / max(heat.max(), 1e-30)
    glow = matplotlib.colormaps["inferno"](heat, bytes=True)[..., :3]
    return np.hstack([picture, (0.4 * picture + 0.6 * glow).astype(np.uint8)])
