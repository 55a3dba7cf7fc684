"""Groups of the plane and of volumes, and how they move images, feature maps and vectors."""

from gequiv_jax.groups.actions import act_on_features, act_on_image, orbit, rotate, warp
from gequiv_jax.groups.group import Group, GroupLike
from gequiv_jax.groups.names import get
from gequiv_jax.groups.volumes import AxialGroup, CubeGroup

__all__ = [
    "AxialGroup", "CubeGroup", "Group", "GroupLike", "act_on_features", "act_on_image", "get",
    "orbit", "rotate", "warp",
]  # fmt: skip
