"""Groups by name."""

import re

from gequiv_jax.groups.group import ALIASES, Group, GroupLike
from gequiv_jax.groups.volumes import AxialGroup, CubeGroup


def get(group: GroupLike) -> Group:
    """The group that a name stands for.

    Args:
        group: For images, "z2" (no symmetry), "p4" (quarter turns), "p4m" (those and mirrors), or
            "cN" or "dN" for N up to 360 ("d1" is a mirror alone). For volumes, "z3" (no symmetry),
            "o" (the cube's rotations), "oh" (those and mirrors), or "p4z", "p4mz", "c2z", "d1z" or
            "d2z", which keep the depth axis. A `Group` is returned as it is.

    Example:
        >>> import gequiv_jax as gx
        >>> gx.groups.get("c8")
        Group(rotations=8, mirror=False)
    """
    if isinstance(group, Group):
        return group
    name = str(group).lower()
    if name in ("o", "oh"):
        return CubeGroup(name == "oh")
    if name == "z3":
        return AxialGroup(1)
    flat = name.removesuffix("z")
    match = re.fullmatch(r"([cd])([1-9]\d*)", ALIASES.get(flat, flat))
    if match is None:
        raise ValueError(
            "Expected a group z2, p4, p4m, cN or dN (as c8 or d1), or for volumes z3, o, oh, p4z "
            f"or p4mz, got {group!r}."
        )
    return (Group if flat == name else AxialGroup)(int(match[2]), match[1] == "d")
