"""Layers without parameters."""

import flax.linen as nn
from jax import Array

from gequiv_jax import ops
from gequiv_jax.groups import GroupLike
from gequiv_jax.ops.fields import PoolMode
from gequiv_jax.ops.sampling import PoolPadding, Size, dims_of
from gequiv_jax.ops.spatial import ResizeMethod
from gequiv_jax.orim.basis import Disk
from gequiv_jax.orim.families import FamilyName
from gequiv_jax.orim.transform import project
from gequiv_jax.orim.volumes import volume_invariants


class _Pool(nn.Module):
    window_shape: Size = 2
    strides: Size | None = None
    padding: PoolPadding = "VALID"
    centered: bool = True
    group: GroupLike | None = None


class MaxPool(_Pool):
    """`ops.max_pool` of a feature map `[..., H, W, G, C]`, equivariant at every size.

    Attributes:
        window_shape: One size, or one for each axis. A window grows by a pixel where it could not
            otherwise lie symmetrically.
        strides: By default the window's size. In `flax.linen.max_pool` the default is 1.
        padding: "VALID", "SAME", or a number of pixels for both sides.
        centered: If False, samples as Flax does, which is not equivariant at every size.
        group: With a group of volumes, it pools along three axes.
    """

    def __call__(self, x: Array) -> Array:
        return ops.max_pool(
            x,
            self.window_shape,
            self.strides,
            self.padding,
            centered=self.centered,
            group=self.group,
        )


class AvgPool(_Pool):
    """`ops.avg_pool` of a feature map `[..., H, W, G, C]`, equivariant at every size.

    It has the attributes of `MaxPool`. Unlike in `flax.linen.avg_pool`, strides default to the
    window's size, and padding does not count towards the mean.
    """

    def __call__(self, x: Array) -> Array:
        return ops.avg_pool(
            x,
            self.window_shape,
            self.strides,
            self.padding,
            centered=self.centered,
            group=self.group,
        )


class BlurPool(nn.Module):
    """`ops.blur_pool` of a feature map `[..., H, W, G, C]`: the pooling for turns off the grid.

    Attributes:
        strides: One number, or one for each axis.
        sigma: The Gaussian blur's standard deviation, in pixels of the input.
        group: With a group of volumes, it pools along three axes.
    """

    strides: Size = 2
    sigma: float = 0.7
    group: GroupLike | None = None

    def __call__(self, x: Array) -> Array:
        return ops.blur_pool(x, self.strides, self.sigma, group=self.group)


class GroupPool(nn.Module):
    """A feature map `[..., H, W, G, C]` to an image `[..., H, W, C]` that turns with the input.

    Attributes:
        mode: The "max" or the "mean" over the orientations.
    """

    mode: PoolMode = "max"

    def __call__(self, x: Array) -> Array:
        return ops.group_pool(x, self.mode)


class Resize(nn.Module):
    """`ops.resize` of a feature map `[..., H, W, G, C]`, which is equivariant.

    Attributes:
        size: The exact size of the result: one number, or `(height, width)`.
        method: "linear" or "cubic".
        group: With a group of volumes, it resizes three axes.
    """

    size: Size
    method: ResizeMethod = "linear"
    group: GroupLike | None = None

    def __call__(self, x: Array) -> Array:
        return ops.resize(x, self.size, self.method, group=self.group)


class Restrict(nn.Module):
    """`ops.restrict`: reads `[..., H, W, G, C]` as `[..., H, W, S, C * G / S]`.

    Attributes:
        group: The input's group, of order G.
        subgroup: A subgroup of order S, to which later layers stay equivariant.
    """

    group: GroupLike
    subgroup: GroupLike

    def __call__(self, x: Array) -> Array:
        return ops.restrict(x, self.group, self.subgroup)


class DiskMask(nn.Module):
    """`ops.disk_mask`: fades images `[..., H, W, C]` to zero at their inscribed circle.

    Attributes:
        softness: The width of the fade in pixels.
        group: With a group of volumes, the mask is a ball.
    """

    softness: float = 1.0
    group: GroupLike | None = None

    def __call__(self, images: Array) -> Array:
        return ops.disk_mask(images, self.softness, group=self.group)


class Dropout(nn.Module):
    """Dropout of single values of `[N, ...]`, or of whole fields of a feature map.

    Like `flax.linen.Dropout` it needs a "dropout" key and scales by `1 / (1 - rate)`. It draws a
    different mask from the same key, one example at a time, and has no `broadcast_dims`.

    Attributes:
        rate: The chance of a zero. Unlike in Flax it must be below 1.
        deterministic: If True, does nothing. Give it here or in the call.
        fields: Drops each field of `[N, H, W, G, C]` as a whole, which is equivariant for each
            draw. Dropping values is so only on average.
        axis_name: The mapped axis of the devices. With it, draws do not depend on their number.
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
        shared = tuple(range(1, x.ndim - 1)) if self.fields else ()
        return ops.dropout(self.make_rng("dropout"), x, self.rate, shared, axis_name)


class MomentReadout(nn.Module):
    """A feature map `[..., H, W, G, C]` to a vector `[..., C * K]` that turns and mirrors keep.

    It takes the maximum over the orientations, then the K `orim.invariants` of each field.

    Attributes:
        family: "zernike", "pseudo_zernike" or "fourier_mellin".
        order: The highest radial order, from 0 to 200.
        disk: The "outer" disk holds the whole map. The "inner" one fits inside it.
        central: Whether to centre the disk on each field's centroid.
        group: With a group of volumes, it takes `orim.volume_invariants`, which are not `central`.
    """

    family: FamilyName = "pseudo_zernike"
    order: int = 5
    disk: Disk = "outer"
    central: bool = False
    group: GroupLike | None = None

    def __call__(self, x: Array) -> Array:
        image = ops.group_pool(x)
        if dims_of(self.group, features=x) == 2:
            found = project(image, self.family, self.order, self.disk, self.central, magnitude=True)
        elif self.central:
            raise ValueError("Expected a fixed centre for the moments of volumes, got central.")
        else:
            found = volume_invariants(image, self.family, self.order, self.disk)
        return ops.merge_group(found).astype(x.dtype)
