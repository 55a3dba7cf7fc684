"""Shape checks whose errors give what was expected and what came."""

import math
from collections.abc import Sequence
from typing import Any

import chex


def check(array: Any, pattern: Sequence[Any], expected: str) -> None:
    """Raises ValueError unless `array` matches a chex shape pattern, described by `expected`."""
    try:
        chex.assert_shape(array, pattern)
    except AssertionError:
        raise ValueError(f"Expected {expected}, got shape {tuple(array.shape)}.") from None


def spatial(dims: int) -> str:
    """The names of that many spatial axes."""
    return "D, H, W"[-3 * dims + 2 :]


def as_text(size: Sequence[Any]) -> str:
    """A size such as 28x28."""
    return "x".join(map(str, size))


def mean_side(size: Sequence[int]) -> float:
    """The side of the square, or the cube, with as many pixels."""
    return round(float(math.prod(size) ** (1 / len(size))), 9)


def check_pixels(images: Any, dims: int = 2) -> None:
    """Refuses what cannot be `[..., H, W, C]`, or with 3 `dims` `[..., D, H, W, C]`."""
    kind = "images" if dims == 2 else "volumes"
    check(images, (..., *[None] * (dims + 1)), f"{kind} [..., {spatial(dims)}, C]")


def check_images(images: Any, dims: int = 2) -> None:
    """As `check_pixels`, and also refuses grey or colour images with their channels first."""
    check_pixels(images, dims)
    first, *others = images.shape[-dims - 1 :]
    if first in (1, 3) and min(others) >= 8:
        letters = spatial(dims).replace(", ", "")
        raise ValueError(
            f"Expected images [..., {spatial(dims)}, C] (N{letters}C), got shape "
            f"{tuple(images.shape)}, which has its channels first (NC{letters}). Use "
            f"jnp.moveaxis(images, {-dims - 1}, -1)."
        )


def check_features(features: Any, order: int | None = None, dims: int = 2) -> None:
    """Refuses what is not a feature map on a group of this order."""
    expected = f"a feature map [..., {spatial(dims)}, {'G' if order is None else f'G={order}'}, C]"
    check(features, (..., *[None] * dims, order, None), expected)


def first_axis(x: Any, dims: int, lifted: bool) -> int:
    """The place of the first spatial axis of an image or, if `lifted`, of a feature map."""
    if lifted:
        check_features(x, dims=dims)
    else:
        check_images(x, dims)
    return int(x.ndim - dims - 1 - lifted)


def each(value: int | Sequence[int], name: str, dims: int = 2) -> tuple[int, ...]:
    """A positive size for each spatial axis, from one number or one for each."""
    values = tuple(value) if isinstance(value, Sequence) else (value,) * dims
    if len(values) != dims or any(int(v) != v or v < 1 for v in values):
        count = "two" if dims == 2 else "three"
        raise ValueError(f"Expected {name} to be one or {count} positive integers, got {value!r}.")
    return tuple(map(int, values))
