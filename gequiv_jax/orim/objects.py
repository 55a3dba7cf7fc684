"""Moments of every object in a label image, each on a disk of its own."""

import functools

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from gequiv_jax.orim.basis import weights
from gequiv_jax.orim.families import FamilyName, indices
from gequiv_jax.orim.moving import pixel_sums

# Objects are cut into runs of pixels, which go through in blocks. So one program serves all sizes.
_RUN, _BLOCK = 64, 128


@functools.partial(jax.jit, static_argnums=(0, 1))
def _block_sums(family: FamilyName, order: int, block: Array) -> Array:
    values, down, right, radius = block
    return pixel_sums(values, down, right, radius, family, order)


def object_invariants(
    labels: ArrayLike,
    image: ArrayLike | None = None,
    family: FamilyName = "zernike",
    order: int = 9,
) -> np.ndarray:
    """The magnitudes of each object's moments, which shifts, turns and mirrors leave as they are.

    An object's disk lies on the centroid of its shape, and reaches half a pixel past the centre of
    its furthest pixel. Other objects on that disk do not count. This takes NumPy arrays, and cannot
    be traced.

    Args:
        labels: `[H, W]`, whole numbers. 0 is the background, and each other number one object.
        image: `[H, W]` or `[H, W, C]`, for moments of intensity. Without it they are of shape.
        family: As in `moments`, and so is `order`.

    Returns:
        Float32 `[N, K]`, or for an image with bands `[N, C, K]`: a row for each number that occurs,
        in rising order. A NaN in an object makes its row NaN.

    >>> import numpy as np, gequiv_jax as gx
    >>> labels = np.zeros((20, 20), int)
    >>> labels[1:4, 2:9], labels[9:16, 12:15] = 1, 5
    >>> first, second = gx.orim.object_invariants(labels, order=4)
    >>> first.shape, np.allclose(first, second, atol=1e-6)
    ((9,), True)
    """
    labels, count = np.asarray(labels), len(indices(family, order))
    pixels = np.broadcast_to(np.float32(1), labels.shape) if image is None else np.asanyarray(image)
    if labels.ndim != 2 or pixels.shape[:2] != labels.shape or pixels.ndim > 3:
        raise ValueError(
            f"Expected labels [H, W] and an image of their size, got {labels.shape} and "
            f"{pixels.shape}."
        )
    places = np.flatnonzero(labels != 0)
    numbers = labels.ravel()[places]
    if not len(places):
        return np.zeros((0, *pixels.shape[2:], count), np.float32)
    if numbers.min() < 0 or (labels.dtype.kind == "f" and (numbers != np.rint(numbers)).any()):
        raise ValueError("Expected labels that are whole numbers of 0 or more.")
    ranks = np.argsort(numbers, kind="stable")
    numbers, (rows, columns) = numbers[ranks], np.divmod(places[ranks], labels.shape[1])
    firsts = np.flatnonzero(np.r_[True, numbers[1:] != numbers[:-1]])
    areas = np.diff(firsts, append=len(numbers))
    down, right = (x - (np.add.reduceat(x, firsts) / areas).repeat(areas) for x in (rows, columns))
    radii = np.maximum.reduceat(down**2 + right**2, firsts) ** 0.5 + 0.5

    runs = -(-areas // _RUN)
    starts, total = np.cumsum(runs) - runs, runs.sum()
    slots = np.arange(len(numbers)) + (starts * _RUN - firsts).repeat(areas)
    table = np.zeros((4, -(-total // _BLOCK) * _BLOCK, _RUN), np.float32)
    table[1].ravel()[slots], table[2].ravel()[slots], table[3] = down, right, 1
    table[3, :total] = radii.repeat(runs)[:, None]
    found = []
    for band in np.ma.filled(pixels[rows, columns].astype("f4"), np.nan).reshape(len(rows), -1).T:
        table[0].ravel()[slots] = band
        blocks = np.split(table, table.shape[1] // _BLOCK, axis=1)
        sums = np.concatenate([_block_sums(family, order, block) for block in blocks], axis=1)
        found.append(np.hypot(*np.add.reduceat(sums[:, :total], starts, axis=1, dtype=float)))
    moments = np.stack(found, 1) * weights(family, order, 1) / radii[:, None, None] ** 2
    return moments.reshape(len(areas), *pixels.shape[2:], count).astype(np.float32)
