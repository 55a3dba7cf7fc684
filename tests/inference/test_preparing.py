import flax.linen as nn
import jax
import numpy as np
import pytest

import gequiv_jax as gx
from gequiv_jax.backends.cpu import loops
from gequiv_jax.inference.batches import Batcher, Weights
from tests.support import assert_close, normal, random_variables


class Wide(nn.Module):
    """Layers that take patches, tiles, the Fourier transform and shifted slices."""

    @nn.compact
    def __call__(self, x):
        x = gx.nn.LiftingConv(8, 3, "p4m")(x)
        x = nn.relu(gx.nn.BatchNorm(use_running_average=True)(gx.nn.GroupConv(24, 3, "p4m")(x)))
        return gx.nn.DepthwiseConv(32, 3, "p4m")(gx.nn.GroupConv(32, 1, "p4m")(x))


class Dynamic(nn.Module):
    """Its kernel depends on the image, so it cannot be prepared."""

    @nn.compact
    def __call__(self, x):
        kernel = self.param("kernel", nn.initializers.ones, (3, 3, 2, 2)) * x.mean()
        return {"maps": gx.ops.lifting_conv(x, kernel, "p4"), "weights": kernel.sum() ** 2}


def reference(model, variables, x):
    with gx.backend("xla"):
        return jax.jit(model.apply)(variables, x)


def test_a_prepared_model_gives_the_same_outputs_and_leaves_no_work_on_weights(monkeypatch):
    monkeypatch.setattr(loops, "MAP_VALUES", 0)  # chunks of two or three images
    model, x = Wide(), normal(5, 16, 16, 2)
    variables = random_variables(model, x)
    apply, other = gx.inference.prepare(model, variables, x), normal(*x.shape, seed=1)
    assert_close(jax.jit(lambda f, x: f(x))(apply, other), reference(model, variables, other))
    if gx.backends.is_tuned():
        before, after = (
            str(jax.make_jaxpr(f)(x)) for f in (lambda x: model.apply(variables, x), apply)
        )
        assert "rsqrt" in before and "gequiv_conv" in before
        assert not any(name in after for name in ("rsqrt", "expand_kernel", "spectrum"))


@pytest.mark.parametrize("backend", ["auto", "xla"])
def test_a_kernel_that_depends_on_the_image_is_made_in_each_call(backend):
    model, x = Dynamic(), normal(1, 5, 5, 2)
    variables = random_variables(model, x)
    with gx.backend(backend):
        found = gx.inference.prepare(model, variables, x)(x + 3)
    assert_close(found, reference(model, variables, x + 3))


def test_another_shape_is_refused_and_a_shape_alone_is_enough():
    model, x = gx.nn.LiftingConv(2), normal(2, 5, 5, 1)
    like = jax.ShapeDtypeStruct(x.shape, np.float64)
    apply = gx.inference.prepare(model, random_variables(model, x), like)
    assert apply(x.astype(float)).shape == (2, 5, 5, 4, 2)
    with pytest.raises(ValueError, match=r"float32 \(2, 5, 5, 1\), got float32 \(1, 5, 5, 1\)"):
        apply(x[:1])


def test_a_batcher_follows_new_weights_and_new_shapes():
    model, x = gx.nn.LiftingConv(2), normal(9, 5, 5, 1)
    batcher = Batcher(model, gx.data.Preprocessing((5, 5, 1), "float32", None))
    for seed in 0, 1:
        weights = Weights(random_variables(model, x, seed))
        expected = reference(model, weights.variables, x)
        for count in 9, 1, 9:
            assert_close(batcher(weights, x[:count]), expected[:count])
