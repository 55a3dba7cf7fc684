import pickle

import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gequiv_jax as gx
from gequiv_jax import nn
from tests.support import applied, assert_close, normal, random_variables

pytestmark = pytest.mark.usefixtures("unoptimised")

# Each layer, with how its input and output move.
LAYERS = {
    "lifting": (nn.LiftingConv(3, 3, "p4m", 2), "image", "features"),
    "group": (nn.GroupConv(3, 3, "p4m", kernel_dilation=2), "features", "features"),
    "depthwise": (nn.GroupConv(4, 3, "p4m", feature_group_count=4), "features", "features"),
    "steerable": (nn.GroupConv(3, 5, "c8"), "features", "features"),
    "transposed": (nn.GroupConvTranspose(3, 3, "p4m"), "features", "features"),
    "batch norm": (nn.BatchNorm(use_running_average=True), "features", "features"),
    "group norm": (nn.GroupNorm(num_groups=2), "features", "features"),
    "layer norm": (nn.LayerNorm(use_bias=False), "features", "features"),
    "instance norm": (nn.InstanceNorm(use_scale=False), "features", "features"),
    "max pool": (nn.MaxPool(3, 2, "SAME"), "features", "features"),
    "mean pool": (nn.AvgPool(), "features", "features"),
    "blur pool": (nn.BlurPool(), "features", "features"),
    "resize": (nn.Resize(9), "features", "features"),
    "restrict": (nn.Restrict("p4m", "p4"), "features", "features"),
    "group pool": (nn.GroupPool(), "features", "image"),
    "mask": (nn.DiskMask(), "image", "image"),
    "moments": (nn.MomentReadout(), "features", "invariant"),
    "central": (nn.MomentReadout("zernike", 3, central=True), "features", "invariant"),
}
every_layer = pytest.mark.parametrize("name", LAYERS)


def sample(kind):
    return normal(1, 6, 6, *((4,) if kind == "image" else (8, 4)))


@every_layer
def test_equivariant_at_batch_one_after_pickling(name):
    layer, inputs, outputs = LAYERS[name]
    copy, x = pickle.loads(pickle.dumps(layer)), sample(inputs)
    assert hash(copy) == hash(layer)
    group = getattr(layer, "subgroup", getattr(layer, "group", None) or "p4m")
    function = applied(copy, x)
    if name == "restrict":  # its two sides have different groups, so the check starts from an image
        x, lift = normal(1, 6, 6, 1), applied(nn.LiftingConv(4, group="p4m"), normal(1, 6, 6, 1))
        gx.assert_equivariant(lambda x: function(lift(x)), x, group)
    else:
        gx.assert_equivariant(function, x, group, inputs=inputs, outputs=outputs)


@every_layer
def test_no_batch_axis_two_and_vmap(name):
    layer, inputs, _ = LAYERS[name]
    x = sample(inputs) * np.float32([1, -2]).reshape(2, *[1] * sample(inputs).ndim)
    function = applied(layer, x)
    both = function(x)
    assert_close(jax.vmap(function)(x), both)
    assert_close(function(x[1, 0]), np.asarray(both)[1, 0])


@every_layer
def test_an_empty_batch(name):
    layer, inputs, _ = LAYERS[name]
    x = sample(inputs)
    variables = random_variables(layer, x)
    pull = jax.jit(lambda v, x: (y := layer.apply(v, x), jax.vjp(layer.apply, v, x)[1](y)[1]))
    y, dx = jax.eval_shape(pull, variables, x[:0])
    assert y.shape == (0, *jax.eval_shape(layer.apply, variables, x).shape[1:])
    assert dx.shape == x[:0].shape and pull.lower(variables, x[:0])


def test_an_empty_batch_in_training():
    model = flax.linen.Sequential([nn.BatchNorm(use_running_average=False), nn.Dropout(0.5, False)])
    x = sample("features")[:0]
    assert jax.jit(model.init_with_output)(jax.random.key(0), x)[0].shape == x.shape


@pytest.mark.parametrize(
    ("layer", "inputs", "measured"),
    [
        (nn.LiftingConv(2, 3, "c8"), "image", 0.0217),
        (nn.LiftingConv(2, 7, "c5"), "image", 0.011),
        (nn.LiftingConv(2, 4, "c12", strides=2), "image", 0.0079),
        (nn.GroupConv(2, 5, "c8"), "features", 0.0125),
        (nn.GroupConv(2, 5, "d8"), "features", 0.0126),
        (nn.GroupConvTranspose(2, 5, "c8"), "features", 0.0134),
    ],
)
def test_errors_off_the_grid_stay_near_their_measured_values(layer, inputs, measured):
    x = normal(12, 16, 16, *[gx.groups.get(layer.group).order] * (inputs == "features"), 2)
    with gx.backend("xla"):
        report = gx.assert_equivariant(applied(layer, x), x, layer.group, inputs=inputs)
    assert report.off_grid_error == pytest.approx(measured, rel=0.1)


@every_layer
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_types_are_kept_and_gradients_finite(name, dtype):
    layer, inputs, _ = LAYERS[name]
    layer = layer.clone(dtype=dtype) if hasattr(layer, "dtype") else layer
    with jax.enable_x64(dtype == "float64"):
        x = jnp.asarray(sample(inputs), dtype)
        variables = random_variables(layer, x)
        assert {leaf.dtype.name for leaf in jax.tree.leaves(variables)} <= {"float32"}
        assert jax.eval_shape(layer.apply, variables, x).dtype == dtype
        gradient = jax.grad(lambda v, x: jnp.sin(layer.apply(v, x)).mean(), (0, 1))
        assert all(np.isfinite(g).all() for g in jax.tree.leaves(jax.jit(gradient)(variables, x)))


@pytest.mark.parametrize(("scale", "bias"), [(True, True), (False, True), (True, False)])
def test_batch_norm_matches_flax_and_is_equivariant(scale, bias):
    options = {"use_running_average": False, "use_scale": scale, "use_bias": bias, "momentum": 0.9}
    ours, x = nn.BatchNorm(**options), 3 + normal(3, 5, 5, 4, 2)
    variables = random_variables(ours, x)

    def run(layer):
        def loss(params, x):
            y, state = layer.apply({**variables, "params": params}, x, mutable="batch_stats")
            return jnp.sin(y).sum(), (y, state)

        return jax.jit(jax.grad(loss, (0, 1), has_aux=True))(variables["params"], x)

    assert_close(run(ours), run(flax.linen.BatchNorm(**options)), 3e-5)
    function = jax.jit(lambda x: ours.apply(variables, x, mutable="batch_stats")[0])
    gx.assert_equivariant(function, x, "p4", inputs="features")


@pytest.mark.parametrize("backend", ["auto", "xla"])
def test_batch_statistics_survive_a_large_mean(backend):
    x = 1e4 + normal(64, 4, 4, 4, 2)
    with gx.backend(backend):
        variance = jax.jit(gx.ops.batch_statistics)(x)[1]
    assert_close(variance, x.astype(float).var((0, 1, 2, 3)), 1e-3)


def test_batch_norm_of_each_orientation_is_not_equivariant():
    x = normal(2, 5, 5, 4, 2)
    layer = applied(flax.linen.BatchNorm(True, axis=(-2, -1)), x)
    assert gx.diagnostics.equivariance_error(layer, x, "p4", inputs="features") > 0.1


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (nn.GroupNorm(num_groups=3), flax.linen.GroupNorm(3, epsilon=1e-5)),
        (nn.LayerNorm(), flax.linen.LayerNorm(1e-5, reduction_axes=(-4, -3, -2, -1))),
        (nn.InstanceNorm(), flax.linen.InstanceNorm(1e-5)),
    ],
)
def test_other_norms_match_flax_as_their_docstrings_say(ours, theirs):
    x = normal(2, 5, 5, 4, 6)
    assert_close(applied(ours, x)(x), applied(theirs, x)(x))


@pytest.mark.parametrize("fields", [True, False])
def test_only_dropout_of_whole_fields_is_equivariant_for_each_draw(fields):
    layer, x = nn.Dropout(0.5, False, fields), normal(3, 4, 4, 4, 6)
    function = applied(layer, x, rngs={"dropout": jax.random.key(0)})
    assert 0.2 < (function(x) == 0).mean() < 0.8
    assert (gx.diagnostics.equivariance_error(function, x, "p4", inputs="features") == 0) == fields


@pytest.mark.parametrize(("group", "size"), [("p4m", 3), ("c8", 5), ("c8", 3)])
def test_initial_variance_is_hes(group, size):
    layer, x = nn.GroupConv(16, size, group, padding="VALID"), normal(2, 9, 9, 8, 16)
    y = jax.jit(layer.init_with_output)(jax.random.key(0), x)[0]
    assert y.var() == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize("tying", ["free", "start_hard", "residue"])
def test_soft_layers_start_hard_unless_free(tying):
    layer, x = nn.SoftConv(2, tying=tying), normal(1, 5, 5, 4, 2)
    variables = jax.jit(layer.init)(jax.random.key(0), x)
    error = gx.diagnostics.equivariance_error(
        lambda x: layer.apply(variables, x), x, "p4", inputs="features"
    )
    assert error > 0.1 if tying == "free" else error < 1e-5


def test_lsuv_gives_unit_variance_and_keeps_a_stack_hard():
    layers = nn.LiftingConv(2), flax.linen.relu, nn.SoftConv(2, tying="start_hard")
    model, x = flax.linen.Sequential(layers), 7 * normal(4, 6, 6, 3)
    variables = nn.lsuv(model, jax.jit(model.init)(jax.random.key(0), x), x)
    found = gx.diagnostics.trace(model, variables, x)
    assert [found[f"layers_{i}"].var() for i in (0, 2)] == pytest.approx([1, 1], rel=1e-4)
    assert gx.regularizers.decay(variables["params"]["layers_2"]["kernel"]) == 0
