"""A band-limited basis for kernels, which can be turned by any angle."""

import functools

import numpy as np

from gequiv_jax.groups import Group

RING_WIDTH = 0.6
OUTER_RING_WIDTH = 0.45


def _rings(size: int) -> list[tuple[float, float, int]]:
    """The radius, width and highest angular frequency of each ring."""
    if size <= 2:
        return [(0.5**0.5 * (size - 1), RING_WIDTH, size - 1)]
    *inner, outer = np.arange((size - 1) / 2 % 1, size / 2)
    rings = [(r, RING_WIDTH if r else 1e-3, int(min(2 * r, r + 1))) for r in inner]
    return [*rings, (outer, OUTER_RING_WIDTH, max(2, int(outer)))]


@functools.lru_cache(maxsize=64)
def ring_basis(size: int, group: Group) -> np.ndarray:
    """Gaussian rings times circular harmonics, moved by each element: `[G, size * size, B]`.

    Each function has a squared norm of 1, on average over all angles.
    """
    rows, columns = np.mgrid[:size, :size].reshape(2, -1) - (size - 1) / 2
    radius, angle = np.hypot(rows, columns), np.arctan2(-rows, columns)
    elements = map(group.decompose, range(group.order))
    angles = np.stack(
        [np.pi - angle + np.deg2rad(d) if m else angle - np.deg2rad(d) for m, d in elements]
    )
    functions = []
    for ring, width, highest in _rings(size):
        for frequency in range(highest + 1):
            profile = np.exp(-0.5 * ((radius - ring) / width) ** 2)
            if frequency:
                profile[radius == 0] = 0
            wave = profile / np.linalg.norm(profile) * np.exp(1j * frequency * angles)
            functions += [wave.real * 2**0.5, wave.imag * 2**0.5] if frequency else [wave.real]
    return np.stack(functions, axis=-1)
