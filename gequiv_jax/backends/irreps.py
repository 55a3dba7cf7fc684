"""The tables of a group's Fourier transform, built once in float64 NumPy."""

import functools
from typing import NamedTuple

import numpy as np

from gequiv_jax.groups import Group

# The transform has a term to compile for each pair of elements.
MAX_ORDER = 16


class Blocks(NamedTuple):
    """The `n` representations of one dimension `d`, whose products run as one batch.

    Attributes:
        basis: `[n, rows, d, G]`, orthonormal. Without mirrors, one row of a plane's matrix
            determines the other, and is all that is kept.
        matrices: `[n, G, d, d]`.
    """

    basis: np.ndarray
    matrices: np.ndarray


@functools.cache
def blocks(group: Group) -> tuple[Blocks, ...]:
    """The group's representations by dimension."""
    found = []
    for d in sorted({irrep.shape[1] for irrep in group.irreps}):
        matrices = np.stack([irrep for irrep in group.irreps if irrep.shape[1] == d])
        basis = matrices.transpose(0, 2, 3, 1)[:, : 1 + group.mirror]
        found.append(Blocks(basis * np.sqrt(d / group.order), matrices))
    return tuple(found)


def turned_taps(group: Group, size: int) -> np.ndarray:
    """`[G, size * size]`: the tap to which each element moves each tap of a square kernel."""
    taps = np.arange(size * size).reshape(size, size)
    moved = (group.move_pixels(taps, g, 0) if size > 1 else taps for g in group.inverses)
    return np.stack([copy.ravel() for copy in moved])
