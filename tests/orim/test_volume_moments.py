"""Moments on the ball, against closed forms, and under rotations off the grid."""

import jax
import numpy as np
import pytest
from scipy import special
from scipy.spatial.transform import Rotation

import gequiv_jax as gx
from tests.support import assert_close, normal


def places(*size):
    return np.moveaxis(np.indices(size), 0, -1) - (np.array(size) - 1) / 2


def test_invariants_match_the_addition_theorem():
    """The sum over m is a Legendre polynomial of the angle between two voxels."""
    x, points = normal(4, 6, 4, 1), places(4, 6, 4).reshape(-1, 3)
    radius, lengths = np.linalg.norm([4, 6, 4]) / 2, np.linalg.norm(points, axis=1)
    r, cosines = lengths / radius, points @ points.T / np.outer(lengths, lengths)
    polynomials = [r**0, r, (5 * r**2 - 3) / 2, r**2, (7 * r**3 - 5 * r) / 2, r**3]
    expected = []
    for (p, q), polynomial in zip(gx.orim.indices("zernike", 3), polynomials, strict=True):
        w = x.ravel() * polynomial * np.sqrt(2 * p + 3) / radius**3
        expected.append(w @ special.eval_legendre(q, cosines) @ w * (2 * q + 1) / (4 * np.pi))
    assert_close(gx.orim.volume_invariants(x, "zernike", 3)[0], np.sqrt(expected))


@pytest.mark.parametrize("family", gx.orim.FAMILIES)
def test_radial_functions_are_orthogonal_on_the_ball(family):
    nodes, weights = np.polynomial.legendre.leggauss(20)
    r, orders = (nodes + 1) / 2, np.array([2, 4, 6])
    table = np.stack([gx.orim.radial(family, p, 2, r, dims=3) for p in orders])
    assert_close(table * r**2 * weights / 2 @ table.T, np.diag(1 / (2 * orders + 3)), 1e-12)


@pytest.mark.parametrize("family", gx.orim.FAMILIES)
def test_rotations_off_the_grid_keep_the_invariants_and_not_the_moments(family):
    centres = np.array([[5.0, 0, 1], [-2, 5, 0], [0, -3, -5]])
    turned = [centres, *(centres @ Rotation.random(3, rng=0).as_matrix())]
    distances = np.linalg.norm(places(25, 25, 25)[..., None, None, :] - turned, axis=-1)
    x = np.exp(-(distances**2) / 4).sum(-1)
    invariants, moments = (
        f(x, family, 5, "inner") for f in (gx.orim.volume_invariants, gx.orim.volume_moments)
    )
    assert_close(invariants, invariants[np.zeros(4, int)], 1e-2)
    assert gx.diagnostics.relative_error(moments[1], moments[0]) > 0.3


def test_blank_and_faint_volumes_and_the_limit():
    def total(x):
        return gx.orim.volume_invariants(x, "zernike", 2).sum()

    x = normal(3, 3, 3, 1)
    assert np.isfinite(jax.grad(total)(0 * x)).all()
    assert_close(total(1e-25 * x) * 1e25, total(x))
    with pytest.raises(ValueError, match="past the limit"):
        gx.orim.volume_moments(np.zeros((64, 64, 64, 1), "f4"), "zernike", 40)
