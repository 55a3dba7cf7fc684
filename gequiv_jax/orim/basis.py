"""Basis tensors for a disk that does not move, built once in float64."""

import functools
import math
from typing import Literal

import numpy as np

from gequiv_jax.orim.families import FAMILIES, FamilyName, indices, radial

Disk = Literal["outer", "inner"]

# A pixel on the rim counts as inside, whichever way its radius rounds.
RIM = 1 + 1e-6
# A pixel that holds the origin has no one angle. Fourier-Mellin functions do not vanish there,
# so those with q > 0 fade to zero within this many pixels of it.
CORE = 0.5


def disk_radius(size: tuple[int, ...], disk: Disk, radius: float | None) -> float:
    """The radius in pixels: as given, or that of the "outer" or "inner" disk."""
    if disk not in ("outer", "inner"):
        raise ValueError(f"Expected the disk 'outer' or 'inner', got {disk!r}.")
    if radius is None:
        return (math.hypot(*size) if disk == "outer" else min(size)) / 2
    if not radius > 0:
        raise ValueError(f"Expected a positive radius, got {radius}.")
    return float(radius)


def weights(family: FamilyName, order: int, radius: float) -> np.ndarray:
    """The factor of each moment: `(p + 1) / pi` times a pixel's area in the unit disk."""
    return np.array([p + 1 for p, _ in indices(family, order)]) / (np.pi * radius**2)


@functools.lru_cache(maxsize=8)
def basis(
    size: tuple[int, ...],
    family: FamilyName,
    order: int,
    disk: Disk = "outer",
    center: tuple[float, float] | None = None,
    radius: float | None = None,
) -> np.ndarray:
    """The functions `R[p, q](r) * exp(i q theta)` at every pixel, and zero outside the disk.

    `r` is the distance from the centre over the radius, and `theta` is `atan2(row, column)` from
    the centre.

    Args:
        size: `(H, W)`.
        family: As in `moments`, like the remaining arguments.
        order: The highest `p`.
        disk: "outer" or "inner".
        center: A tuple `(row, column)`; by default the middle.
        radius: In pixels; by default that of the `disk`.

    Returns:
        A read-only complex128 NumPy array `[H, W, K]`, ordered as `indices` is.
    """
    pairs, radius = indices(family, order), disk_radius(size, disk, radius)
    row, column = center or ((size[0] - 1) / 2, (size[1] - 1) / 2)
    offset = np.arange(size[1]) - column + 1j * (np.arange(size[0])[:, None] - row)
    distance = np.abs(offset)
    inside = distance <= radius * RIM
    radii, ring = np.unique(distance[inside] / radius, return_inverse=True)
    core = 1e-30 if FAMILIES[family].lead else CORE
    direction = offset[inside] / np.maximum(distance[inside], core)
    waves = [direction**q for q in range(order + 1)]
    table = np.zeros((len(pairs), *size), np.complex128)
    for function, (p, q) in zip(table, pairs, strict=True):
        function[inside] = radial(family, p, q, radii)[ring] * waves[q]
    table.flags.writeable = False
    return np.moveaxis(table, 0, -1)
