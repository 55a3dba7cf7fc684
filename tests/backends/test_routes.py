"""Each route of the tuned convolution against XLA's own."""

import functools

import jax
import numpy as np
import pytest

from gequiv_jax.backends import Axis, Convolution, cpu, xla
from gequiv_jax.backends.cpu import algorithms, plans, tiled
from tests.support import assert_close, normal


def square(*args, **kwargs):
    return (Axis(*args, **kwargs),) * 2


def operands(axes, batch, fan_in, fan_out, dtype=np.float32):
    return (
        normal(batch, *(a.inputs for a in axes), fan_in, dtype=dtype),
        normal(*(a.taps for a in axes), fan_in, fan_out, seed=1, dtype=dtype),
        normal(batch, *(a.outputs for a in axes), fan_out, seed=2, dtype=dtype),
    )


def compare(axes, *sizes, native=0, tolerance=1e-5):
    """Values and both gradients. Only `native` of those three may come from XLA's convolution."""

    def results(backend, x, kernel, dy):
        y, pull = jax.vjp(functools.partial(backend.convolve, conv=Convolution(axes)), x, kernel)
        return y, pull(dy)

    arrays = operands(axes, *sizes)
    lowered = jax.jit(functools.partial(results, cpu)).lower(*arrays)
    assert lowered.as_text().count("stablehlo.convolution") == native
    expected = jax.jit(functools.partial(results, xla))(*arrays)
    assert_close(lowered.compile()(*arrays), expected, tolerance)


@pytest.fixture
def always_tiled(monkeypatch):
    monkeypatch.setattr(plans, "xla_is_faster", lambda *_: False)
    monkeypatch.setattr(plans, "xla_is_faster_backwards", lambda *_: False)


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
        (square(8, 8, 7, 3), 12, 96, 96),
        (square(24, 24, 9, 4), 2, 2, 16),
        (square(4, 4, 3, 1), 1, 256, 256),
        (square(8, 4, 1, 0, stride=2), 3, 8, 16),
        (square(5, 5, 1), 3, 8, 6),
        (square(6, 12, 4, 2, spread=2), 8, 32, 32),
        ((Axis(9, 9, 3, 2, dilation=2), Axis(13, 12, 2)), 2, 5, 3),
    ],
)
def test_values_and_gradients(axes, batch, fan_in, fan_out, monkeypatch, always_tiled):
    monkeypatch.setattr(plans, "threads", lambda: 1 + batch % 3)
    compare(axes, batch, fan_in, fan_out)


def test_few_channels_leave_all_but_the_kernels_gradient_to_xla(monkeypatch):
    monkeypatch.setattr(plans, "xla_is_faster", lambda *_: True)
    compare(square(9, 4, 3, stride=2), 2, 4, 32, native=2)


@pytest.mark.parametrize("seed", range(6))
def test_random_shapes_in_double_precision(seed, x64, always_tiled):
    random = np.random.default_rng(seed)
    compare((random_axis(random), random_axis(random)), 5, 24, 20, float, tolerance=1e-11)


@pytest.mark.parametrize("folds", [False, True])
@pytest.mark.parametrize(
    ("axes", "batch", "fan_in", "fan_out"),
    [
        ((Axis(11, 11, 3, 1), *square(10, 10, 3, 1)), 5, 24, 24),
        ((Axis(9, 4, 3, stride=2), Axis(5, 3, 3), Axis(6, 6, 2)), 3, 2, 16),
        ((Axis(3, 7, 4, 2, spread=2), Axis(4, 4, 1), Axis(5, 5, 3, 2, dilation=2)), 1, 5, 3),
    ],
)
def test_volumes_by_either_way(folds, axes, batch, fan_in, fan_out, monkeypatch, always_tiled):
    monkeypatch.setattr(plans, "folds_depth", lambda *_: folds)
    monkeypatch.setattr(plans, "threads", lambda: 1 + batch % 3)
    compare(axes, batch, fan_in, fan_out)


@pytest.mark.parametrize("seed", range(3))
def test_random_volumes_in_double_precision(seed, x64, monkeypatch):
    monkeypatch.setattr(plans, "folds_depth", lambda *_: False)
    random = np.random.default_rng(seed)
    compare(tuple(random_axis(random) for _ in range(3)), 2, 6, 5, float, tolerance=1e-11)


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
    monkeypatch.setattr(plans, "choose", lambda *_: plan)
    x, kernel, dy = operands(axes, 7, 16, 12)
    y, pull = jax.vjp(lambda k: xla.convolve(x, k, Convolution(axes)), kernel)
    monkeypatch.setattr(tiled, "in_rounds", tiled.in_rounds.__wrapped__)
    uncached = functools.partial(tiled.correlate, axes=axes)
    with jax.checking_leaks():
        found = jax.jit(uncached)(x, kernel, dy, np.float32(0))
    assert_close(found, (y, *pull(dy)))


@pytest.mark.parametrize(("batch", "tiles"), [(1, True), (64, False)])
def test_an_output_too_large_to_index_takes_the_reference(batch, tiles, always_tiled):
    x = jax.ShapeDtypeStruct((batch, 512, 512, 3), np.float32)
    conv = functools.partial(cpu.convolve, conv=Convolution(square(512, 512, 3, 1)))
    program = jax.jit(conv).lower(x, normal(3, 3, 3, 256)).as_text()
    assert ("stablehlo.convolution" not in program) == tiles


@pytest.mark.parametrize(("batch", "folded"), [(1, False), (15, True)])
def test_volumes_whose_points_are_too_many_to_index_are_folded(batch, folded):
    x = jax.ShapeDtypeStruct((batch, 128, 128, 128, 32), np.float32)
    conv = functools.partial(cpu.convolve, conv=Convolution((Axis(128, 128, 3, 1),) * 3))
    steps = jax.make_jaxpr(conv)(x, normal(3, 3, 3, 32, 32)).eqns
    assert any(step.primitive.name == "concatenate" for step in steps) == folded


@pytest.mark.parametrize(("count", "merged"), [(2, True), (64, False)])
def test_vmap_merges_only_batches_that_can_be_indexed(count, merged):
    x = jax.ShapeDtypeStruct((count, 1, 512, 512, 3), np.float32)
    conv = functools.partial(cpu.convolve, conv=Convolution(square(512, 512, 3, 1)))
    equations = jax.make_jaxpr(jax.vmap(conv, (0, None)))(x, normal(3, 3, 3, 256)).eqns
    assert any(e.primitive.name == "gequiv_conv" for e in equations) == merged


def test_a_nan_spreads_to_its_neighbours_but_to_no_other_image(always_tiled):
    axes = square(8, 8, 3, 1)
    x, kernel, _ = operands(axes, 200, 32, 32)
    x[0, 0, 0, 0] = np.nan
    tuned, plain = (np.isnan(b.convolve(x, kernel, Convolution(axes))) for b in (cpu, xla))
    assert tuned[0].sum() > plain[0].sum() and not tuned[1:].any()
