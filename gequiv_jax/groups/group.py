"""Groups of rotations and mirrors as small hashable values."""

import dataclasses
import re

import numpy as np

_ALIASES = {"z2": "c1", "p4": "c4", "p4m": "d4"}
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

    Example:
        >>> import gequiv_jax as gx
        >>> group = gx.Group(4, mirror=True)
        >>> str(group), group.order, group.decompose(5)
        ('p4m', 8, (True, 90.0))
    """

    rotations: int
    mirror: bool = False

    def __post_init__(self) -> None:
        if self.rotations < 1:
            raise ValueError(f"Expected at least one rotation, got {self.rotations}.")
        if self.rotations > MAX_ROTATIONS:
            raise ValueError(f"Expected at most {MAX_ROTATIONS} rotations, got {self.rotations}.")

    def __str__(self) -> str:
        name = f"{'d' if self.mirror else 'c'}{self.rotations}"
        return next((alias for alias, full in _ALIASES.items() if full == name), name)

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
        return 4 % self.rotations == 0

    @property
    def irreps(self) -> list[np.ndarray]:
        """The real irreducible representations: orthogonal matrices `[G, d, d]`, with d 1 or 2.

        They multiply as the elements do. Each is a plane turned `k` times as far as the element
        turns, or where that plane falls apart (`2 k` is 0 or N), one of its axes.
        """
        mirrored, turn = np.divmod(np.arange(self.order), self.rotations)
        sign, found = 1 - 2 * mirrored, []
        for k in range(self.rotations // 2 + 1):
            cos, sin = (
                f(2 * np.pi * k * turn / self.rotations).round(15) for f in (np.cos, np.sin)
            )
            plane = np.array([[cos, -sin * sign], [sin, cos * sign]]).transpose(2, 0, 1)
            axes = [plane[:, :1, :1], plane[:, 1:, 1:]][: 1 + self.mirror]
            found += [plane] if 2 * k % self.rotations else axes
        return found

    def decompose(self, element: int) -> tuple[bool, float]:
        """Whether an element mirrors, and its angle in degrees."""
        if not 0 <= element < self.order:
            raise ValueError(f"Expected an element of {self}, below {self.order}, got {element}.")
        mirrored, turn = divmod(int(element), self.rotations)
        return bool(mirrored), 360 * turn / self.rotations

    def contains(self, subgroup: Group) -> bool:
        """Whether every element of `subgroup` is one of ours."""
        return self.rotations % subgroup.rotations == 0 and self.mirror >= subgroup.mirror

    def embed(self, subgroup: Group) -> np.ndarray:
        """Our number for each element of `subgroup`."""
        if not self.contains(subgroup):
            raise ValueError(f"Expected a subgroup of {self}, got {subgroup}.")
        return np.arange(subgroup.order) * (self.rotations // subgroup.rotations)


GroupLike = Group | str


def get(group: GroupLike) -> Group:
    """The group that a name stands for.

    Args:
        group: "z2" (no symmetry), "p4" (quarter turns), "p4m" (those and mirrors), "cN" or "dN"
            for N up to 360 ("d1" is a mirror alone), or a `Group`, which is returned as it is.

    Example:
        >>> import gequiv_jax as gx
        >>> gx.groups.get("c8")
        Group(rotations=8, mirror=False)
    """
    if isinstance(group, Group):
        return group
    name = str(group).lower()
    match = re.fullmatch(r"([cd])([1-9]\d*)", _ALIASES.get(name, name))
    if match is None:
        raise ValueError(f"Expected a group z2, p4, p4m, cN or dN (as c8 or d1), got {group!r}.")
    return Group(int(match[2]), match[1] == "d")
