"""Layers without parameters."""

import flax.linen as nn
from jax import Array

from gequiv_jax import ops
from gequiv_jax.groups import GroupLike
from gequiv_jax.ops.sampling import Padding, Size
from gequiv_jax.orim.transform import project


class _Pool(nn.Module):
    window_shape: Size = 2
    strides: Size | None = None
    padding: Padding = "VALID"
    centered: bool = True


class MaxPool(_Pool):
    """Spatial max pooling of a feature map, equivariant at every size."""

    def __call__(self, x: Array) -> Array:
        return ops.max_pool(
            x, self.window_shape, self.strides, self.padding, centered=self.centered
        )


class AvgPool(_Pool):
    """Spatial mean pooling of a feature map, equivariant at every size."""

    def __call__(self, x: Array) -> Array:
        return ops.avg_pool(
            x, self.window_shape, self.strides, self.padding, centered=self.centered
        )


class BlurPool(nn.Module):
    """Anti-aliased pooling of a feature map, equivariant at every size."""

    strides: Size = 2
    sigma: float = 0.7

    def __call__(self, x: Array) -> Array:
        return ops.blur_pool(x, self.strides, self.sigma)


class GroupPool(nn.Module):
    """The "max" or "mean" over the group: an image that turns with the input."""

    mode: str = "max"

    def __call__(self, x: Array) -> Array:
        return ops.group_pool(x, self.mode)


class Resize(nn.Module):
    """Equivariant resizing of a feature map to exactly `size`."""

    size: Size
    method: str = "linear"

    def __call__(self, x: Array) -> Array:
        return ops.resize(x, self.size, self.method)


class Restrict(nn.Module):
    """Passes from a group to a subgroup, to which later layers stay equivariant."""

    group: GroupLike
    subgroup: GroupLike

    def __call__(self, x: Array) -> Array:
        return ops.restrict(x, self.group, self.subgroup)


class DiskMask(nn.Module):
    """Fades images to zero at their inscribed circle."""

    softness: float = 1.0

    def __call__(self, images: Array) -> Array:
        return ops.disk_mask(images, self.softness)


class Dropout(nn.Module):
    """Dropout of single values, or with `fields` of whole fields of a feature map.

    Dropping whole fields is equivariant for each draw, and dropping values only on average.
    Given an `axis_name`, the draws do not depend on the number of devices.
    """

    rate: float
    deterministic: bool | None = None
    fields: bool = False
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x: Array, deterministic: bool | None = None) -> Array:
        if nn.merge_param("deterministic", self.deterministic, deterministic) or self.rate == 0:
            return x
        axis_name = None if self.is_initializing() else self.axis_name
        shared = (-4, -3, -2) if self.fields else ()
        return ops.dropout(self.make_rng("dropout"), x, self.rate, shared, axis_name)


class MomentReadout(nn.Module):
    """The maximum over the group, then each field's moment magnitudes: invariant `[..., C * K]`."""

    family: str = "pseudo_zernike"
    order: int = 5
    disk: str = "outer"
    central: bool = False

    def __call__(self, x: Array) -> Array:
        image = ops.group_pool(x)
        found = project(image, self.family, self.order, self.disk, self.central, magnitude=True)
        return ops.merge_group(found).astype(x.dtype)
