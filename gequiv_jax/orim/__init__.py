"""Orthogonal rotation-invariant moments: Zernike, pseudo-Zernike and Fourier-Mellin."""

from gequiv_jax.orim.basis import basis
from gequiv_jax.orim.families import FAMILIES, indices, radial
from gequiv_jax.orim.objects import object_invariants
from gequiv_jax.orim.transform import centroid, invariants, moments, reconstruct
from gequiv_jax.orim.volumes import volume_invariants, volume_moments

__all__ = [
    "FAMILIES", "basis", "centroid", "indices", "invariants", "moments", "object_invariants",
    "radial", "reconstruct", "volume_invariants", "volume_moments",
]  # fmt: skip
