import functools

import flax.linen as nn
import numpy as np
import pytest

import gequiv_jax as gx
from gequiv_jax import diagnostics
from gequiv_jax.data import digits
from tests.support import applied, assert_close, normal, random_variables

pytestmark = pytest.mark.usefixtures("unoptimised")

X = normal(3, 12, 12, 2)


class Deep(nn.Module):
    fault: str = ""

    @nn.compact
    def __call__(self, x):
        x = gx.nn.LiftingConv(2, name="lift")(x)
        for i in range(6):
            fault = self.fault if i == 3 else ""
            if fault == "plain":
                x = gx.ops.split_group(nn.Conv(8, (3, 3), name="c3")(gx.ops.merge_group(x)), "p4")
            else:
                options = {"strides": 1 + (i == 3), "centered": fault != "stride"}
                x = gx.nn.GroupConv(2, name=f"c{i}", **options)(x)
            if fault == "bias":
                x += self.param("bias", nn.initializers.zeros, (4, 2))
            x = nn.leaky_relu(x)
        return nn.Dense(3, name="classes")(x.mean((1, 2, 3)))


def test_checker_passes_fails_fails_and_names_the_layer():
    layer, plain = gx.nn.LiftingConv(2, name="lift"), nn.Conv(2, (3, 3))
    function = functools.partial(layer.apply, random_variables(layer, X))
    gx.assert_equivariant(function, X, "p4")
    with pytest.raises(AssertionError, match="lift is not invariant under p4: a turn by 90"):
        gx.assert_equivariant(function, X, "p4", outputs="invariant")
    with pytest.raises(AssertionError, match="Conv is not equivariant under p4"):
        gx.assert_equivariant(plain.bind(random_variables(plain, X)), X, "p4", outputs="image")


def test_checker_fails_on_nan():
    with pytest.raises(AssertionError):
        gx.assert_equivariant(lambda x: x * np.nan, X, "p4", outputs="image")


@pytest.mark.parametrize(
    ("fault", "broken"), [("", None), ("plain", "c3"), ("stride", "c3"), ("bias", "c4 (input)")]
)
def test_audit_names_the_planted_fault(fault, broken):
    model = Deep(fault)
    report = gx.audit(model, random_variables(model, X), X, "p4")
    assert report.first_broken == broken
    assert (broken or "Every layer") in str(report).splitlines()[-1]
    assert (report.layers[-1].error > 1e-4) == bool(fault)


def test_audit_follows_a_restriction():
    layers = gx.nn.LiftingConv(2, 5, "c8"), gx.nn.Restrict("c8", "p4"), gx.nn.GroupConv(2)
    model = nn.Sequential(layers)
    assert gx.audit(model, random_variables(model, X), X, "p4").first_broken is None
    assert gx.audit(model, random_variables(model, X), X, "p4m").first_broken == "layers_0"


def test_drift_vanishes_at_quarter_turns_and_is_smaller_for_a_finer_group():
    x = np.pad(digits.upright_digits()[0][::1000] / 255, [(0, 0), (6, 6), (6, 6), (0, 0)])
    drifts = {}
    for group in "p4", "c8":
        layers = gx.nn.LiftingConv(4, 5, group), nn.relu, gx.nn.GroupConv(4, 5, group), nn.relu
        model = nn.Sequential([*layers, lambda x: x.mean((1, 2, 3))])
        drifts[group] = diagnostics.angle_drift(applied(model, x), x, [45, 90, 360])
        assert drifts[group][1:].max() < 1e-5
    assert drifts["c8"][0] < drifts["p4"][0] / 2


def test_measure_is_one_for_a_hard_net_on_images_and_noise():
    model = Deep()
    variables = random_variables(model, X)
    for images in X, diagnostics.noise_like(X):
        assert diagnostics.equivariance_measure(model, variables, images, "c4") == pytest.approx(
            1, abs=1e-5
        )


def test_measure_equals_its_formula_in_any_batches_and_skips_dead_channels():
    model = nn.Sequential([nn.Conv(5, (3, 3))])
    variables = random_variables(model, X)
    variables["params"]["layers_0"]["kernel"][..., 4] = 0
    maps = [np.rot90(model.apply(variables, np.rot90(X, k, (1, 2))), -k, (1, 2)) for k in range(4)]
    maps = np.array(maps)[..., :4].reshape(4, 3, -1, 4)
    expected = np.mean(
        [np.corrcoef(maps[a, n].T, maps[b, n].T)[:4, 4:].max(1) for a, b, n in np.ndindex(4, 4, 3)]
    )
    measure = functools.partial(
        diagnostics.equivariance_measure, model, variables, layer="layers_0"
    )
    assert measure(X, batch_size=2) == pytest.approx(expected, abs=1e-5)
    assert measure(iter([X[:1], X[1:]])) == pytest.approx(expected, abs=1e-5)
    assert expected < 0.7
    assert measure(np.zeros_like(X)) == 0


def test_first_filters_are_the_stack():
    model = Deep()
    variables = random_variables(model, X)
    kernel, _ = diagnostics.first_filters(model, variables, X.shape[1:])
    assert_close(kernel, gx.ops.expand_kernel(variables["params"]["lift"]["kernel"], "p4"))


def test_the_input_that_excites_a_linear_channel_is_its_filter():
    model = nn.Sequential([nn.Conv(3, (4, 4), padding="VALID")])
    variables = random_variables(model, X)
    found = diagnostics.exciting_inputs(model, variables, "layers_0", [2], (4, 4, 2))
    kernel = variables["params"]["layers_0"]["kernel"][..., 2]
    assert np.corrcoef(found.ravel(), kernel.ravel())[0, 1] > 0.999
