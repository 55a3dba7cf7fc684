"""The checker and the audit under turns that leave the pixel grid."""

import json
import math

import flax.linen as nn
import numpy as np
import pytest
from scipy import ndimage

import gequiv_jax as gx
from gequiv_jax import diagnostics
from tests.support import applied, normal, random_variables

pytestmark = pytest.mark.usefixtures("unoptimised")

X = normal(4, 16, 16, 1)


@pytest.fixture(autouse=True)
def plain_backend():
    with gx.backend("xla"):
        yield


def two_layers(group, *head):
    layers = gx.nn.LiftingConv(4, 5, group), nn.relu, gx.nn.GroupConv(4, 5, group), nn.relu
    return nn.Sequential([*layers, *head])


def filtered(kernel):
    return lambda x: ndimage.correlate(np.asarray(x), kernel[None, :, :, None], mode="constant")


def blurred(x):
    return ndimage.gaussian_filter(np.asarray(x), 1.0, mode="constant", axes=(-3, -2))


@pytest.mark.parametrize("group", ["c3", "c5"])
@pytest.mark.parametrize("seed", range(5))
def test_a_plain_filter_fails_whatever_its_bias(group, seed):
    def layer(x):
        return 100 + filtered(normal(3, 3, seed=seed))(x)

    with pytest.raises(AssertionError, match=r"layer is not .* above 0.2. Tried turns by .* disk"):
        gx.assert_equivariant(layer, X, group, outputs="image")
    assert diagnostics.equivariance_error(layer, X, group, outputs="image") > 0.2


@pytest.mark.parametrize("shape", [(15, 15, 1), (30, 16, 21, 2), (2, 3, 12, 12, 1)])
def test_a_round_filter_passes_closely_with_any_batch(shape):
    x = normal(*shape)
    assert gx.assert_equivariant(blurred, x, "c5", outputs="image").off_grid_error < 0.005
    assert diagnostics.equivariance_error(blurred, x, "c5", outputs="image") == 0


def test_a_square_filter_passes_on_the_grid_alone():
    corners = filtered(np.outer(*[[1.0, 0, 0, 0, 1]] * 2))
    assert gx.assert_equivariant(corners, X, "p4m", outputs="image").off_grid_error is None
    gx.assert_equivariant(corners, X, "d8", outputs="image", off_grid_tolerance=math.inf)
    with pytest.raises(AssertionError, match="a turn by 45 degrees"):
        gx.assert_equivariant(corners, X, "d8", outputs="image")


def test_orientations_must_move_as_the_group_says():
    x = normal(1, 12, 12, 3, 2)
    gx.assert_equivariant(np.tanh, x, "c3", inputs="features")
    with pytest.raises(AssertionError):
        gx.assert_equivariant(lambda x: x[..., ::-1, :], x, "c3", inputs="features")


def test_a_plain_net_is_not_invariant_and_ours_is():
    plain = nn.Sequential(
        [nn.Conv(8, (3, 3)), nn.relu, nn.Conv(8, (3, 3)), nn.relu, lambda x: x.mean((1, 2))]
    )
    with pytest.raises(AssertionError, match="not invariant under c3"):
        gx.assert_equivariant(applied(plain, X), X, "c3", outputs="invariant")
    ours = two_layers("c3", lambda x: x.mean((1, 2, 3)))
    assert (
        gx.assert_equivariant(applied(ours, X), X, "c3", outputs="invariant").off_grid_error < 0.03
    )


def test_a_p4_net_fails_under_c8_where_a_c8_net_passes():
    coarse, fine = (applied(two_layers(g, gx.nn.GroupPool()), X) for g in ("p4", "c8"))
    assert diagnostics.equivariance_error(coarse, X, "c8", outputs="image") > 0.2
    assert diagnostics.equivariance_error(fine, X, "c8", outputs="image") < 1e-5


def test_a_nan_fails_and_a_constant_passes():
    gx.assert_equivariant(np.ones_like, X, "c3", outputs="image")
    with pytest.raises(AssertionError, match="inf"):
        gx.assert_equivariant(lambda x: x * np.nan, X, "c3", outputs="image")


@pytest.mark.parametrize(
    ("group", "angles", "start"),
    [
        ("z2", [], "Tried nothing"),
        ("d1", [], "Tried mirrors on the grid."),
        ("c3", [120, 240], "Tried turns by 120, 240 degrees on a smooth disk, to 0.2. Worst"),
        ("d6", [60, 120, 180], "Tried turns by 180 degrees and mirrors on the grid; turns by 60,"),
        ("c360", [1, 30, 60, 89, 90, 180, 270], "Tried turns by 90, 180, 270 degrees on the grid;"),
    ],
)
def test_the_report_says_what_was_tried(group, angles, start):
    report = gx.assert_equivariant(blurred, X, group, outputs="image")
    assert report.angles == angles and str(report).startswith(start)


def test_an_audit_claims_only_its_angles():
    model = two_layers("c8", lambda x: x.mean((1, 2, 3)))
    report = gx.audit(model, random_variables(model, X), X, "c8")
    assert report.first_broken is None and json.dumps(report.angles) == "[45.0, 90.0, 180.0, 270.0]"
    assert "45 degrees on a smooth disk" in report.tried and report.tried in str(report)
    assert 0 < max(layer.off_grid_error for layer in report.layers) < 0.06


def test_an_audit_names_a_layer_that_breaks_only_off_the_grid():
    layers = gx.nn.LiftingConv(2, 5, "c3"), gx.nn.GroupPool(), nn.Conv(2, (3, 3))
    model = nn.Sequential(layers)
    report = gx.audit(model, random_variables(model, X), X, "c3")
    assert report.first_broken == "layers_2" and report.layers[-1].error == 0
