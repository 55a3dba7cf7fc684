"""Functions, layers, models and checks on volumes."""

import functools

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy import signal

import gequiv_jax as gx
from tests.support import applied, assert_close, normal, random_variables


def test_a_lifted_volume_is_scipys_correlation_with_each_turned_kernel():
    x, kernel = normal(4, 5, 6, 1), normal(3, 3, 3, 1, 1, seed=1)
    turned = gx.groups.orbit(kernel[..., 0], "oh")
    expected = [signal.correlate(x[..., 0], np.asarray(k)[..., 0], "same") for k in turned]
    assert_close(gx.ops.lifting_conv(x, kernel, "oh")[..., 0], np.stack(expected, -1))


@pytest.mark.parametrize(
    "function",
    [
        functools.partial(gx.ops.group_conv, group="o", strides=2),
        functools.partial(gx.ops.group_conv, group="o", padding="CIRCULAR", dilation=2),
        functools.partial(gx.ops.group_conv_transpose, group="o"),
    ],
)
def test_the_tuned_backend_matches_xla_in_values_and_gradients(function):
    def results(x, kernel):
        y, pull = jax.vjp(function, x, kernel)
        return y, pull(normal(*y.shape, seed=2))

    found, arrays = [], (normal(2, 3, 4, 5, 24, 1), normal(3, 3, 3, 24, 1, 1, seed=1))
    for backend in "auto", "xla":
        with gx.backend(backend):
            found.append(jax.jit(functools.partial(results))(*arrays))
    assert_close(*found)


class Chain(nn.Module):
    """Every kind of layer, with strides on even and odd sizes."""

    group: str
    centered: bool = True

    @nn.compact
    def __call__(self, x):
        own = {"group": self.group}
        x = gx.nn.LiftingConv(1, 3, strides=2, centered=self.centered, **own)(x)
        x = gx.nn.GroupNorm(num_groups=1, **own)(gx.nn.DepthwiseConv(1, **own)(nn.relu(x)))
        y = gx.nn.GroupConv(2, 2, strides=2, **own)(gx.nn.MaxPool(2, 1, **own)(x))
        y = gx.nn.InstanceNorm(**own)(gx.nn.GroupConvTranspose(1, **own)(y))
        y = gx.nn.BlurPool(1, **own)(gx.nn.AvgPool(2, 1, "SAME", **own)(y))
        return x + gx.nn.Resize(x.shape[1:4])(y)


@pytest.mark.parametrize(("group", "size"), [("o", (6, 7, 6)), ("p4mz", (5, 8, 7))])
def test_layers_are_exact_at_any_size_and_stride(group, size, xla):
    x = normal(1, *size, 2)
    gx.assert_equivariant(applied(Chain(group), x), x, group)
    with pytest.raises(AssertionError):
        gx.assert_equivariant(applied(Chain(group, centered=False), x), x, group)


@pytest.mark.parametrize(
    ("name", "group", "fields", "outputs"),
    [
        ("resnet10", "oh", {"depths": (1, 1), "stem": "medium", "width": 0.3}, "invariant"),
        ("resnet10", "o", {"depths": (1,), "readout": "zernike", "order": 3}, "invariant"),
        ("resnet10", "p4z", {"depths": (1,), "readout": "cohen"}, "invariant"),
        ("unet", "o", {"levels": 1}, "image"),
    ],
)
def test_models_are_exact_and_plain_ones_are_not(name, group, fields, outputs, xla):
    x, fields = normal(1, 6, 6, 6, 1), {"width": 0.125} | fields
    gx.assert_equivariant(
        applied(gx.models.create(name, group, **fields), x), x, group, outputs=outputs
    )
    plain = applied(gx.models.create(name, "z3", **fields), x)
    with pytest.raises(AssertionError):
        gx.assert_equivariant(plain, x, group, outputs=outputs)


def test_the_audit_finds_the_first_plain_layer(xla):
    fields = {"depths": (1,), "stem": "small", "width": 0.375, "strategy": "hard", "blocks": 1}
    model, x = gx.models.create("resnet10", "o", **fields), normal(1, 4, 4, 4, 1)
    variables = random_variables(model, x)
    for group in "o", "p4z":
        assert gx.audit(model, variables, x, group).first_broken.startswith("conv0_0_a")
    assert gx.diagnostics.equivariance_measure(model, variables, x, "stage0") > 0.9999
    assert gx.diagnostics.equivariance_measure(model, variables, x, "stage1") < 0.9


@pytest.mark.parametrize("strategy", ["decay", "fixed"])
def test_priors_vanish_on_hard_stacks_alone(strategy, xla):
    model = nn.Sequential([nn.Conv(24, (3, 3, 3), use_bias=False) for _ in range(2)])
    x = normal(1, 3, 3, 3, 1)
    prior = gx.regularizers.Prior.on(model, x, strategy, "layers_1", group="o")
    free, penalty = random_variables(model, x)["params"], jax.jit(prior.__call__)
    hard = {
        name: {"kernel": gx.regularizers.project(layer["kernel"], name in prior.lifting, "o")}
        for name, layer in free.items()
    }
    assert penalty({"params": hard}, x) < 1e-8 * penalty({"params": free}, x)


@pytest.mark.parametrize(("views", "outputs"), [("all", "features"), ("canonical", "invariant")])
def test_an_orbit_makes_any_module_exact(views, outputs):
    x = normal(1, 3, 4, 4, 1)
    orbit = gx.nn.Orbit(nn.Conv(2, (2, 2, 2)), "o", views)
    gx.assert_equivariant(applied(orbit, x), x, "o", outputs=outputs)


def test_restriction_keeps_the_subgroup():
    function = functools.partial(gx.ops.restrict, group="o", subgroup="p4z")
    x, kernel = normal(3, 4, 4, 1), normal(3, 3, 3, 1, 1)
    gx.assert_equivariant(lambda x: function(gx.ops.lifting_conv(x, kernel, "o")), x, "p4z")


def test_mistakes_are_named():
    x = normal(1, 4, 4, 4, 1)
    with pytest.raises(ValueError, match=r"lifting kernel \[k, k, k, Ci, Co\]"):
        gx.ops.lifting_conv(x, normal(3, 3, 1, 1), "o")
    with pytest.raises(ValueError, match="cubic stride"):
        gx.ops.lifting_conv(x, normal(3, 3, 3, 1, 1), "o", (1, 2, 2))
    assert gx.ops.lifting_conv(x, normal(1, 3, 3, 1, 1), "p4z", (1, 2, 2)).shape[1:4] == (4, 2, 2)
    model = gx.models.Model(gx.models.create_backbone("resnet10", "o"), gx.nn.InvariantHead(2))
    with pytest.raises(ValueError, match="head with the group"):
        model.init(jax.random.key(0), x)


@pytest.mark.parametrize(
    "layer",
    [
        gx.nn.MaxPool,
        gx.nn.BlurPool,
        gx.nn.InstanceNorm,
        gx.nn.MomentReadout,
        functools.partial(gx.nn.Resize, 3),
        functools.partial(gx.nn.InvariantHead, 2),
        functools.partial(gx.nn.LinearHead, 2),
    ],
)
def test_depth_is_not_taken_for_a_batch(layer):
    x = normal(2, 4, 4, 4, 24, 1)
    x = [x] if "Head" in type(layer()).__name__ else x
    with pytest.raises(ValueError, match="volumes or images"):
        jax.eval_shape(layer().init, jax.random.key(0), x)
    for group in "o", "c24":
        jax.eval_shape(layer(group=group).init, jax.random.key(0), x)
