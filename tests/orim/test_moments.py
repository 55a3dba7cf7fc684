import functools
import math
from fractions import Fraction

import jax
import mahotas
import numpy as np
import pytest
from scipy import ndimage

import gequiv_jax as gx
from gequiv_jax import orim
from tests.support import assert_close, normal

pytestmark = pytest.mark.usefixtures("unoptimised")

f = math.factorial
families = pytest.mark.parametrize("family", orim.FAMILIES)


def exact_radial(family, p, q, r):
    """The factorial sums of Singh and Singh's Table I, in rationals."""
    if family == "zernike":
        a, b = (p + q) // 2, (p - q) // 2
        terms = [(s, f(p - s), f(s) * f(a - s) * f(b - s), p - 2 * s) for s in range(b + 1)]
    else:
        q = q if family == "pseudo_zernike" else 0
        terms = [
            (s, f(2 * p + 1 - s), f(s) * f(p + q + 1 - s) * f(p - q - s), p - s)
            for s in range(p - q + 1)
        ]
    return float(sum((-1) ** s * Fraction(n, d) * Fraction(r) ** k for s, n, d, k in terms))


def literal_moments(image, family, order, center, diameter):
    found = []
    for p, q in orim.indices(family, order):
        total = 0
        for (row, column), value in np.ndenumerate(image):
            z = 2 * complex(column - center[1], row - center[0]) / diameter
            if abs(z) <= 1:
                total += value * exact_radial(family, p, q, abs(z)) * np.exp(-1j * q * np.angle(z))
        found.append((p + 1) / np.pi * (2 / diameter) ** 2 * total)
    return np.array(found)


def test_indices():
    assert orim.indices("zernike", 2) == [(0, 0), (1, 1), (2, 0), (2, 2)]
    counts = [len(orim.indices(name, kind.usual_order)) for name, kind in orim.FAMILIES.items()]
    assert counts == [30, 21, 21]


@families
def test_radial_functions_match_exact_rationals_to_order_100(family):
    radii = np.arange(33) / 32
    for p, q in [*orim.indices(family, 4), (37, 11), (99, 1), (100, 0), (100, 50), (100, 100)]:
        expected = np.array([exact_radial(family, p, q, r) for r in radii])
        assert_close(orim.radial(family, p, q, radii), expected, 1e-10)


@families
@pytest.mark.parametrize(("disk", "diameter"), [("outer", math.hypot(6, 9)), ("inner", 6)])
def test_fixed_and_moving_moments_match_the_factorial_sums(family, disk, diameter):
    image = normal(6, 9)
    expected = literal_moments(image, family, 6, (2.5, 4), diameter)
    assert_close(orim.moments(image[..., None], family, 6, disk)[0], expected)
    moving = orim.moments(image[..., None], family, 6, disk, center=np.array([[2.5, 4]]))
    assert_close(moving[0], expected)


@pytest.mark.parametrize(
    ("family", "central", "expected"),
    [
        ("zernike", False, [1.247775, 0.144769, 1.433158, 0.084904]),
        ("zernike", True, [1.247775, 0, 1.458353, 0.077104]),
        ("pseudo_zernike", False, [1.247775, 1.137290, 0.144769, 0.342053, 0.122933, 0.084904]),
        ("pseudo_zernike", True, [1.247775, 1.116005, 0, 0.595733, 0.140893, 0.077104]),
        ("fourier_mellin", False, [1.247775, 1.137290, 0.236286, 0.342053, 0.237995, 0.170357]),
    ],
)
def test_reference_magnitudes(family, central, expected):
    image = (np.arange(25).reshape(5, 5, 1) ** 2) % 7
    found = orim.invariants(image, family, 2, central=central)
    np.testing.assert_allclose(found[0], expected, atol=2e-6)


def test_agrees_with_mahotas():
    image = np.abs(normal(32, 32)) + 0.1
    inside = np.hypot(*(np.indices((32, 32)) - 15.5)) <= 16
    ours = orim.invariants(image[..., None], "zernike", 12, "inner")[0] * 256 / image[inside].sum()
    assert_close(ours, mahotas.features.zernike_moments(image, 16, 12, cm=(15.5, 15.5)))


@families
@pytest.mark.parametrize("central", [False, True])
@pytest.mark.parametrize("shape", [(7, 7), (6, 9)])
def test_magnitudes_are_invariant(family, central, shape):
    x, arguments = normal(2, *shape, 3), (family, 5, "outer", central)
    gx.assert_equivariant(lambda x: orim.invariants(x, *arguments), x, "p4m", outputs="invariant")


@pytest.mark.parametrize("central", [False, True])
def test_phases_are_not_invariant(central):
    moments = functools.partial(orim.moments, family="zernike", order=5, central=central)
    with pytest.raises(AssertionError, match="90 degrees"):
        gx.assert_equivariant(moments, normal(2, 7, 7, 3), "p4", outputs="invariant")


@families
def test_central_moments_ignore_shifts(family):
    x = np.pad(np.abs(normal(5, 5, 2)), [(4, 5), (4, 5), (0, 0)])
    both = np.stack([x, np.roll(x, (3, -2), (0, 1))])
    assert_close(*orim.invariants(both, family, 5, central=True))
    assert gx.diagnostics.relative_error(*orim.invariants(both, family, 5)) > 0.05


@pytest.mark.parametrize("brightness", [1e-12, 1e-25, 1e25])
def test_central_moments_of_a_faint_or_bright_source_are_about_it(brightness):
    x = np.pad(np.abs(normal(3, 3, 2)), [(1, 10), (9, 2), (0, 0)])
    both = np.stack([x, np.float32(brightness) * x])
    expected = [ndimage.center_of_mass(x[..., c]) for c in range(2)]
    assert_close(jax.jit(orim.centroid)(both), np.array([expected] * 2))
    usual, scaled = np.asarray(orim.invariants(both, "zernike", 5, central=True), float)
    assert_close(scaled / brightness, usual)


@families
def test_order_100_is_stable_with_either_centre(family):
    x = normal(8, 8, 1)
    moving = orim.moments(x, family, 100, center=np.array([[3.5, 3.5]]))
    assert_close(moving, orim.moments(x, family, 100), 1e-3)
    gradient = jax.grad(lambda x: orim.invariants(x, family, 100, central=True).sum())
    assert np.isfinite(jax.jit(gradient)(x)).all()


@families
@pytest.mark.parametrize("central", [False, True])
def test_gradients_are_finite_at_zero_constant_and_symmetric_inputs(family, central):
    x = np.zeros((6, 5, 5, 1), np.float32)
    x[1], x[2, 2, 2], x[3:, 0, 0, 0] = 1, 1, (1e-30, 1e-37, 1e30)
    gradient = jax.grad(lambda x: orim.invariants(x, family, 5, central=central).sum())
    assert np.isfinite(jax.jit(gradient)(x)).all()


@families
def test_central_gradient_matches_finite_differences(family, x64):
    x, direction = (normal(6, 6, 2, seed=seed, dtype=float) for seed in (0, 1))
    total = jax.jit(lambda x: orim.invariants(x, family, 4, central=True).sum())
    expected = (total(x + 1e-6 * direction) - total(x - 1e-6 * direction)) / 2e-6
    assert_close(np.vdot(jax.jit(jax.grad(total))(x), direction), expected, 1e-6)


def test_fourier_mellin_is_continuous_as_the_centre_passes_a_pixel():
    centers = np.array([[2, 2 - 1e-4], [2, 2], [2, 2 + 1e-4]])
    found = orim.moments(normal(5, 5, 1).repeat(3, -1), "fourier_mellin", 4, center=centers)
    assert_close((found[0], found[2]), (found[1], found[1]), 5e-3)


@families
def test_a_basis_function_has_one_moment_which_turns_by_its_phase(family):
    pairs = orim.indices(family, 5)
    image = orim.basis((128, 128), family, 5, "inner")[..., [pairs.index((4, 2))]].real
    found = np.asarray(orim.moments(image, family, 5, "inner"))[0]
    np.testing.assert_allclose(found, [0.5 * (pair == (4, 2)) for pair in pairs], atol=0.03)
    x, phases = normal(8, 8, 1), 1j ** np.array([q for _, q in pairs])
    assert_close(orim.moments(np.rot90(x), family, 5), orim.moments(x, family, 5) * phases)


def test_a_given_disk_ignores_the_canvas():
    x, wide = normal(32, 32, 1), normal(32, 48, 1, seed=1)
    wide[:, 10:42] = x
    assert_close(
        orim.moments(wide, "zernike", 8, center=(15, 26), radius=14),
        orim.moments(x, "zernike", 8, center=(15, 16), radius=14),
    )


def test_only_the_outer_disk_sees_a_corner():
    both = np.stack([normal(8, 8, 1)] * 2)
    both[1, 0, 0] += 5
    np.testing.assert_array_equal(*orim.moments(both, "zernike", 4, "inner"))
    assert gx.diagnostics.relative_error(*orim.moments(both, "zernike", 4, "outer")) > 0.1


@families
def test_a_polynomial_survives_reconstruction(family):
    y, x = (np.indices((200, 200)) - 99.5) / 100
    # With q <= p, Fourier-Mellin functions span only the polynomials that ignore the angle.
    r = np.hypot(x, y)
    image = (1 - 3 * r**2 if family == "fourier_mellin" else 1 + x - 2 * x * y + y**2)[..., None]
    rebuilt = orim.reconstruct(orim.moments(image, family, 3, "inner"), 200, family, 3, "inner")
    assert np.abs(rebuilt - image)[r < 1].mean() < 0.005


@pytest.mark.parametrize("dtype", [np.uint8, bool])
def test_integer_images_count_as_their_values(dtype):
    x = (200 * (normal(6, 6, 1) > 0)).astype(dtype)
    assert_close(orim.moments(x, "zernike", 4), orim.moments(x.astype(np.float32), "zernike", 4))


def test_contraction_asks_for_the_highest_precision():
    function = jax.jit(lambda x: orim.invariants(x, "zernike", 4))
    assert "HIGHEST" in function.lower(normal(6, 6, 1)).as_text()


@pytest.mark.parametrize(
    ("shape", "arguments", "message"),
    [
        ((2, 3, 16, 16), ("zernike", 4), r"NHWC.*\(2, 3, 16, 16\)"),
        ((8, 8), ("zernike", 4), r"H, W, C.*\(8, 8\)"),
        ((8, 8, 1), ("hu", 4), "among zernike.*got 'hu'"),
        ((8, 8, 1), ("zernike", -1), "0 or more, got -1"),
        ((8, 8, 1), ("zernike", 100000), "at most 200, got 100000"),
        ((8, 8, 1), ("zernike", 2, "middle"), "'outer' or 'inner', got 'middle'"),
    ],
)
def test_bad_input(shape, arguments, message):
    with pytest.raises(ValueError, match=message):
        orim.invariants(normal(*shape), *arguments)
