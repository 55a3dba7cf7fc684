import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from gequiv_jax import ops
from gequiv_jax.ops import lowering
from gequiv_jax.ops.lowering import Axis, algorithms, plans, tiled
from tests.support import assert_close, normal


def square(*args, **kwargs):
    return (Axis(*args, **kwargs),) * 2


def with_gradients(conv, axes):
    def both(x, kernel):
        y, pull = jax.vjp(lambda x, k: conv(x, k, axes), x, kernel)
        return y, pull(jnp.cos(jnp.arange(y.size, dtype=y.dtype)).reshape(y.shape))

    return jax.jit(both)


def random_axis(random):
    kind, factor = random.choice(["stride", "dilation", "spread"]), int(random.integers(1, 4))
    inputs, outputs, taps = map(int, random.integers((4, 1, 1), (12, 12, 8)))
    return Axis(inputs, outputs, taps, int(random.integers(-1, 4)), **{str(kind): factor})


@pytest.mark.parametrize("seed", range(60))
def test_algorithms_compute_the_defining_sum(seed):
    random = np.random.default_rng(seed)
    axis = random_axis(random)
    found = algorithms.algorithm(axis, 1 if axis.dilation > 1 else int(random.integers(1, 5)))
    x, w = random.normal(size=100), random.normal(size=axis.taps)
    z = np.kron(x, np.eye(axis.spread)[0])
    reach = np.arange(axis.taps) * axis.dilation - axis.before
    expected = [w @ z[(found.tile + o) * axis.stride + reach] for o in range(found.tile)]
    tile = found.decode @ (found.kernel @ w * (found.encode @ x[found.step + found.offsets]))
    np.testing.assert_allclose(tile, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("axes", "batch", "fan_in", "fan_out"),
    [
        (square(28, 26, 3), 13, 1, 40),
        (square(14, 14, 3, 1), 37, 40, 48),
        (square(12, 12, 5, 2), 16, 64, 32),
        (square(17, 8, 3, 0, stride=2), 16, 96, 64),
        (square(33, 17, 7, 3, stride=2), 4, 3, 16),
        (square(12, 12, 7, 3), 24, 96, 96),
        (square(64, 64, 9, 4), 2, 2, 16),
        (square(4, 4, 3, 1), 1, 256, 256),
        (square(8, 4, 1, 0, stride=2), 3, 8, 16),
        (square(6, 12, 4, 2, spread=2), 8, 32, 32),
        ((Axis(9, 9, 3, 2, dilation=2), Axis(13, 12, 2)), 2, 5, 3),
    ],
)
def test_values_and_gradients_match_the_reference(axes, batch, fan_in, fan_out, monkeypatch):
    monkeypatch.setattr(plans, "threads", lambda: 1 + batch % 3)
    x = normal(batch, axes[0].inputs, axes[1].inputs, fan_in)
    kernel = normal(axes[0].taps, axes[1].taps, fan_in, fan_out, seed=1)
    expected = with_gradients(lowering.reference, axes)(x, kernel)
    assert_close(with_gradients(lowering.convolve, axes)(x, kernel), expected)


@pytest.mark.parametrize("seed", range(6))
def test_random_shapes_match_in_double_precision(seed, x64):
    random = np.random.default_rng(seed)
    axes = random_axis(random), random_axis(random)
    x = normal(5, axes[0].inputs, axes[1].inputs, 24, dtype=float)
    kernel = normal(axes[0].taps, axes[1].taps, 24, 20, dtype=float)
    expected = with_gradients(lowering.reference, axes)(x, kernel)
    assert_close(with_gradients(lowering.convolve, axes)(x, kernel), expected, 1e-11)


@pytest.mark.parametrize("axes", [square(9, 9, 3, 1), square(17, 7, 5, 0, stride=2)])
@pytest.mark.parametrize("route", ["patches", "tiles", "wide"])
def test_each_route_matches_the_reference_over_ragged_chunks(route, axes, monkeypatch):
    monkeypatch.setattr(plans, "WIDE_WEIGHTS", 0 if route == "wide" else 10**9)
    plan = plans.candidates(axes, 7, 16, 12)[2 if route == "patches" else 5]
    # Chunks of four strips end within images, and the last lies partly or wholly past the batch.
    lanes = 2 if route == "tiles" else 1
    chunks = 7 * plan.tiles[0] // (4 * lanes) + 1, lanes, 4
    monkeypatch.setattr(plans.Plan, "chunks", lambda *_: chunks)
    assert (plan.transformed, plan.wide) == (route != "patches", route == "wide")
    x, kernel = normal(7, *(a.inputs for a in axes), 16), normal(*(a.taps for a in axes), 16, 12)
    y, pull = jax.vjp(lambda k: lowering.reference(x, k, axes), kernel)
    with jax.checking_leaks():
        found = jax.jit(lambda *args: tiled.follow(plan, *args, axes, True))(x, kernel, jnp.cos(y))
    assert_close(found, (y, *pull(jnp.cos(y))))


AXES, X, KERNEL = square(8, 8, 3, 1), normal(2, 32, 8, 8, 32), normal(2, 3, 3, 32, 32) / 17


def test_the_case_for_transformations_uses_a_fast_algorithm():
    assert plans.choose(AXES, 32, 32, 32).transformed


@pytest.mark.parametrize(
    "transformed",
    [
        lambda loss: jax.jit(jax.vmap(jax.grad(loss, (0, 1))))(X, KERNEL),
        lambda loss: jax.jit(jax.vmap(jax.grad(loss, 1), (0, None)))(X, KERNEL[0]),
        lambda loss: jax.jit(jax.grad(lambda k: jax.vmap(loss, (None, 0))(X[0], k).sum()))(KERNEL),
        lambda loss: jax.jit(jax.grad(lambda *a: jax.vmap(loss, (1, None))(*a).sum(), (0, 1)))(
            X.swapaxes(0, 1), KERNEL[0]
        ),
        lambda loss: jax.pmap(jax.grad(loss, (0, 1)))(X, KERNEL),
        lambda loss: jax.jit(jax.grad(jax.checkpoint(loss)))(X[0], KERNEL[0]),
        lambda loss: jax.jvp(jax.jit(jax.grad(loss, (0, 1))), (X[0], KERNEL[0]), (X[1], KERNEL[1])),
        lambda loss: jax.jit(jax.grad(lambda k: jnp.sum(jax.grad(loss)(X[0], k) ** 2)))(KERNEL[0]),
    ],
    ids=[
        "vmap",
        "per-example",
        "ensemble",
        "mapped-images",
        "pmap",
        "remat",
        "forward-reverse",
        "reverse-reverse",
    ],
)
def test_transformations_match_the_reference(transformed):
    def loss(conv, x, kernel):
        return jnp.sin(conv(x, kernel, AXES)).sum()

    fast, slow = (functools.partial(loss, f) for f in (lowering.convolve, lowering.reference))
    assert_close(transformed(fast), transformed(slow), 3e-5)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_a_sharded_batch_gives_the_same_result(kind):
    mesh = jax.make_mesh((2,), ("data",), (kind,))
    x = jax.device_put(X[0], NamedSharding(mesh, PartitionSpec("data")))
    with jax.set_mesh(mesh):
        found = jax.jit(lambda x: lowering.convolve(x, KERNEL[0], AXES))(x)
    assert_close(found, lowering.reference(X[0], KERNEL[0], AXES))


def test_vmap_over_images_is_one_convolution_with_one_kernel_stack():
    def layer(x):
        return ops.lifting_conv(x, KERNEL[0], "p4")

    equations = jax.make_jaxpr(jax.vmap(layer))(X).eqns
    (conv,) = (e for e in equations if e.primitive.name == "gequiv_conv")
    assert [v.aval.shape for v in conv.invars] == [(64, 8, 8, 32), (3, 3, 32, 128)]
    assert_close(jax.jit(jax.vmap(layer))(X), jnp.stack([layer(x) for x in X]))


@pytest.mark.parametrize(("batch", "fast"), [(1, True), (64, False)])
def test_an_output_too_large_to_index_takes_the_reference(batch, fast):
    x = jax.ShapeDtypeStruct((batch, 512, 512, 3), np.float32)
    conv = functools.partial(lowering.convolve, axes=square(512, 512, 3, 1))
    assert ("gequiv_conv" in str(jax.make_jaxpr(conv)(x, normal(3, 3, 3, 256)))) == fast


@pytest.mark.parametrize(("count", "merged"), [(2, True), (64, False)])
def test_vmap_merges_only_batches_that_can_be_indexed(count, merged):
    x = jax.ShapeDtypeStruct((count, 1, 512, 512, 3), np.float32)
    conv = functools.partial(lowering.convolve, axes=square(512, 512, 3, 1))
    equations = jax.make_jaxpr(jax.vmap(conv, (0, None)))(x, normal(3, 3, 3, 256)).eqns
    assert any(e.primitive.name == "gequiv_conv" for e in equations) == merged


def test_a_nan_stays_in_its_own_image():
    x = normal(200, 8, 8, 32)
    x[0, 0, 0, 0] = np.nan
    assert np.isfinite(lowering.convolve(x, KERNEL[0], AXES)[1:]).all()
