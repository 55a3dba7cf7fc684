import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import gequiv_jax as gx
from gequiv_jax import data, training
from gequiv_jax.training import builders, hosts
from tests.support import assert_close, normal, random_variables

X, Y = normal(8, 10, 10, 2), np.arange(8) % 3


def one_step(model, variables, devices, x=X, **options):
    optimizer = optax.sgd(1.0)
    step = training.make_train_step(model, optimizer, devices=jax.devices()[:devices], **options)
    batch = {"image": x.reshape(devices, -1, *x.shape[1:]), "label": Y.reshape(devices, -1)}
    return jax.device_get(step(training.State.create(variables, optimizer), batch))


def test_the_update_is_plain_gradient_descent_on_any_number_of_devices():
    model = gx.models.create("ringnet", "p4", 3, stages=[[2], [2]], stem_size=3, order=2)
    variables = random_variables(model, X)

    def penalty(variables, images, _):
        return (variables["params"]["classes"]["kernel"] ** 2).sum() * (images**2).mean()

    def objective(params):
        changed = {**variables, "params": params}
        logits, state = model.apply(changed, X, train=True, mutable="batch_stats")
        loss = -jax.nn.log_softmax(logits)[np.arange(8), Y].mean()
        return loss + 0.1 * penalty(changed, X, None), (loss, state["batch_stats"])

    gradient, (loss, stats) = jax.jit(jax.grad(objective, has_aux=True))(variables["params"])
    for devices in 1, 2, 4:
        shared, penalties = (
            model.clone(axis_name=training.AXIS),
            {"p": training.Penalty(0.1, penalty)},
        )
        state, metrics = one_step(shared, variables, devices, penalties=penalties)
        assert_close(optax.tree.sub(variables["params"], state.params), gradient, 1e-4)
        assert_close((metrics["loss"], state.batch_stats), (loss, stats))
        assert_close(metrics["p"], penalty(variables, X, None))


class Dropping(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        x = gx.nn.Dropout(0.5, axis_name=training.AXIS)(x, not train)
        return nn.Dense(3)(x.reshape(len(x), -1))


def test_dropout_and_augmentation_do_not_depend_on_the_devices():
    def prepare(key, images):
        return data.augment(key, images, data.AUGMENTATIONS, training.AXIS)

    variables = random_variables(Dropping(), X)
    assert_close(*(one_step(Dropping(), variables, n, prepare=prepare) for n in (1, 4)))


@pytest.mark.parametrize("strategy", ["fixed", "learn"])
def test_turned_passes_start_at_zero_and_leave_the_running_statistics(strategy):
    model = gx.models.create("vgg19", "p4", 3, 1 / 16, strategy=strategy, blocks=1)
    variables = jax.device_get(jax.jit(model.init)(jax.random.key(0), X))
    state, metrics = one_step(
        model, variables, 1, penalties=builders.strategy_penalties(model, 1.0)
    )
    upright = model.apply(variables, X, True, regularized_only=True, mutable="batch_stats")[1]
    assert metrics[strategy] < 1e-9
    assert_close(state.batch_stats["norm0_1"], upright["batch_stats"]["norm0_1"])


@pytest.mark.parametrize("count", [3, 8, 13])
def test_inference_counts_each_example_once(count):
    split = data.Split(np.arange(20.0), np.arange(count), np.zeros(count))
    layout = hosts.Layout.for_batch(8)
    assert layout.local_devices == 4
    found = layout.inference(lambda _, x: 2 * x)(None, split)
    np.testing.assert_array_equal(found, 2 * np.arange(count))
