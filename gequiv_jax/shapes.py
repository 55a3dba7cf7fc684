"""Shape checks whose errors give what was expected and what came."""

from collections.abc import Sequence
from typing import Any

import chex


def check(array: Any, pattern: Sequence[Any], expected: str) -> None:
    """Raises ValueError unless `array` matches a chex shape pattern, described by `expected`."""
    try:
        chex.assert_shape(array, pattern)
    except AssertionError:
        raise ValueError(f"Expected {expected}, got shape {tuple(array.shape)}.") from None


def check_images(images: Any) -> None:
    """Refuses what cannot be `[..., H, W, C]`, and grey or colour images with channels first."""
    check(images, (..., None, None, None), "images [..., H, W, C]")
    height, width, channels = images.shape[-3:]
    if height in (1, 3) and min(width, channels) >= 8:
        raise ValueError(
            f"Expected images [..., H, W, C] (NHWC), got shape {tuple(images.shape)}, which has "
            "its channels first (NCHW). Use jnp.moveaxis(images, -3, -1)."
        )


def check_features(features: Any, order: int | None = None) -> None:
    """Refuses what is not a feature map on a group of this order."""
    expected = f"a feature map [..., H, W, {'G' if order is None else f'G={order}'}, C]"
    check(features, (..., None, None, order, None), expected)


def pair(value: int | Sequence[int], name: str) -> tuple[int, int]:
    """A positive size for each spatial axis, from one number or two."""
    values = tuple(value) if isinstance(value, Sequence) else (value, value)
    if len(values) != 2 or any(int(v) != v or v < 1 for v in values):
        raise ValueError(f"Expected {name} to be one or two positive integers, got {value!r}.")
    return int(values[0]), int(values[1])
