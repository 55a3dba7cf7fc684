"""Moments of images, their magnitudes, and reconstruction."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gequiv_jax import shapes
from gequiv_jax.orim.basis import basis, disk_radius, weights
from gequiv_jax.orim.families import indices
from gequiv_jax.orim.moving import moving_moments, safe_sqrt

Center = Sequence[float] | Array | None
_STATIC = "family", "order", "disk", "central", "fixed", "radius"


def _floating(x: Array) -> Array:
    return jnp.asarray(x, jnp.promote_types(jnp.result_type(x, float), jnp.float32))


def centroid(x: Array) -> Array:
    """The `(row, column)` of each channel's centre of mass, weighed by `abs(x)`: `[..., C, 2]`.

    It moves smoothly to the middle as the mass vanishes.
    """
    mass = jnp.abs(_floating(x))
    middle = (np.array(x.shape[-3:-1]) - 1) / 2
    offsets = np.moveaxis(np.indices(x.shape[-3:-1]), 0, -1) - middle
    first = jnp.einsum("...hwc,hwa->...ca", mass, offsets.astype(mass.dtype), precision="highest")
    return middle.astype(mass.dtype) + first / (mass.sum((-3, -2))[..., None] + 1e-9)


def _parts(
    x: Array,
    family: str,
    order: int,
    disk: str,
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
    family: str,
    order: int,
    disk: str = "outer",
    central: bool = False,
    fixed: tuple[float, float] | None = None,
    moving: Array | None = None,
    radius: float | None = None,
    *,
    magnitude: bool,
) -> Array:
    """The moments or their magnitudes, for a map of any shape."""
    real, imaginary = _parts(x, family, order, disk, central, fixed, moving, radius)
    return safe_sqrt(real**2 + imaginary**2) if magnitude else lax.complex(real, imaginary)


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
    family: str,
    order: int,
    disk: str = "outer",
    central: bool = False,
    *,
    center: Center = None,
    radius: float | None = None,
) -> Array:
    """The complex moments `[..., C, K]` of `[..., H, W, C]`, ordered as `indices` is.

    `M[p, q] = (p + 1) / (pi * radius ** 2) * sum(x * R[p, q](r) * exp(-i q theta))` over the
    pixels in the disk. The "outer" disk holds the whole image and the "inner" one fits inside
    it; `radius`, in pixels, overrides both. The disk is centred on the middle, on a given
    `center` (row, column), or if `central` on each channel's centroid, which makes the moments
    invariant to shifts. They are computed in at least single precision.
    """
    shapes.check_images(x)
    return project(
        x, family, order, disk, central, *_centers(center, central), radius, magnitude=False
    )


def invariants(
    x: Array,
    family: str,
    order: int,
    disk: str = "outer",
    central: bool = False,
    *,
    center: Center = None,
    radius: float | None = None,
) -> Array:
    """The magnitudes of `moments`, which rotations and mirrors keep. Gradients are finite."""
    shapes.check_images(x)
    return project(
        x, family, order, disk, central, *_centers(center, central), radius, magnitude=True
    )


def reconstruct(
    coefficients: Array,
    size: int | Sequence[int],
    family: str,
    order: int,
    disk: str = "outer",
    *,
    center: tuple[float, float] | None = None,
    radius: float | None = None,
) -> Array:
    """The real image `[..., H, W, C]` with the complex moments `[..., C, K]`, inside the disk.

    The sums stand for integrals only if the disk lies within the image, as the inner one does.
    Fourier-Mellin functions with `q <= p` are not complete, so they rebuild only part of an image.
    """
    pairs = indices(family, order)
    shapes.check(coefficients, (..., None, len(pairs)), f"moments [..., C, K={len(pairs)}]")
    table = basis(
        shapes.pair(size, "size"), family, order, disk, _centers(center, False)[0], radius
    )
    # Each moment with q > 0 also stands for its conjugate at -q.
    table = table * np.array([2 if q else 1 for _, q in pairs])
    functions = jnp.asarray(table, jnp.result_type(coefficients, complex))
    return jnp.einsum("...ck,hwk->...hwc", coefficients, functions, precision="highest").real
