import flax.linen as nn
import jax
import pytest

from gequiv_jax import models
from gequiv_jax.models import chunks
from tests.support import assert_close, normal, random_variables

NET = models.create("ringnet", "p4", stages=[[2]], stem_size=3, order=1)
UNET = models.create("unet", "p4", width=0.12, levels=1)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "MAP_VALUES", 3 * 6 * 6 * 8)


def is_chunked(function, *args):
    return any(e.primitive.name == "scan" for e in jax.make_jaxpr(function)(*args).eqns)


@pytest.mark.parametrize(("model", "batch"), [(NET, 11), (UNET, 23)])
def test_chunks_give_the_outputs_and_gradients_of_the_whole_batch(model, batch):
    x = normal(batch, 6, 6, 1)
    variables = random_variables(model, x)

    def chunked(variables, x):
        return model.apply(variables, x, train=False)

    def whole(variables, x):
        return nn.Module.apply(model, variables, x)

    def with_gradients(function):
        y, pull = jax.vjp(function, variables, x)
        return y, pull(normal(*y.shape, seed=1))

    assert is_chunked(chunked, variables, x) and not is_chunked(whole, variables, x)
    assert_close(with_gradients(jax.jit(chunked)), with_gradients(jax.jit(whole)), 1e-4)


def test_training_interceptors_and_small_batches_see_the_whole_batch():
    x, seen = normal(11, 6, 6, 1), []
    variables = random_variables(NET, x)

    def watch(call, args, options, context):
        seen.extend(len(a) for a in args[:1] if getattr(a, "ndim", 0) > 3)
        return call(*args, **options)

    def watched(x):
        with nn.intercept_methods(watch):
            return NET.apply(variables, x)

    assert not is_chunked(watched, x) and set(seen) == {11}
    assert not is_chunked(lambda x: NET.apply(variables, x, True, mutable="batch_stats"), x)
    assert not is_chunked(lambda x: NET.apply(variables, x), x[:3])
