import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import gequiv_jax as gx
from gequiv_jax.data import digits
from gequiv_jax.regularizers import Prior
from tests.support import assert_close, normal, random_variables

pytestmark = pytest.mark.usefixtures("xla")
X = normal(2, 8, 8, 3)
SOFT = [name for name, strategy in gx.models.STRATEGIES.items() if strategy.penalty]


class Own(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        x = nn.Dropout(0.5)(nn.relu(nn.Conv(4, (3, 3), use_bias=False)(x)), not train)
        x = nn.Conv(8, (3, 3), use_bias=False)(x)
        return nn.Conv(3, (1, 1))(x).mean((1, 2))


@pytest.mark.parametrize("strategy", SOFT)
def test_a_prior_on_a_users_net_is_zero_for_hard_stacks_alone(strategy):
    prior = Prior.on(Own(), X, strategy, "Conv_1", train=True)
    assert (prior.layers, prior.lifting) == (("Conv_0", "Conv_1"), ("Conv_0",))
    free = random_variables(Own(), X)["params"]
    hard = {name: dict(layer) for name, layer in free.items()}
    for name, shape in ("Conv_0", (3, 3, 3, 1)), ("Conv_1", (3, 3, 4, 1, 2)):
        base = normal(*shape)
        base /= np.linalg.norm(base.reshape(-1, shape[-1]), axis=0)
        hard[name]["kernel"] = gx.ops.expand_kernel(base, "p4")
    started = jax.jit(prior.start)(free)
    penalty = jax.jit(lambda params: prior({"params": started | params}, X))
    assert penalty(hard) < 1e-9 and penalty(free) > 0.1
    assert (penalty(started) < 1e-9) == (strategy in ("fixed", "learn"))


def test_comp_of_a_free_kernel_is_decay_over_the_order():
    variables = random_variables(Own(), X)
    comp, decay = (
        jax.jit(Prior.on(Own(), X, s, "Conv_1"))(variables, X) for s in ("comp", "decay")
    )
    assert_close(4 * comp, decay)


@pytest.mark.parametrize("name", gx.models.MODELS)
def test_every_backbone_takes_a_prior_and_keeps_the_baselines_channels(name):
    def channels(strategy):
        backbone = gx.models.create_backbone(name, strategy=strategy, blocks=1)
        maps = jax.eval_shape(backbone.init_with_output, jax.random.key(0), normal(1, 28, 28, 1))[0]
        return [y.shape[3] for y in maps], [y.shape[3] * y.shape[4] for y in maps], backbone

    (plain, expected, _), (soft, found, backbone) = channels("baseline"), channels("decay")
    assert set(plain) == {1} and soft == [4, *plain[1:]] and found == expected
    prior = backbone.prior(normal(1, 28, 28, 1))
    assert prior.lifting == prior.layers[:1] and prior.channels == found[0]


@pytest.mark.parametrize("strategy", gx.models.STRATEGIES)
def test_every_strategy_trains_on_real_digits(strategy):
    images, labels = (array[::25] for array in digits.upright_digits())
    x, y = np.float32(images[None, :, 2:-2:2, 2:-2:2] / 255), np.int32(labels[None])
    options = {"stages": [[2], [4]], "stem_size": 3, "kernel_size": 3, "readout": "mean"}
    model = gx.models.create("ringnet", strategy=strategy, blocks=1, **options)
    prior, optimizer = model.prior(x[0]), optax.adam(0.05)
    penalties = {"prior": gx.training.Penalty(prior.weight, prior)} if prior else {}
    step = gx.training.make_train_step(model, optimizer, penalties, devices=jax.devices()[:1])
    state = jax.jit(lambda key: gx.training.State.create(model.init(key, x[0]), optimizer))(
        jax.random.key(0)
    )
    for _ in range(40):
        state, metrics = step(state, {"image": x, "label": y})
    assert metrics["loss"] < 1.8
    assert (strategy in SOFT) == bool(metrics["total_loss"] > metrics["loss"])


def test_bad_settings():
    with pytest.raises(ValueError, match="among Conv_0, Dropout_0, Conv_1, Conv_2, got 'pool'"):
        Prior.on(Own(), X, "decay", "pool")
    with pytest.raises(ValueError, match="with a penalty, got 'hard'"):
        Prior.on(Own(), X, "hard", "Conv_0")
