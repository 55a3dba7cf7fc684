import flax
import jax
import numpy as np
import optax
import pytest
from flax.linen import Sequential, relu

import gequiv_jax as gx
from gequiv_jax import models, nn
from gequiv_jax.data import digits
from tests.support import applied, assert_close, normal, random_variables

pytestmark = pytest.mark.usefixtures("xla")
forward_only = pytest.mark.usefixtures("unoptimised")
ON_GRID = {"off_grid_tolerance": np.inf}
SMALL = {
    "gcnn": {"group": "p4m", "width": 0.3},
    "ringnet": {"group": "c8", "stages": [[2], [2]], "hidden": 8},
    "allcnn": {"group": "p4m", "width": 0.06, "readout": "zernike", "central": True},
    "vgg19": {"group": "p4", "width": 0.03},
    "resnet10": {"group": "d8", "width": 0.1, "stem": "medium", "readout": "max", "depths": [1, 1]},
    "resnet18": {"group": "p4", "width": 0.06, "depths": [2, 2], "readout": "fourier_mellin"},
    "resnet50": {"group": "p4", "width": 0.06, "depths": [1, 2], "readout": "cohen"},
    "wide_resnet": {"group": "d1", "width": 0.25, "depth": 10, "widen": 1},
    "convnext": {"group": "p4m", "width": 1 / 6, "depths": [1, 1]},
    "unet": {"group": "p4m", "width": 0.12, "levels": 2},
}


def train(model, x, y, steps, rate=1e-2):
    """Adam on batches `x[i]`, `y[i]` in turn, from the model's own initialisation."""
    optimizer = optax.adam(rate)
    variables = jax.jit(model.init)(jax.random.key(0), x[0])
    state = gx.training.State.create(variables, optimizer)
    step = gx.training.make_train_step(model, optimizer, devices=jax.devices()[:1])
    for i in range(steps):
        state, _ = step(state, {"image": x[None, i % len(x)], "label": y[None, i % len(x)]})
    return jax.device_get(state.variables)


@pytest.mark.parametrize("name", ["gcnn", "resnet10"])
@forward_only
def test_every_head_goes_on_a_backbone(name):
    backbone = models.create_backbone(
        name, width=0.1, **{"depths": [1, 1]} if name == "resnet10" else {}
    )
    x = normal(2, 22, 22, 2)
    maps = jax.eval_shape(backbone.init_with_output, jax.random.key(0), x)[0]
    assert [y.shape[3] for y in maps] == [4] * backbone.num_stages
    assert maps[0].shape[1] > maps[-1].shape[1]
    for head in nn.InvariantHead(3, "zernike", 2), nn.ConvHead(3), nn.DenseHead(3):
        function, dense = applied(models.Model(backbone, head), x), isinstance(head, nn.DenseHead)
        assert function(x).shape == ((2, 22, 22, 3) if dense else (2, 3))
        gx.assert_equivariant(function, x, "p4", outputs="image" if dense else "invariant")


class Plain(flax.linen.Module):
    @flax.linen.compact
    def __call__(self, x, train):
        return flax.linen.Conv(4, (3, 3), 2)(x)


def test_a_head_goes_on_a_users_plain_backbone():
    model, x = models.Model(Plain(), nn.InvariantHead(3)), normal(2, 6, 6, 1)
    params = random_variables(model, x)["params"]
    pooled = Plain().apply({"params": params["backbone"]}, x, False).mean((1, 2))
    dense = params["head"]["classes"]
    assert_close(applied(model, x)(x), pooled @ dense["kernel"] + dense["bias"])
    assert gx.diagnostics.equivariance_error(applied(model, x), x, "p4", outputs="invariant") > 0.01


@pytest.mark.parametrize(("name", "readout"), [("vgg19", "mean"), ("resnet10", "cohen")])
def test_head_dropout_has_its_effect(name, readout):
    def draws(rate):
        model = models.create(name, width=0.06, readout=readout, dropout=0.0, head_dropout=rate)
        rngs = dict.fromkeys(("params", "dropout"), jax.random.key(0))
        traced = jax.make_jaxpr(lambda x: model.init_with_output(rngs, x, True)[0])
        return str(traced(normal(1, 8, 8, 1))).count("_bernoulli")

    assert draws(0.0) == 0 < draws(0.5)


def test_every_model_is_covered():
    assert set(SMALL) == set(models.MODELS)


@pytest.mark.parametrize("name", SMALL)
@forward_only
def test_exact_on_odd_even_and_oblong_images(name):
    model = models.create(name, **SMALL[name])
    outputs = "image" if name == "unet" else "invariant"
    for shape in (24, 24), (21, 26):
        x = normal(2, *shape, 2)
        function = applied(model, x)
        gx.assert_equivariant(function, x, model.group, outputs=outputs, **ON_GRID)
        assert gx.diagnostics.relative_error(*function(x)) > 1e-4


@pytest.mark.parametrize("name", ["gcnn", "unet"])
@forward_only
def test_plain_models_fail_the_same_check(name):
    model, x = models.create(name, **SMALL[name] | {"group": "z2"}), normal(2, 24, 24, 2)
    outputs = "image" if name == "unet" else "invariant"
    assert gx.diagnostics.equivariance_error(applied(model, x), x, "p4", outputs=outputs) > 1e-3


@forward_only
def test_trim_crops_the_first_map_and_keeps_invariance():
    whole, x = models.create("ringnet", **SMALL["ringnet"]), normal(2, 16, 16, 1)
    trimmed, variables = whole.clone(trim=2), random_variables(whole, x)
    layers = (gx.diagnostics.layer_function(m, variables, "conv0_0") for m in (whole, trimmed))
    full, cropped = (jax.jit(layer)(x) for layer in layers)
    assert_close(cropped, full[:, 2:-2, 2:-2])
    gx.assert_equivariant(applied(trimmed, x), x, "c8", outputs="invariant", **ON_GRID)
    with pytest.raises(ValueError, match="trim from 0 to 3, got 4"):
        whole.clone(trim=4).apply(variables, x)


@forward_only
def test_the_papers_sampling_is_not_invariant():
    model, x = models.create("allcnn", width=0.06, centered=False), normal(2, 16, 16, 2)
    assert gx.diagnostics.equivariance_error(applied(model, x), x, "p4", outputs="invariant") > 1e-3


@pytest.mark.parametrize(
    ("shapes", "size"), [([(30, w) for w in range(30, 50)], 3), ([(32, 32), (33, 33)], 7)]
)
@forward_only
def test_two_strides_leave_invariant_logits(shapes, size):
    layers = nn.LiftingConv(1, size, strides=2), relu, nn.GroupConv(2, strides=2), relu
    model = Sequential([*layers, lambda x: x.mean((1, 2, 3))])
    function = applied(model, normal(1, 9, 9, 1))
    for shape in shapes:
        x = normal(2, *shape, 1)
        # The two turns that keep the shape share a compilation, and so do the other two.
        turned = [function(np.rot90(x, k, (1, 2))) for k in range(4)]
        assert_close(turned[1:], [turned[0]] * 3)


@pytest.mark.parametrize("name", ["gcnn", "ringnet", "resnet10"])
def test_still_invariant_after_training_on_upright_digits(name):
    images, labels = digits.upright_digits()
    x, y = images[::50].reshape(10, 10, 28, 28, 1) / np.float32(255), labels[::50].reshape(10, 10)
    x = x if name == "gcnn" else x[:, :, 2:-2:2, 2:-2:2]
    model = models.create(name, **SMALL[name])
    variables = train(model, x, y.astype(np.int32), 50)
    stored = flax.serialization.from_bytes(
        random_variables(model, x[0]), flax.serialization.to_bytes(variables)
    )
    apply = jax.jit(model.apply)
    assert_close(apply(stored, x[0]), apply(variables, x[0]), 0)
    gx.assert_equivariant(
        lambda x: apply(stored, x), x[0], model.group, outputs="invariant", **ON_GRID
    )


def test_a_small_unet_segments_noisy_rotated_digits():
    random = np.random.default_rng(0)
    images = digits.rotate_randomly(random.permutation(digits.upright_digits()[0])[:400], random)
    masks = (images[..., 0] > 100).astype(np.int32).reshape(-1, 4, 28, 28)
    x = (images / np.float32(255) + 0.5 * normal(*images.shape)).reshape(-1, 4, 28, 28, 1)
    model = models.create("unet", num_classes=2, width=0.12, levels=1)
    variables, apply = train(model, x[1:], masks[1:], 120, 2e-2), jax.jit(model.apply)

    def overlap(found):
        return (found & masks[0]).sum() / (found | masks[0]).sum()

    assert overlap(apply(variables, x[0]).argmax(-1)) > 0.6 > 0.4 > overlap(x[0, ..., 0] > 0.6)
    gx.assert_equivariant(lambda x: apply(variables, x), x[0], "p4", outputs="image")


def test_parameter_counts_are_the_published_ones():
    cohen = models.create("gcnn", readout="cohen")
    assert models.count_parameters(cohen, (28, 28, 1)) == 24_610
    for name, count in ("resnet18", 11_689_512), ("resnet50", 25_557_032):
        assert models.count_parameters(models.create(name, "z2", 1000)) == count


def test_width_one_has_the_plain_channels_and_the_helper_matches_parameters():
    def channels(group):
        model, x = models.create("resnet18", group), normal(1, 32, 32, 3)
        found = jax.eval_shape(
            lambda: gx.diagnostics.trace(model, model.init(jax.random.key(0), x), x)
        )
        return {name: np.prod(y.shape) for name, y in found.items() if name.startswith("conv")}

    assert channels("p4m") == channels("z2")
    assert models.matching_width("resnet10", "p4") == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("lenet", {}, "among gcnn.*got 'lenet'"),
        ("gcnn", {"readout": "hu"}, "readout among.*got 'hu'"),
        ("gcnn", {"hidden": "many"}, "'many' as hidden: Expected `int`"),
        ("resnet18", {"depths": [2, 10**9]}, "as depths: Expected `int` <= 512"),
        ("gcnn", {"depth": 3}, "option of gcnn.*got 'depth'"),
        ("vgg19", {"strategy": "decay", "width": 0.1}, "divisible by 4.*got 6 at width 0.1"),
        ("vgg19", {"strategy": "align", "group": "c8"}, "grid symmetries.*got c8"),
        ("vgg19", {"strategy": "hard", "blocks": 6}, "1 to 5 regularised blocks, got 6"),
    ],
)
def test_bad_settings(name, options, message):
    with pytest.raises(ValueError, match=message):
        models.count_parameters(models.create(name, **options))
