import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import gequiv_jax as gx
from gequiv_jax import data, training
from gequiv_jax.inference.batches import Batcher
from gequiv_jax.training import hosts
from tests.support import assert_close, normal, random_variables

pytestmark = pytest.mark.usefixtures("xla")
X, Y = normal(8, 10, 10, 2), np.arange(8) % 3


def one_step(model, variables, devices, x=X, **options):
    optimizer = optax.sgd(1.0)
    chosen = jax.devices("cpu" if devices > jax.device_count() else None)[:devices]
    step = training.make_train_step(model, optimizer, devices=chosen, **options)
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
    rate: float = 0.5

    @nn.compact
    def __call__(self, x, train=False):
        x = gx.nn.Dropout(self.rate, axis_name=training.AXIS)(x, not train)
        return nn.Dense(3)(x.reshape(len(x), -1))


def test_dropout_and_augmentation_do_not_depend_on_the_devices():
    def prepare(key, images):
        return data.augment(key, images, data.AUGMENTATIONS, training.AXIS)

    variables = random_variables(Dropping(), X)
    assert_close(*(one_step(Dropping(), variables, n, prepare=prepare) for n in (1, 4)))


@pytest.mark.parametrize("strategy", ["fixed", "learn"])
def test_turned_passes_start_at_zero_and_leave_the_running_statistics(strategy):
    options = {"stages": [[1], [1]], "stem_size": 3, "kernel_size": 3, "readout": "mean"}
    model = gx.models.create("ringnet", "p4", 3, strategy=strategy, blocks=1, **options)
    variables, prior = jax.device_get(jax.jit(model.init)(jax.random.key(0), X)), model.prior(X)
    state, metrics = one_step(model, variables, 1, penalties={"p": training.Penalty(1.0, prior)})
    upright = jax.jit(lambda v: model.apply(v, X, True, mutable="batch_stats")[1])(variables)
    assert metrics["p"] < 1e-9
    assert_close(state.batch_stats, upright["batch_stats"])


def test_the_step_takes_any_loss_and_spares_the_variables_that_it_started_from():
    def squared(outputs, labels):
        return ((outputs[:, 0] - labels) ** 2).mean(), {"bias": (outputs[:, 0] - labels).mean()}

    model = Dropping(0.0)
    variables = jax.device_put(random_variables(model, X))
    _, metrics = one_step(model, variables, 1, loss=squared)
    wrong = np.asarray(model.apply(variables, X))[:, 0] - Y
    assert_close((metrics["loss"], metrics["bias"]), ((wrong**2).mean(), wrong.mean()))


class Doubling(nn.Module):
    @nn.compact
    def __call__(self, x):
        return 2 * x[:, 0, 0]


@pytest.mark.parametrize("count", [3, 8, 77])
def test_inference_counts_each_example_once(count):
    split = data.Split(np.arange(99.0).reshape(-1, 1, 1, 1), np.arange(count), np.zeros(count))
    batcher = Batcher(Doubling(), data.Preprocessing((1, 1, 1), "float32", None), 8)
    found = hosts.outputs_on_all_hosts(batcher, {"params": {}}, split, gx.tasks.get("classify"))
    np.testing.assert_array_equal(found[:, 0], 2 * np.arange(count))


def test_the_first_steps_leave_no_trace_of_the_initial_statistics():
    class Normed(nn.Module):
        @nn.compact
        def __call__(self, x, train=False):
            return nn.Dense(2)(gx.nn.BatchNorm()(x.mean((1, 2)), not train))

    batches, optimizer = 5 + normal(3, 1, 8, 1, 1, 2) / 10, optax.sgd(0.1)
    state = training.State.create(random_variables(Normed(), batches[0, 0]), optimizer)
    options = {"devices": jax.devices()[:1], "norm_momentum": 0.9}
    step = training.make_train_step(Normed(), optimizer, **options)
    for images in batches:
        state, _ = step(state, {"image": images, "label": np.zeros((1, 8), int)})
    x = batches.reshape(3, 8, 2)
    expected = {"mean": x.mean((0, 1)), "var": x.var(1).mean(0)}
    assert_close(state.batch_stats["BatchNorm_0"], expected, 0.1)
