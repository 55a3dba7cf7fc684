import functools
import itertools

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import gequiv_jax as gx
from gequiv_jax import ops, regularizers
from tests.support import assert_close, normal, random_variables

pytestmark = pytest.mark.usefixtures("unoptimised")

both_kinds = pytest.mark.parametrize("lifting", [True, False])


def carried_back(kernel, lifting):
    """`a[i][k]`: copy k of filter i, turned and shifted back, as a vector."""
    filters = kernel.shape[3] // 4

    def copy(i, k):
        turned = np.rot90(kernel[..., k * filters + i], -k)
        return turned if lifting else np.roll(turned, -k * kernel.shape[2] // 4, axis=2)

    return [[copy(i, k).ravel().astype(float) for k in range(4)] for i in range(filters)]


def hard_stack(lifting, group="p4", seed=0, fields=2):
    base = normal(3, 3, *(() if lifting else (gx.groups.get(group).order,)), 2, fields, seed=seed)
    base /= np.sqrt((base**2).sum(tuple(range(base.ndim - 1))))
    return ops.expand_kernel(base, group)


@jax.jit
def block(kernels, x):
    return ops.conv(jax.nn.relu(ops.conv(x, kernels[0])), kernels[1])


@both_kinds
def test_weight_penalties_equal_their_formulas(lifting):
    kernel = normal(3, 3, 8, 12) / 8
    a = carried_back(kernel, lifting)
    decay = sum(((u - v) ** 2).sum() for f in a for u, v in itertools.combinations(f, 2))
    align = sum(np.mean([(1 - u @ v) ** 2 for u in f for v in f]) for f in a)
    assert_close(jax.jit(regularizers.decay, static_argnums=1)(kernel, lifting), decay)
    assert_close(jax.jit(regularizers.align, static_argnums=1)(kernel, lifting), align)
    assert_close(regularizers.comp(kernel), sum(w * w for w in kernel.ravel()))


@both_kinds
@pytest.mark.parametrize("group", ["p4", "p4m", "d1"])
def test_hard_stacks_have_no_weight_penalty(lifting, group):
    stack = hard_stack(lifting, group)

    @jax.jit
    def penalties(kernel):
        residue = kernel - regularizers.project(kernel, lifting, group)
        return *(
            f(kernel, lifting, group) for f in (regularizers.decay, regularizers.align)
        ), regularizers.comp(residue)

    decay, align, comp = np.array(penalties(stack))
    assert decay == 0 and align < 1e-10 and comp < 1e-10
    assert penalties(2 * np.asarray(stack))[1] == pytest.approx(2 * 9)
    assert min(np.array(penalties(normal(*stack.shape)))) > 1


@both_kinds
def test_projection_is_the_nearest_hard_stack(lifting):
    kernel = normal(3, 3, 2 if lifting else 8, 8)
    nearest = regularizers.project(kernel, lifting)
    assert regularizers.decay(nearest, lifting) == 0
    assert abs(np.vdot(kernel - nearest, hard_stack(lifting, seed=5))) < 1e-5
    assert_close(4 * ((kernel - nearest) ** 2).sum(), regularizers.decay(kernel, lifting))


def test_activation_penalties_equal_their_formulas():
    layers = functools.partial(block, (normal(3, 3, 2, 8), normal(3, 3, 8, 8)))
    x, matrix = normal(2, 5, 6, 2), normal(8, 8)
    y = [np.asarray(layers(np.rot90(x, k, (1, 2)))) for k in range(4)]
    moved = [np.roll(np.rot90(y[0], k, (1, 2)), 2 * k, -1) for k in range(4)]
    fixed = sum(((y[k] - moved[k]) ** 2).mean() for k in range(4))
    learn = sum(
        ((y[(k + 1) % 4] - np.rot90(y[k], 1, (1, 2)) @ matrix) ** 2).mean() for k in range(4)
    )
    maps = regularizers.responses(layers, x)
    assert_close(jax.jit(regularizers.fixed)(maps), fixed)
    assert_close(jax.jit(regularizers.learn)(maps, matrix), learn)
    assert fixed > 1


def test_hard_stacks_have_no_activation_penalty():
    layers = functools.partial(block, (hard_stack(True), hard_stack(False)))
    maps = regularizers.responses(layers, normal(2, 6, 6, 2))
    assert regularizers.fixed(maps) < 1e-10
    assert regularizers.learn(maps, regularizers.channel_shift(8)) < 1e-10


def test_minimising_decay_alone_makes_a_flax_block_equivariant():
    model = nn.Sequential(
        [nn.Conv(8, (3, 3), use_bias=False), nn.relu, nn.Conv(8, (3, 3), use_bias=False)]
    )
    x, layers = normal(2, 6, 6, 3), ["layers_0", "layers_2"]
    params = random_variables(model, x)["params"]

    def error(params):
        return gx.diagnostics.equivariance_error(
            lambda x: ops.split_group(model.apply({"params": params}, x), "p4"), x, "p4"
        )

    @jax.jit
    def descend(params):
        gradient = jax.grad(regularizers.over_layers, 1)(
            regularizers.decay, params, layers, lifting=layers[0]
        )
        return optax.tree.add_scale(params, -0.05, gradient)

    assert error(params) > 0.1
    for _ in range(40):
        params = descend(params)
    assert error(params) < 1e-5
    assert min(np.std(leaf) for leaf in jax.tree.leaves(params)) > 0.05


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_gradients_are_finite_at_symmetric_inputs(value):
    def total(kernel):
        maps = regularizers.responses(lambda x: ops.conv(x, kernel), np.ones((1, 4, 4, 4)))
        weights = (
            regularizers.decay(kernel) + regularizers.align(kernel) + regularizers.comp(kernel)
        )
        shift = regularizers.channel_shift(4)
        return weights + regularizers.fixed(maps) + regularizers.learn(maps, shift)

    assert np.isfinite(jax.jit(jax.grad(total))(np.full((3, 3, 4, 4), value, np.float32))).all()


def test_bad_input():
    params = {"stem": {"Conv_0": {"kernel": normal(3, 3, 3, 8)}}}
    with pytest.raises(ValueError, match=r"stem/Conv_0: .*divisible by 4.*3 in.*lifting=True"):
        regularizers.over_layers(regularizers.decay, params, ["stem/Conv_0"], lifting=None)
    with pytest.raises(ValueError, match=r"among \['stem/Conv_0'\], got 'Conv_1'"):
        regularizers.over_layers(regularizers.decay, params, ["Conv_1"], lifting=None)
    with pytest.raises(ValueError, match=r"grid symmetries.*got c8"):
        regularizers.decay(normal(3, 3, 8, 8), group="c8")
