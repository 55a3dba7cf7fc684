"""The size of a volume's voxels, and where it lies."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_MILLIMETRES = {"nm": 1e-6, "um": 1e-3, "micron": 1e-3, "cm": 10, "m": 1000, "meter": 1000}


class Geometry(NamedTuple):
    """A volume's `(D, H, W)`, its voxel's sides in millimetres if known, and its place if known."""

    size: tuple[int, ...]
    spacing: tuple[float, ...]
    affine: np.ndarray | None = None


def millimetres(unit: str) -> float:
    """The length of a file's unit. One that is not known counts as a millimetre."""
    for micro in "\\u00B5", "\u00b5", "\u03bc":
        unit = unit.replace(micro, "u")
    return _MILLIMETRES.get(unit.lower().removesuffix("s"), 1)


def voxel_text(spacing: Sequence[float]) -> str:
    """A voxel's size for a message."""
    return " x ".join(f"{side:.3g}" for side in spacing) + " mm"
