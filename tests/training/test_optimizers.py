import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import gequiv_jax as gx
from gequiv_jax import training
from gequiv_jax.training import optimizers
from tests.support import assert_close, normal

PARAMS = {"layer": {"kernel": normal(3), "bias": normal(3, seed=1)}}


def config(**settings):
    usual = {"learning_rate": 0.1, "weight_decay": 0.3, "momentum": 0.8, "schedule": "constant"}
    return training.Config(**usual | settings)


@pytest.mark.parametrize("kind", ["sgd", "adamw"])
def test_three_updates_equal_the_formulas_and_only_kernels_decay(kind):
    optimizer, params = optimizers.make_optimizer(config(optimizer=kind), [10]), PARAMS
    state = optimizer.init(params)
    for _ in range(3):
        updates, state = jax.jit(optimizer.update)(jax.tree.map(np.sin, params), state, params)
        params = optax.apply_updates(params, updates)
        state = optimizers.from_names(optimizer, params, optimizers.by_name(state))
    for name, decay in ("kernel", 0.3), ("bias", 0):
        w, first, second = PARAMS["layer"][name].astype(float), 0, 0
        for t in 1, 2, 3:
            if kind == "sgd":
                first = 0.8 * first + np.sin(w) + decay * w
                w = w - 0.1 * first
            else:
                first, second = 0.8 * first + 0.2 * np.sin(w), 0.999 * second + np.sin(w) ** 2 / 1e3
                w = w - 0.1 * (first / (1 - 0.8**t) / np.sqrt(second / (1 - 0.999**t)) + decay * w)
        assert_close(params["layer"][name], w)
    moment = "trace" if kind == "sgd" else "mu"
    assert {"count", f"{moment}/layer/kernel"} <= set(optimizers.by_name(state))


def test_schedules_and_a_second_cycle():
    def rates(kind, steps):
        return optimizers.make_schedule(config(schedule=kind), [70, 140])(np.array(steps))

    assert_close(
        rates("steps", [39, 40, 50, 69, 70, 110]), np.array([1, 0.1, 0.01, 1e-3, 1, 0.1]) / 10
    )
    assert_close(rates("cosine", [0, 7, 39, 70, 77]), np.array([0.004, 0.1, 0.05, 0.004, 0.1]))
    assert rates("cosine", [69])[0] < 1e-3


def test_a_pretrained_backbone_takes_a_share_of_the_rate():
    optimizer = optimizers.make_optimizer(config(optimizer="adamw", backbone_rate=0.25), [10])
    params = {"orbit": PARAMS, "classes": PARAMS}
    updates = optimizer.update(params, optimizer.init(params), params)[0]
    assert_close(updates["orbit"], optax.tree.scale(0.25, updates["classes"]))


@pytest.mark.parametrize(
    ("group", "shape"),
    [
        ("o", (3, 3, 3, 24, 1, 1)),
        ("p4m", (3, 3, 8, 2, 2)),
        ("p4", (3, 3, 4, 8)),
        ("p4", (3, 3, 1, 4, 8)),
    ],
)
def test_muon_follows_the_polar_factor_of_the_stack_and_leaves_the_rest_to_adamw(group, shape):
    params = {"conv": {"kernel": normal(*shape) + 0.3}, **PARAMS}
    found = {}
    for kind in "muon", "adamw":
        settings = config(optimizer=kind, group=group, weight_decay=0.0)
        optimizer = optimizers.make_optimizer(settings, [10])
        found[kind], state = jax.jit(optimizer.update)(params, optimizer.init(params), params)
        assert_close(optimizers.from_names(optimizer, params, optimizers.by_name(state)), state)
    assert_close(found["muon"]["layer"], found["adamw"]["layer"])

    def matrix(kernel):
        stack = gx.ops.expand_kernel(kernel, group) if len(shape) > 4 and shape[-3] > 1 else kernel
        return np.reshape(stack, (-1, stack.shape[-1]))

    u, sizes, v = np.linalg.svd(matrix(params["conv"]["kernel"]), full_matrices=False)
    along = u.T @ matrix(-found["muon"]["conv"]["kernel"]) @ v.T
    assert sizes.max() > 2 * sizes.min()
    # Muon's five iterations bring each singular value to between 0.68 and 1.21.
    np.testing.assert_allclose(along, np.eye(len(v)), atol=0.33)
    whole, theirs = matrix(params["conv"]["kernel"]), optax.contrib.scale_by_muon()
    expected = theirs.update(whole, theirs.init(whole))[0]
    assert_close(matrix(-found["muon"]["conv"]["kernel"]), expected, 1e-4)


def after_pulls(strategy, weight, steps):
    """A plain kernel, and what Muon makes of it when the loss has no gradient."""
    model, images = nn.Sequential([nn.Conv(8, (3, 3), use_bias=False)]), normal(1, 5, 5, 2)
    prior = gx.regularizers.Prior.on(model, images, strategy, "layers_0", weight=weight)
    optimizer = optimizers.make_optimizer(config(optimizer="muon", weight_decay=0.0), [10], prior)
    start = params = {"layers_0": {"kernel": normal(3, 3, 2, 8)}}
    state, update = optimizer.init(params), jax.jit(optimizer.update)
    for _ in range(steps):
        updates, state = update(optax.tree.zeros_like(params), state, params)
        params = optax.apply_updates(params, updates)
    return start["layers_0"]["kernel"], params["layers_0"]["kernel"]


# The share is rate 0.1, times 10, over 1 - 0.8, times the weight and the curvature, or at most 1.
@pytest.mark.parametrize(
    ("strategy", "weight", "share"), [("decay", 0.01, 0.4), ("comp", 0.01, 0.1), ("decay", 1e6, 1)]
)
def test_muon_pulls_a_kernel_towards_its_stack_and_never_past_it(strategy, weight, share):
    before, after = after_pulls(strategy, weight, 1)
    assert_close(after, before + share * (gx.regularizers.project(before, lifting=True) - before))


def test_muon_is_stable_at_any_weight_of_align():
    before, after = (gx.regularizers.align(k, lifting=True) for k in after_pulls("align", 1e6, 40))
    assert after < 1e-3 < 10 < before
