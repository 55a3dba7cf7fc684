"""Moments of volumes, over a ball, and their invariants (Canterakis; Novotni and Klein)."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import special

from gequiv_jax import shapes
from gequiv_jax.orim.basis import RIM, Disk, disk_radius
from gequiv_jax.orim.families import FamilyName, indices, radial
from gequiv_jax.orim.moving import safe_sqrt

# The number of voxels times the number of moments.
MAX_BASIS_VALUES = 2**27


def _harmonics(degree: int, polar: np.ndarray, azimuth: np.ndarray) -> np.ndarray:
    """The real, orthonormal spherical harmonics `[2 * degree + 1, ...]`, from `m = -degree` on."""
    m = np.arange(-degree, degree + 1)[:, None]
    waves = special.sph_harm_y(degree, np.abs(m), polar, azimuth)
    return np.where(m < 0, waves.imag, waves.real) * np.where(m, 2**0.5, 1)


@functools.lru_cache(maxsize=4)
def _basis(
    size: tuple[int, ...], family: FamilyName, order: int, radius: float, dtype: np.dtype
) -> np.ndarray:
    """`[voxels, M]`: each function, times a voxel's volume in the unit ball."""
    pairs = indices(family, order)
    if (values := math.prod(size) * sum(2 * q + 1 for _, q in pairs)) > MAX_BASIS_VALUES:
        raise ValueError(
            f"Order {order} on {'x'.join(map(str, size))} voxels needs a basis of {values:,} "
            f"values, past the limit of {MAX_BASIS_VALUES:,}. Lower the order, or pool first."
        )
    depth, row, column = np.indices(size).reshape(3, -1) - (np.array(size)[:, None] - 1) / 2
    r = np.sqrt(depth**2 + row**2 + column**2) / radius
    angles = np.arctan2(np.hypot(row, column), depth), np.arctan2(row, column)
    harmonics = functools.cache(lambda q: _harmonics(q, *angles))
    parts = []
    for p, q in pairs:
        # The middle voxel has no direction.
        inside = (r <= RIM) & ((r > 0) | (q == 0))
        profile = radial(family, p, q, r * inside, dims=3) * inside * np.sqrt(2 * p + 3)
        parts.append((harmonics(q) * profile / radius**3).astype(dtype))
    return np.concatenate(parts).T


@jax.jit(static_argnames=("family", "order", "ball", "radius"))
def volume_moments(
    x: Array, family: FamilyName, order: int, ball: Disk = "outer", *, radius: float | None = None
) -> Array:
    """The real moments of each channel, over a ball about the middle.

    `M[p, q, m] = sum(x * sqrt(2 p + 3) * R[p, q](r) * Y[q, m]) / radius ** 3`. `R` is `radial` with
    `dims=3`, and `Y` a real spherical harmonic about the depth axis, so the functions are
    orthonormal on the unit ball.

    Args:
        x: Volumes `[..., D, H, W, C]`, whose voxels are cubes.
        family: "zernike", "pseudo_zernike" or "fourier_mellin".
        order: The highest `p`. The voxels times the moments may number 2**27.
        ball: The "outer" ball holds the whole volume. The "inner" one fits inside it.
        radius: In voxels; by default that of the `ball`.

    Returns:
        `[..., C, M]`: for each pair of `indices`, its `2 q + 1` moments from `m = -q` on.
    """
    shapes.check_images(x, 3)
    size, dtype = x.shape[-4:-1], jnp.promote_types(jnp.result_type(x, float), jnp.float32)
    table = _basis(size, family, order, disk_radius(size, ball, radius), dtype)
    flat = lax.collapse(x.astype(dtype), x.ndim - 4, x.ndim - 1)
    return jnp.einsum("...vc,vm->...cm", flat, table, precision="highest")


@jax.jit(static_argnames=("family", "order", "ball", "radius"))
def volume_invariants(
    x: Array, family: FamilyName, order: int, ball: Disk = "outer", *, radius: float | None = None
) -> Array:
    """The norms over `m` of the `volume_moments`, which every rotation and mirror keeps.

    Gradients are finite at zero. The arguments are those of `volume_moments`.

    Returns:
        `[..., C, K]`, ordered as `indices` is.

    Example:
        >>> import numpy as np, gequiv_jax as gx
        >>> x = np.random.default_rng(0).random((6, 7, 8, 1))
        >>> a, b = (gx.orim.volume_invariants(v, "zernike", 4) for v in (x, np.rot90(x)))
        >>> a.shape, np.allclose(a, b, atol=1e-6)
        ((1, 9), True)
    """
    found = volume_moments(x, family, order, ball, radius=radius)
    counts = [2 * q + 1 for _, q in indices(family, order)]
    owners = np.repeat(np.eye(len(counts), dtype=found.dtype), counts, 0)
    # Scaled to a peak of 1, so that no square underflows or overflows.
    peak = lax.stop_gradient(jnp.abs(found).max(-1, keepdims=True))
    scale = jnp.where(peak < jnp.finfo(peak.dtype).tiny, 1, peak)
    return scale * safe_sqrt(jnp.matmul(jnp.square(found / scale), owners, precision="highest"))
