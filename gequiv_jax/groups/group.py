"""Groups of rotations and mirrors as small hashable values."""

import dataclasses
import functools
from typing import Any, ClassVar

import numpy as np

ALIASES = {"z2": "c1", "p4": "c4", "p4m": "d4"}
# A kernel stack grows with the square of the order, and no kernel resolves steps under a degree.
MAX_ROTATIONS = 360


@dataclasses.dataclass(frozen=True)
class Group:
    """The cyclic group C_N of N rotations, or with mirrors the dihedral group D_N.

    Element `m * N + r` mirrors left and right if `m` is 1, then turns anticlockwise by
    `r / N` of a full turn. Element 0 is the identity. A group is a hashable value, so it can be a
    static argument of `jax.jit` or a field of a module.

    Attributes:
        rotations: N, from 1 to 360.
        mirror: Whether mirrors belong to it, which doubles its order.
        dims: The number of spatial axes: 2, or 3 for a group of volumes.

    Example:
        >>> import gequiv_jax as gx
        >>> group = gx.Group(4, mirror=True)
        >>> str(group), group.order, group.decompose(5)
        ('p4m', 8, (True, 90.0))
    """

    rotations: int
    mirror: bool = False

    dims: ClassVar[int] = 2

    def __post_init__(self) -> None:
        if self.rotations < 1:
            raise ValueError(f"Expected at least one rotation, got {self.rotations}.")
        if self.rotations > MAX_ROTATIONS:
            raise ValueError(f"Expected at most {MAX_ROTATIONS} rotations, got {self.rotations}.")

    def __str__(self) -> str:
        name = f"{'d' if self.mirror else 'c'}{self.rotations}"
        return next((alias for alias, full in ALIASES.items() if full == name), name)

    @property
    def order(self) -> int:
        """The number of elements, which is the length of a feature map's G axis."""
        return self.rotations * (1 + self.mirror)

    @property
    def table(self) -> np.ndarray:
        """`table[g, h]` is the element that does `h`, then `g`."""
        mirrored, turn = np.divmod(np.arange(self.order), self.rotations)
        turns = (turn[:, None] + (1 - 2 * mirrored[:, None]) * turn) % self.rotations
        return (mirrored[:, None] ^ mirrored) * self.rotations + turns

    @property
    def inverses(self) -> np.ndarray:
        """`inverses[g]` undoes `g`."""
        return self.table.argmin(axis=1)

    @property
    def grid_elements(self) -> tuple[int, ...]:
        """The elements that move pixels onto pixels, under which equivariance is exact."""
        return tuple(g for g in range(self.order) if 4 * g % self.rotations == 0)

    @property
    def on_grid(self) -> bool:
        """Whether every element moves pixels onto pixels."""
        return len(self.grid_elements) == self.order

    @property
    def mixed_axes(self) -> int:
        """How many of the last spatial axes its turns carry into each other."""
        return 2 if self.rotations > 2 else 0

    @property
    def plain(self) -> Group:
        """The group with no symmetry, on as many axes."""
        return Group(1)

    def plane(self, frequency: int) -> np.ndarray:
        """`[G, 2, 2]`: a plane that turns `frequency` times as far as each element does."""
        mirrored, turn = np.divmod(np.arange(self.order), self.rotations)
        angle, sign = 2 * np.pi * frequency * turn / self.rotations, 1 - 2 * mirrored
        cos, sin = np.cos(angle).round(15), np.sin(angle).round(15)
        return np.array([[cos, -sin * sign], [sin, cos * sign]]).transpose(2, 0, 1)

    @property
    def matrices(self) -> np.ndarray:
        """`[G, dims, dims]`: how each element moves a vector, in the order of an array's axes."""
        return self.plane(1)

    @property
    def irreps(self) -> list[np.ndarray]:
        """The real irreducible representations: orthogonal matrices `[G, d, d]`.

        They multiply as the elements do. Each is a `plane`, or where that falls apart (twice its
        frequency is 0 or N), one of its axes.
        """
        found = []
        for k in range(self.rotations // 2 + 1):
            plane = self.plane(k)
            axes = [plane[:, :1, :1], plane[:, 1:, 1:]][: 1 + self.mirror]
            found += [plane] if 2 * k % self.rotations else axes
        return found

    def decompose(self, element: int) -> tuple[bool, float]:
        """Whether an element mirrors, and its angle in degrees."""
        if not 0 <= element < self.order:
            raise ValueError(f"Expected an element of {self}, below {self.order}, got {element}.")
        mirrored, turn = divmod(int(element), self.rotations)
        return bool(mirrored), 360 * turn / self.rotations

    def move_pixels(self, x: Any, element: int, first: int) -> Any:
        """Moves the spatial axes from `first` on by a grid element, in NumPy or in JAX."""
        matrix, first = _matrices(self)[element].round(), first % x.ndim
        axes = list(range(x.ndim))
        axes[first : first + self.dims] = (first + np.abs(matrix).argmax(1)).tolist()
        flips = (slice(None, None, int(sign)) for sign in matrix.sum(1))
        return x.transpose(axes)[(slice(None),) * first + tuple(flips)]

    def move_orientations(self, x: Any, element: int) -> Any:
        """Moves entry `h` of `[..., G, C]` to `element * h`, in NumPy or in JAX."""
        return x[..., self.table[self.inverses[element]], :]

    def numbers(self, matrices: np.ndarray) -> np.ndarray:
        """The element that has each of these matrices, or -1 if none has."""
        same = (np.abs(matrices[..., None, :, :] - self.matrices) < 1e-9).all((-2, -1))
        return np.where(same.any(-1), same.argmax(-1), -1)

    def contains(self, subgroup: Group) -> bool:
        """Whether every element of `subgroup` is one of ours."""
        return self.dims == subgroup.dims and bool(self.numbers(subgroup.matrices).min() >= 0)

    def embed(self, subgroup: Group) -> np.ndarray:
        """Our number for each element of `subgroup`."""
        if not self.contains(subgroup):
            raise ValueError(f"Expected a subgroup of {self}, got {subgroup}.")
        return self.numbers(subgroup.matrices)


@functools.lru_cache(maxsize=64)
def _matrices(group: Group) -> np.ndarray:
    """Kept for `move_pixels`, which needs one of them at a time."""
    return group.matrices


GroupLike = Group | str
