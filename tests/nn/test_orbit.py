"""Orbit against its formula, and the canonical and random views."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gequiv_jax as gx
from gequiv_jax.nn.orbit import Orbit
from gequiv_jax.ops.views import canonical_view, random_view
from tests.support import applied, assert_close, normal, random_variables

KEY = jax.random.key(0)


class Lopsided(nn.Module):
    """A strided layer, which samples from a corner, and batch norm."""

    axis_name: str | None = None

    @nn.compact
    def __call__(self, x, train=False):
        x = nn.Conv(2, (3, 3), strides=2)(x)
        return nn.BatchNorm(not train, momentum=0.0, axis_name=self.axis_name)(x)


def numpy_views(x, group):
    """The grid views of `[N, H, W, C]`."""
    group = gx.groups.get(group)
    moves = map(group.decompose, group.grid_elements)
    return [np.rot90(x[:, :, ::-1] if m else x, round(d / 90), (1, 2)) for m, d in moves]


@pytest.mark.parametrize(
    ("group", "size"), [("p4", (6, 6)), ("p4m", (6, 9)), ("d1", (6, 9)), ("c8", (6, 9))]
)
def test_any_module_becomes_equivariant(group, size):
    x = normal(2, *size, 3)
    gx.assert_equivariant(applied(Orbit(Lopsided(), group), x), x, group)
    with pytest.raises(AssertionError):
        gx.assert_equivariant(applied(Lopsided(), x), x, group, outputs="image")


def test_each_orientation_is_the_module_on_one_view():
    x, orbit = normal(2, 6, 8, 3), Orbit(Lopsided(), "p4")
    variables = random_variables(orbit, x)
    plain = functools.partial(
        jax.jit(Lopsided().apply), {kind: tree["module"] for kind, tree in variables.items()}
    )
    expected = [np.rot90(plain(np.rot90(x, -k, (1, 2))), k, (1, 2)) for k in range(4)]
    assert_close(jax.jit(orbit.apply)(variables, x), np.stack(expected, -2))


def test_variables_stay_under_module_inside_another_module():
    class Outer(nn.Module):
        @nn.compact
        def __call__(self, x):
            return Orbit(Lopsided(parent=None), "p4", name="orbit")(x)

    variables = jax.eval_shape(Outer().init, KEY, normal(1, 4, 6, 1))
    assert [list(tree["orbit"]) for tree in variables.values()] == [["module"]] * 2


def test_elements_off_the_grid_are_approximate():
    rows, columns = np.mgrid[-1:1:25j, -1:1:25j]
    x = np.exp(-12 * ((rows - 0.2) ** 2 + columns**2))[None, ..., None].astype(np.float32)
    slope = jax.jit(Orbit(lambda x: jnp.gradient(x, axis=1), "c8").apply)
    assert_close(
        slope({}, gx.groups.act_on_image(x, 1, "c8")),
        gx.groups.act_on_features(slope({}, x), 1, "c8"),
        0.02,
    )


@pytest.mark.parametrize(("size", "batches"), [((4, 4), [48]), ((4, 6), [24, 24])])
def test_views_of_one_shape_share_a_batch_and_the_structure_is_kept(size, batches):
    seen = []

    def module(x, step, *, name):
        seen.append(len(x))
        return {name: [x, x[:, ::step, ::step]]}

    apply = functools.partial(Orbit(module, "p4m").apply, {}, name="maps")
    whole, half = jax.eval_shape(lambda x: apply(x, 2), normal(2, 3, *size, 1))["maps"]
    assert seen == batches
    assert (whole.shape, half.shape) == ((2, 3, *size, 8, 1), (2, 3, 2, size[1] // 2, 8, 1))


@pytest.mark.parametrize(
    ("module", "message"), [(lambda x: x.mean((1, 2)), "give maps"), (lambda x: x[:, ::2], "alike")]
)
def test_modules_that_give_no_maps_are_refused(module, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda x: Orbit(module, "p4").apply({}, x), normal(1, 4, 4, 1))


def test_unknown_views_are_refused():
    with pytest.raises(ValueError, match="all, canonical, random"):
        Orbit(Lopsided(), "p4", "one")


def awkward_images(size):
    """Noise, and images on which some or all of the scores tie."""
    noise = normal(*size, 2)
    half_turn = noise + noise[::-1, ::-1]
    one_bit, holes, zeros = half_turn.copy(), np.ones_like(noise), np.zeros_like(noise)
    one_bit[0, 1] = np.nextafter(one_bit[0, 1], np.float32(9))
    holes[0, 1, 0], holes[2, 0, 1], holes[-1, -2, 0], zeros[0, 1] = np.nan, np.inf, -np.inf, -0.0
    mirrored, flat = noise + noise[:, ::-1], np.full_like(noise, 0.3)
    return np.stack([noise, 1e30 * noise, half_turn, one_bit, mirrored, flat, holes, zeros])


@pytest.mark.parametrize(
    ("group", "size"), [("p4m", (7, 7)), ("p4m", (9, 4)), ("c8", (4, 9)), ("d2", (9, 4))]
)
def test_the_canonical_view_is_one_view_and_the_same_bits_for_all(group, size):
    views = numpy_views(awkward_images(size), group)
    choose = jax.jit(functools.partial(canonical_view, group=group))
    first, *others = (np.asarray(choose(view)) for view in views)
    assert all(other.tobytes() == first.tobytes() for other in others)
    for i, chosen in enumerate(first):
        assert any(np.array_equal(chosen, view[i], equal_nan=True) for view in views)


def test_the_canonical_view_has_the_brightest_top_then_left():
    x = np.zeros((1, 4, 4, 1), np.uint8)
    x[0, 0, 0], x[0, 1, 3], x[0, 3, 1] = 200, 100, 30
    views = np.concatenate(numpy_views(x, "p4m"))
    np.testing.assert_array_equal(jax.jit(canonical_view, static_argnums=1)(views, "p4m") - x, 0)


def test_canonical_maps_are_invariant():
    x = normal(2, 6, 9, 3)
    function = applied(Orbit(Lopsided(), "p4m", "canonical"), x)
    assert function(x).shape == (2, 3, 5, 1, 2)
    gx.assert_equivariant(function, x, "p4m", outputs="invariant", tolerance=0)


@pytest.mark.parametrize("size", [(3, 3), (2, 3)])
def test_random_views_are_even_among_those_that_keep_the_shape(size):
    x = normal(1, *size, 1)
    drawn = np.asarray(jax.jit(lambda x: random_view(KEY, x, "p4m"))(x.repeat(800, 0)))
    counts = [
        (drawn == v).all((1, 2, 3)).sum() for v in numpy_views(x, "p4m") if v.shape == x.shape
    ]
    assert sum(counts) == 800
    np.testing.assert_allclose(counts, 800 / len(counts), rtol=0.35)


def test_random_views_of_an_oblong_image_reach_both_shapes():
    orbit = Orbit(lambda x: jnp.full_like(x, x.shape[1]), "p4", "random")
    heights = jax.jit(lambda key: orbit.apply({}, np.zeros((1, 2, 3, 1)), rngs={"dropout": key}))
    assert {heights(key).item(0) for key in jax.random.split(KEY, 16)} == {2, 3}


def test_training_on_random_views_does_not_depend_on_the_devices():
    x = normal(8, 4, 6, 3)
    variables = random_variables(Orbit(Lopsided(), "p4m", "random"), x)

    def step(x, axis_name=None):
        orbit = Orbit(Lopsided(axis_name), "p4m", "random", axis_name)
        return orbit.apply(variables, x, train=True, rngs={"dropout": KEY}, mutable="batch_stats")

    spread = jax.pmap(
        functools.partial(step, axis_name="i"), "i", out_axes=(0, None), devices=jax.devices("cpu")
    )
    maps, statistics = spread(x.reshape(4, 2, 4, 6, 3))
    assert_close((np.reshape(maps, (8, 2, 3, 1, 2)), statistics), jax.jit(step)(x))
