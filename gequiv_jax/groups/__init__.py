"""The cyclic and dihedral groups, and how they move images and feature maps."""

from gequiv_jax.groups.actions import act_on_features, act_on_image, orbit, rotate, warp
from gequiv_jax.groups.group import Group, GroupLike, get

__all__ = [
    "Group", "GroupLike", "act_on_features", "act_on_image", "get", "orbit", "rotate", "warp",
]  # fmt: skip
