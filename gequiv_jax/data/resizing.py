"""Scaling an image onto a canvas, about its middle and without distortion."""

import numpy as np
from PIL import Image

# Weights are whole multiples of 1 / _STEPS. Sums of whole pixel values are then exact in float64,
# whatever their order, so that a turned image gives the turned result bit for bit.
_STEPS = 1024


def _triangles(size: int, wanted: int, step: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """On one axis: each output's source pixels and their weights, and a factor for their sum."""
    middle, reach = (size - 1) / 2, max(step, 1)
    places: np.ndarray = (np.arange(wanted) - (wanted - 1) / 2) * step
    covered = np.clip((size / 2 - np.abs(places)) / step + 0.5, 0, 1)
    places = places.clip(-middle, middle)[:, None]
    taps = np.floor(places + middle - reach).astype(int) + np.arange(int(2 * reach) + 3)
    weights = np.rint(_STEPS * np.clip(1 - np.abs(taps - middle - places) / reach, 0, 1))
    weights *= (taps >= 0) & (taps < size)
    return taps.clip(0, size - 1), weights, covered / weights.sum(1)


def _along_rows(values: np.ndarray, taps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    total = np.zeros((len(taps), *values.shape[1:]))
    for rows, weight in zip(taps.T, weights.T, strict=True):
        total += values[rows] * weight[:, None, None]
    return total


def matrices(size: tuple[int, ...], wanted: tuple[int, ...]) -> list[np.ndarray]:
    """`contain` as a matrix `[wanted, size]` for each axis, to apply to `pixels - fill`."""
    step, found = max(size[0] / wanted[0], size[1] / wanted[1]), []
    for old, new in zip(size, wanted, strict=True):
        taps, weights, factor = _triangles(old, new, step)
        found.append(_along_rows(np.eye(old)[..., None], taps, weights)[..., 0] * factor[:, None])
    return found


def contain(pixels: np.ndarray, size: tuple[int, int], fill: np.ndarray) -> np.ndarray:
    """Scales `[H, W, C]` until it just fits `size`, and gives the rest the colour `fill`."""
    step = max(pixels.shape[0] / size[0], pixels.shape[1] / size[1])
    *down, row_factor = _triangles(pixels.shape[0], size[0], step)
    *across, column_factor = _triangles(pixels.shape[1], size[1], step)
    sums = _along_rows(_along_rows(pixels, *down).swapaxes(0, 1), *across).swapaxes(0, 1)
    sums -= np.outer(down[1].sum(1), across[1].sum(1))[..., None] * fill
    return sums * np.outer(row_factor, column_factor)[..., None] + fill


def cover(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Scales `[H, W, C]` until it just covers `size`, and keeps its middle."""
    height, width = pixels.shape[:2]
    scale = min(height / size[0], width / size[1])
    top, left = max(0, height - scale * size[0]) / 2, max(0, width - scale * size[1]) / 2
    box = left, top, width - left, height - top
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(pixels, 2, 0))
    resized = (plane.resize(size[::-1], Image.Resampling.BILINEAR, box) for plane in planes)
    return np.dstack(list(map(np.asarray, resized)))
