"""Moments of images, their magnitudes, and reconstruction."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gequiv_jax import shapes
from gequiv_jax.orim.basis import Disk, basis, disk_radius, weights
from gequiv_jax.orim.families import FamilyName, indices
from gequiv_jax.orim.moving import moving_moments, safe_sqrt

Center = Sequence[float] | Array | None
_STATIC = "family", "order", "disk", "central", "fixed", "radius"


def _floating(x: Array) -> Array:
    return jnp.asarray(x, jnp.promote_types(jnp.result_type(x, float), jnp.float32))


def _is_blank(peak: Array) -> Array:
    """Whether the centroid's gradient, which is about `1 / peak`, might overflow."""
    kind = jnp.finfo(peak.dtype)
    return peak < kind.tiny / kind.eps


def _magnitude(real: Array, imaginary: Array) -> Array:
    """`abs(real + i imaginary)`, with no underflow of the squares and a zero gradient at zero."""
    larger = lax.stop_gradient(jnp.maximum(jnp.abs(real), jnp.abs(imaginary)))
    scale = jnp.where(larger < jnp.finfo(larger.dtype).tiny, 1, larger)
    return scale * safe_sqrt((real / scale) ** 2 + (imaginary / scale) ** 2)


def centroid(x: Array) -> Array:
    """Each channel's centre of mass: `sum(abs(x) * position) / sum(abs(x))`.

    It does not depend on the brightness. A blank channel (in float32, one below 1e-31) has its
    centroid in the middle.

    Args:
        x: Images `[..., H, W, C]`.

    Returns:
        `[..., C, 2]`: the row and the column, counted from the first pixel.
    """
    mass = jnp.abs(_floating(x))
    # Scaled to a peak of 1, so that no sum underflows or overflows.
    peak = lax.stop_gradient(mass.max((-3, -2), keepdims=True, initial=0))
    mass = jnp.where(_is_blank(peak), 0, mass / jnp.where(_is_blank(peak), 1, peak))
    middle = (np.array(x.shape[-3:-1]) - 1) / 2
    offsets = np.moveaxis(np.indices(x.shape[-3:-1]), 0, -1) - middle
    first = jnp.einsum("...hwc,hwa->...ca", mass, offsets.astype(mass.dtype), precision="highest")
    total = mass.sum((-3, -2))[..., None]
    return middle.astype(mass.dtype) + first / jnp.where(total > 0, total, 1)


def _parts(
    x: Array,
    family: FamilyName,
    order: int,
    disk: Disk,
    central: bool,
    fixed: tuple[float, float] | None,
    moving: Array | None,
    radius: float | None,
) -> tuple[Array, Array]:
    """The real and imaginary parts of the moments."""
    x, size = _floating(x), x.shape[-3:-1]
    count, radius = len(indices(family, order)), disk_radius(size, disk, radius)
    moving = centroid(x) if central else moving
    if moving is not None:
        return moving_moments(x, family, order, moving.astype(x.dtype), radius)
    table = basis(size, family, order, disk, fixed, radius) * weights(family, order, radius)
    table = np.concatenate([table.real, -table.imag], axis=-1, dtype=x.dtype)
    both = jnp.einsum("...hwc,hwk->...ck", x, table, precision="highest")
    return both[..., :count], both[..., count:]


@jax.jit(static_argnames=(*_STATIC, "magnitude"))
def project(
    x: Array,
    family: FamilyName,
    order: int,
    disk: Disk = "outer",
    central: bool = False,
    fixed: tuple[float, float] | None = None,
    moving: Array | None = None,
    radius: float | None = None,
    *,
    magnitude: bool,
) -> Array:
    """The moments or their magnitudes, for a map of any shape."""
    real, imaginary = _parts(x, family, order, disk, central, fixed, moving, radius)
    return _magnitude(real, imaginary) if magnitude else lax.complex(real, imaginary)


def _centers(center: Center, central: bool) -> tuple[tuple[float, float] | None, Array | None]:
    """A centre of plain numbers fixes the basis; an array moves it."""
    if center is None:
        return None, None
    if central:
        raise ValueError("Expected either central=True or a center, got both.")
    if np.shape(center)[-1:] != (2,):
        raise ValueError(f"Expected a center (row, column), got shape {np.shape(center)}.")
    if all(isinstance(value, int | float | np.number) for value in center):
        return (float(center[0]), float(center[1])), None
    return None, jnp.asarray(center)


def moments(
    x: Array,
    family: FamilyName,
    order: int,
    disk: Disk = "outer",
    central: bool = False,
    *,
    center: Center = None,
    radius: float | None = None,
) -> Array:
    """The complex moments of each channel, over a disk.

    `M[p, q] = (p + 1) / (pi * radius ** 2) * sum(x * R[p, q](r) * exp(-i q theta))` over the
    pixels in the disk; see `basis`. Turning the image anticlockwise by `a` multiplies `M[p, q]` by
    `exp(i q a)`, and a mirror conjugates it, up to sign.

    Args:
        x: Images `[..., H, W, C]`. Integers and booleans count as their values.
        family: "zernike", "pseudo_zernike" or "fourier_mellin".
        order: The highest `p`, from 0 to 200.
        disk: The "outer" disk holds the whole image. The "inner" one fits inside it.
        central: Centres the disk on each channel's `centroid`, so that shifts change nothing.
        center: Otherwise the centre `(row, column)`, by default the middle. An array
            `[..., C, 2]` gives each image and channel its own, and can be differentiated.
        radius: In pixels; by default that of the `disk`.

    Returns:
        `[..., C, K]`, ordered as `indices` is, in at least single precision.
    """
    shapes.check_images(x)
    return project(
        x, family, order, disk, central, *_centers(center, central), radius, magnitude=False
    )


def invariants(
    x: Array,
    family: FamilyName,
    order: int,
    disk: Disk = "outer",
    central: bool = False,
    *,
    center: Center = None,
    radius: float | None = None,
) -> Array:
    """`abs(moments(...))`, which turns and mirrors leave as they are. Gradients are finite at zero.

    Args:
        x: Images `[..., H, W, C]`.
        family: As in `moments`, like the remaining arguments.
        order: The highest `p`.
        disk: "outer" or "inner".
        central: Whether to centre the disk on each channel's `centroid`.
        center: Otherwise `(row, column)`, or an array `[..., C, 2]`; by default the middle.
        radius: In pixels; by default that of the `disk`.

    Returns:
        Real `[..., C, K]`, ordered as `indices` is.

    Example:
        >>> import numpy as np, gequiv_jax as gx
        >>> x = np.random.default_rng(0).random((8, 8, 1))
        >>> a, b = (gx.orim.invariants(image, "zernike", 4) for image in (x, np.rot90(x)))
        >>> a.shape, np.allclose(a, b, atol=1e-6)
        ((1, 9), True)
    """
    shapes.check_images(x)
    return project(
        x, family, order, disk, central, *_centers(center, central), radius, magnitude=True
    )


def reconstruct(
    coefficients: Array,
    size: int | Sequence[int],
    family: FamilyName,
    order: int,
    disk: Disk = "outer",
    *,
    center: tuple[float, float] | None = None,
    radius: float | None = None,
) -> Array:
    """The real image with given moments: `sum(M[p, q] * R[p, q](r) * exp(i q theta))`.

    The sum includes each moment's conjugate, at `-q`. Moments stand for integrals only if the disk
    lies within the image, as the inner one does.
    Fourier-Mellin functions with `q <= p` are not complete, so they rebuild only part of an image.

    Args:
        coefficients: Complex moments `[..., C, K]`.
        size: The image's size: one number, or `(H, W)`.
        family: That of the moments, like the remaining arguments.
        order: The highest `p`.
        disk: "outer" or "inner".
        center: `(row, column)`; by default the middle.
        radius: In pixels; by default that of the `disk`.

    Returns:
        `[..., H, W, C]`, zero outside the disk.
    """
    pairs = indices(family, order)
    shapes.check(coefficients, (..., None, len(pairs)), f"moments [..., C, K={len(pairs)}]")
    table = basis(
        shapes.each(size, "size"), family, order, disk, _centers(center, False)[0], radius
    )
    # Each moment with q > 0 also stands for its conjugate at -q.
    table = table * np.array([2 if q else 1 for _, q in pairs])
    functions = jnp.asarray(table, jnp.result_type(coefficients, complex))
    return jnp.einsum("...ck,hwk->...hwc", coefficients, functions, precision="highest").real
