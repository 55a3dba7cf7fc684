"""The groups of volumes `[D, H, W]`: turns about the depth axis, and the cube's symmetries."""

import dataclasses
import functools
import itertools
from typing import ClassVar

import numpy as np

from gequiv_jax.groups.group import Group


@dataclasses.dataclass(frozen=True)
class AxialGroup(Group):
    """A plane's group, which moves every slice alike: for voxels that are not cubes.

    It has 1, 2 or 4 rotations, and numbers its elements as `Group` does.
    """

    dims: ClassVar[int] = 3

    def __post_init__(self) -> None:
        if self.rotations not in (1, 2, 4):
            raise ValueError(f"Expected 1, 2 or 4 turns about the depth, got {self.rotations}.")

    def __str__(self) -> str:
        return "z3" if self.order == 1 else f"{super().__str__()}z"

    @property
    def plain(self) -> Group:
        return AxialGroup(1)

    @property
    def matrices(self) -> np.ndarray:
        found = np.tile(np.eye(3), (self.order, 1, 1))
        found[:, 1:, 1:] = self.plane(1)
        return found


@dataclasses.dataclass(frozen=True)
class CubeGroup(Group):
    """The cube's 24 rotations, or with mirrors its 48 symmetries: the signed permutations of axes.

    Element `m * 24 + r` mirrors left and right if `m` is 1, then turns by `matrices[r]`.
    """

    rotations: int = dataclasses.field(default=24, init=False, repr=False)

    dims: ClassVar[int] = 3

    def __str__(self) -> str:
        return "oh" if self.mirror else "o"

    @property
    def table(self) -> np.ndarray:
        return _table(self)

    @property
    def grid_elements(self) -> tuple[int, ...]:
        return tuple(range(self.order))

    @property
    def mixed_axes(self) -> int:
        return 3

    @property
    def plain(self) -> Group:
        return AxialGroup(1)

    @property
    def matrices(self) -> np.ndarray:
        return _cube_matrices()[: self.order]

    @property
    def irreps(self) -> list[np.ndarray]:
        """The real irreducible representations: five, or with mirrors ten."""
        permutations = np.abs(self.matrices)
        odd, mirrored = np.linalg.det([permutations, self.matrices])[..., None, None]
        across = np.array([[1, -1, 0], [1, 1, -2]]) / np.sqrt([[2], [6]])
        found = [odd * odd, odd, across @ permutations @ across.T]
        found += [self.matrices, odd * self.matrices]
        return found + [mirrored * irrep for irrep in found if self.mirror]

    def decompose(self, element: int) -> tuple[bool, float]:
        """Whether an element mirrors, and its angle in degrees about its own axis."""
        mirrored, _ = super().decompose(element)
        cosine = (np.trace(self.matrices[element % self.rotations]) - 1) / 2
        return mirrored, float(np.rad2deg(np.arccos(cosine)).round())


@functools.cache
def _cube_matrices() -> np.ndarray:
    signs = np.array(list(itertools.product((1.0, -1.0), repeat=3)))
    signed = np.concatenate([p * signs[:, None] for p in itertools.permutations(np.eye(3))])
    turns = signed[np.linalg.det(signed) > 0]
    found = np.concatenate([turns, turns * (1, 1, -1)])
    found.flags.writeable = False
    return found


@functools.cache
def _table(group: CubeGroup) -> np.ndarray:
    table = group.numbers(group.matrices[:, None] @ group.matrices)
    table.flags.writeable = False
    return table
