"""Where a sliding window samples an axis. Convolutions and pooling share this rule."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from gequiv_jax import groups, shapes
from gequiv_jax.groups import GroupLike

Size = int | Sequence[int]
PoolPadding = Literal["SAME", "VALID"] | int | Sequence[int | Sequence[int]]
Padding = PoolPadding | Literal["CIRCULAR", "REFLECT"]


class Sampling(NamedTuple):
    """`outputs` windows, one wider if `widened`, on an axis padded (or if negative, cropped)."""

    outputs: int
    before: int
    after: int
    widened: bool


def dims_of(group: GroupLike | None, size: Size = 1, features: Any = None) -> int:
    """The number of spatial axes: the group's, or with none 2, unless the `size` has three.

    Refuses to guess for `features` that look like a batch of volumes on the cube's groups.
    """
    if group is not None:
        return groups.get(group).dims
    if isinstance(size, Sequence):
        return 3 if len(size) == 3 else 2
    if features is not None and features.ndim >= 6 and features.shape[-2] in (24, 48):
        raise ValueError(
            f"Expected group= for a feature map of shape {features.shape}, to tell whether it "
            "holds volumes or images."
        )
    return 2


def _explicit(padding: Padding, centered: bool, dims: int) -> list[tuple[int, int]]:
    axes = [padding] * dims if isinstance(padding, int) else list(padding)
    pairs: list[Any] = [(p, p) if isinstance(p, int) else tuple(p) for p in axes]
    if isinstance(padding, str) or [len(p) for p in pairs] != [2] * dims:
        raise ValueError(
            "Expected padding 'SAME', 'VALID', a number, one for each axis or, for a convolution, "
            f"'CIRCULAR' or 'REFLECT', got {padding!r}."
        )
    if centered and any(low != high for low, high in pairs):
        raise ValueError(f"Expected equal padding on both sides of an axis, got {padding!r}.")
    return [(int(low), int(high)) for low, high in pairs]


def sample(
    sizes: Sequence[int],
    windows: Sequence[int],
    strides: Sequence[int],
    padding: Padding,
    centered: bool,
) -> list[Sampling]:
    """The sampling of each axis, with Flax's output sizes.

    Centred, the windows lie symmetrically about the middle. When an odd number of pixels is
    left over they cannot, so each window grows by one pixel.
    """
    dims = len(sizes)
    pads = [(0, 0)] * dims if padding in ("SAME", "VALID") else _explicit(padding, centered, dims)
    result = []
    for size, window, stride, (low, high) in zip(sizes, windows, strides, pads, strict=True):
        if padding == "SAME":
            outputs = math.ceil(size / stride)
        else:
            outputs = (size + low + high - window) // stride + 1
        if outputs < 1 and size == 0:
            result.append(Sampling(0, 0, 0, False))
            continue
        if outputs < 1:
            raise ValueError(
                f"Expected an input no smaller than the {shapes.as_text(windows)} window, got "
                f"{shapes.as_text(sizes)}. Use larger images or 'SAME' padding."
            )
        slack = size - (outputs - 1) * stride - window
        if centered:
            result.append(Sampling(outputs, -(slack // 2), -(slack // 2), slack % 2 == 1))
        else:
            before = max(-slack, 0) // 2 if padding == "SAME" else low
            result.append(Sampling(outputs, before, -slack - before, False))
    return result
