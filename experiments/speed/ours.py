"""Our side of each comparison: steps and inference, as a user's `jax.jit` or as the command."""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import gequiv_jax as gx
from experiments.speed.timing import Task
from gequiv_jax.cli import process
from gequiv_jax.training import hosts


def images(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def waiting(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    """A call of a compiled function that waits for its result."""
    arguments = jax.device_put(arguments)
    return lambda: jax.block_until_ready(function(*arguments))


def _task(run: Callable[[], Any]) -> Task:
    times = []
    for _ in range(2):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return Task(run, {"compile": times[0] - times[1]})


def looping(step: Callable[..., Any], state: Any, batch: Any) -> Callable[[], Any]:
    """A call of a training step that passes its state on, and waits for it."""

    def run() -> None:
        nonlocal state
        state = jax.block_until_ready(step(state, batch))[0]

    return run


def own_step(model: Any, variables: Any, x: np.ndarray) -> Callable[[], Any]:
    """SGD with momentum under `jax.jit`, as a user of the modules would write it."""
    optimizer = optax.sgd(1e-3, 0.9)

    def loss(params: Any, stats: Any, x: jax.Array) -> Any:
        variables = {"params": params, "batch_stats": stats}
        logits, changed = model.apply(variables, x, train=True, mutable=["batch_stats"])
        labels = jnp.arange(len(x)) % 10
        value = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
        return value, changed["batch_stats"]

    @jax.jit(donate_argnums=0)
    def step(state: Any, x: jax.Array) -> Any:
        params, stats, moments = state
        (value, stats), gradients = jax.value_and_grad(loss, has_aux=True)(params, stats, x)
        updates, moments = optimizer.update(gradients, moments)
        return (optax.apply_updates(params, updates), stats, moments), value

    params, stats = jax.device_get((variables["params"], variables["batch_stats"]))
    return looping(step, (params, stats, optimizer.init(params)), jnp.asarray(x))


def trainer_step(model: Any, variables: Any, x: np.ndarray) -> Callable[[], Any]:
    """The same update through our pmap'd step, with the penalty of the model's strategy."""
    optimizer, layout = optax.sgd(1e-3, 0.9), hosts.Layout.for_batch(len(x))
    model = model.clone(axis_name=gx.training.AXIS)
    prior = model.prior(x[:1], 1e-3)
    penalties = {prior.strategy: gx.training.Penalty(prior.weight, prior)} if prior else {}
    step = gx.training.make_train_step(model, optimizer, penalties, devices=layout.devices)
    state = jax.device_get(gx.training.State.create(variables, optimizer))
    labels = np.arange(len(x)) % 10
    return looping(step, state, {"image": layout.shard(x), "label": layout.shard(labels)})


def create(name: str, x: np.ndarray, **options: Any) -> tuple[Any, Any]:
    """A model with a mean read-out and no dropout, and its variables."""
    model = gx.models.create(name, **{"readout": "mean", "dropout": 0.0, **options})
    return model, jax.jit(model.init)(jax.random.key(0), x[:1])


def _products(model: Any, variables: Any, x: np.ndarray) -> int:
    """The multiply-adds of the convolutions, were they computed directly."""
    shapes = jax.eval_shape(lambda: gx.diagnostics.trace(model, variables, x))
    total = 0
    for name, layer in variables["params"].items():
        if name.startswith("conv"):
            shape = layer["kernel"].shape
            if not gx.groups.get(model.group).on_grid:
                shape = model.kernel_size, model.kernel_size, *shape[1:]
            total += shapes[name].size * int(np.prod(shape[:-1]))
    return total


def model(
    name: str, group: str, shape: list[int], dtype: str, command: bool, options: dict[str, Any]
) -> dict[str, Task]:
    """Training and inference: in an untouched process, or one set up as the command's is."""
    if command:
        process.tune(cpu_devices=True)
        jax.config.update("jax_enable_compilation_cache", False)
    x = images(*shape)
    net, variables = create(name, x, group=group, dtype=dtype, **options)
    train = _task((trainer_step if command else own_step)(net, variables, x))
    if command:
        plain = gx.data.Preprocessing(tuple(shape[1:]), "float32", None)
        predictor = gx.training.Predictor(net, variables, plain, range(10))
        infer = _task(lambda: predictor(x))
    else:
        infer = _task(waiting(gx.inference.prepare(net, variables, x), x))
    if not command:  # this side is checked against the peer's work
        train.facts["products"] = _products(net, variables, x)
    return {"train": train, "infer": infer}


def matrix_peak() -> dict[str, Task]:
    """A large matrix product, and its multiply-adds."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = images(size, size)
    return {"peak": Task(waiting(jax.jit(jnp.matmul), matrix, matrix), {"products": size**3})}
