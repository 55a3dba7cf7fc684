"""Numbered objects: how a model is taught to tell them apart, and how they are scored.

A pixel's depth runs from 0 at its object's edge to 1 at the point furthest inside. The deep parts
of touching objects do not touch, so they seed a watershed.
"""

import numpy as np
from scipy import ndimage, special

SEED_DEPTH = 0.5
_LEVELS, _SPECK = 2**16 - 1, 4
# A larger map is flooded in strips of this many pixels, which see so many rows beyond their own.
_STRIP_PIXELS, _HALO = 2**22, 128


def depths(labels: np.ndarray) -> np.ndarray:
    """For objects `[H, W]` numbered from 1: 1 plus the depth in them, and 0 elsewhere."""
    found = np.zeros(labels.shape, np.float32)
    for number, box in enumerate(ndimage.find_objects(labels), 1):
        box = tuple(slice(max(0, side.start - 1), side.stop + 1) for side in box)
        inside = labels[box] == number
        distance = ndimage.distance_transform_edt(inside)[inside] - 0.5
        found[box][inside] = 1 + distance / distance.max()
    return found


def relief(logits: np.ndarray) -> np.ndarray:
    """Logits of background, edge and middle as uint16: 0 outside, and else rising with depth."""
    background, edge, middle = np.moveaxis(logits, -1, 0)
    depth = 1 + special.expit(middle - edge) * (_LEVELS - 1)
    return np.where(np.logaddexp(edge, middle) > background, depth, 0).astype(np.uint16)


def _seeds(heights: np.ndarray) -> np.ndarray:
    """The deep parts, numbered. Specks do not count, unless the others are as small."""
    labels = np.greater(heights, SEED_DEPTH * _LEVELS, np.empty(heights.shape, np.int32))
    if count := ndimage.label(labels, np.ones((3,) * labels.ndim), labels):
        strips = np.array_split(labels, 1 + labels.size // _STRIP_PIXELS)
        areas = sum(np.bincount(strip.ravel(), minlength=count + 1) for strip in strips)[1:]  # type: ignore[index]
        kept = np.r_[False, areas >= min(_SPECK, np.median(areas) / _SPECK)]
        numbers = np.cumsum(kept) * kept
        for strip in strips:
            strip[:] = numbers[strip]
    return labels


def separated(heights: np.ndarray) -> np.ndarray:
    """The objects of a `relief` `[H, W]`, numbered from 1.

    A piece of foreground with no deep part is one object, unless it is a speck.
    """
    from skimage import morphology, segmentation

    labels = _seeds(heights)
    tall, count = max(_HALO, _STRIP_PIXELS // heights[0].size), labels.max()
    for top in range(0, len(heights), tall):
        rows = slice(max(0, top - _HALO), top + tall + _HALO)
        own, inside = slice(top - rows.start, top - rows.start + tall), heights[rows] > 0
        flooded = segmentation.watershed(~heights[rows], labels[rows], mask=inside)
        left = inside & (flooded == 0)
        pieces = ndimage.label(morphology.remove_small_objects(left, max_size=_SPECK**left.ndim))[0]
        pieces, present = pieces[own], np.union1d(pieces[own], 0)
        numbers = np.where(pieces, count + np.searchsorted(present, pieces), flooded[own])
        labels[top : top + tall], count = numbers, count + len(present) - 1
    return labels


def f1(found: np.ndarray, truth: np.ndarray) -> float:
    """The F1 of objects `[H, W]`, numbered from 1 without gaps, matched at an IoU above a half."""
    both, most = (found > 0) & (truth > 0), int(truth.max()) + 1
    pairs, shared = np.unique(found[both].astype(np.int64) * most + truth[both], return_counts=True)
    areas = np.bincount(found.ravel())[pairs // most] + np.bincount(truth.ravel())[pairs % most]
    total = int(found.max()) + most - 1
    return 2 * int((3 * shared > areas).sum()) / total if total else 1.0
