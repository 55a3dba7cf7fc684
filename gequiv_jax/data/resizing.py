"""Scaling an image onto a canvas, about its middle and without distortion."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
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
        total += values[rows] * weight.reshape(-1, *[1] * (values.ndim - 1))
    return total


def matrices(size: tuple[int, ...], wanted: tuple[int, ...]) -> list[np.ndarray]:
    """`contain` as a matrix `[wanted, size]` for each axis, to apply to `pixels - fill`."""
    step, found = max(size[0] / wanted[0], size[1] / wanted[1]), []
    for old, new in zip(size, wanted, strict=True):
        taps, weights, factor = _triangles(old, new, step)
        found.append(_along_rows(np.eye(old), taps, weights) * factor[:, None])
    return found


def _scaled(
    pixels: np.ndarray, size: tuple[int, ...], steps: Sequence[float], fill: ArrayLike
) -> np.ndarray:
    """An image sampled these `steps` apart on each axis, with the colour `fill` beyond its edge."""
    sums, totals, factors = pixels, np.ones(()), np.ones(())
    for axis, (wanted, step) in enumerate(zip(size, steps, strict=True)):
        taps, weights, factor = _triangles(pixels.shape[axis], wanted, step)
        sums = _along_rows(sums.swapaxes(0, axis), taps, weights).swapaxes(0, axis)
        totals, factors = totals[..., None] * weights.sum(1), factors[..., None] * factor
    return (sums - totals[..., None] * fill) * factors[..., None] + fill


def contain(
    pixels: np.ndarray, size: tuple[int, ...], fill: np.ndarray, least_step: float = 0
) -> np.ndarray:
    """Scales `[H, W, C]` until it just fits `size`, and gives the rest the colour `fill`.

    A new pixel spans at least `least_step` of the old ones.
    """
    step = max(least_step, *np.divide(pixels.shape[:-1], size))
    return _scaled(pixels, size, [step] * len(size), fill)


def nearest(values: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Stretches the first axes to `size`, and makes no new value."""
    pairs = zip(values.shape, size, strict=False)
    return values[np.ix_(*((2 * np.arange(new) + 1) * old // (2 * new) for old, new in pairs))]


def stretched(pixels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Stretches each axis to `size`. The type stays, and so does what is missing."""
    known = np.ma.filled(pixels, np.ma.filled(pixels.mean(), 0).item())
    values = _scaled(known, size, np.divide(pixels.shape[:-1], size).tolist(), 0)
    values = (np.rint(values) if pixels.dtype.kind == "u" else values).astype(pixels.dtype)
    if np.ma.is_masked(pixels):
        return np.ma.masked_array(values, nearest(np.ma.getmaskarray(pixels), size))
    return values


def cover(pixels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Scales `[H, W, C]` until it just covers `size`, and keeps its middle."""
    height, width = pixels.shape[:2]
    scale = min(height / size[0], width / size[1])
    top, left = max(0, height - scale * size[0]) / 2, max(0, width - scale * size[1]) / 2
    box = left, top, width - left, height - top
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(pixels, 2, 0))
    resized = (plane.resize((size[1], size[0]), Image.Resampling.BILINEAR, box) for plane in planes)
    return np.dstack(list(map(np.asarray, resized)))
