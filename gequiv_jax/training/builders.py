"""The model, the first state and the step that a resolved config describes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util
from jax import Array

from gequiv_jax import data, fields, models, nn
from gequiv_jax.data.crops import MOVES
from gequiv_jax.models.catalogue import RUNTIME_FIELDS, TARGET_FIELDS, entry
from gequiv_jax.regularizers import Prior
from gequiv_jax.runs.config import Config
from gequiv_jax.runs.description import Description
from gequiv_jax.training import starts
from gequiv_jax.training.optimizers import decouples, make_optimizer
from gequiv_jax.training.step import AXIS, Penalty, State, make_train_step

_MODEL_SETTINGS = [
    "group",
    "width",
    "readout",
    "order",
    "disk",
    "central",
    "dropout",
    "strategy",
    "blocks",
]


def model_spec(config: Config, **targets: Any) -> dict[str, Any]:
    """Every argument of `models.create`, so that later defaults cannot change a stored model."""
    name = config.model or ""
    unstored = "parent", "name", *RUNTIME_FIELDS
    if fixed := sorted(set(config.options()) & {*TARGET_FIELDS, *unstored}):
        raise ValueError(f"model_options cannot set {fixed[0]}; the run does.")
    known = fields.annotations(entry(name, config.options())[0])
    settings = {k: v for k, v in config.settings().items() if k in _MODEL_SETTINGS and k in known}
    chosen = {k: v for k, v in settings.items() if v is not None} | config.options()
    model = models.create(name, **targets, **chosen)
    return {"name": name, **{k: getattr(model, k) for k in known if k not in unstored}}


def initial_state(
    described: Description,
    optimizer: optax.GradientTransformation,
    images: np.ndarray,
    mean_outputs: np.ndarray | None = None,
) -> State:
    """The given weights, and fresh ones for the rest. VGG19's are scaled by LSUV on `images`.

    With `mean_outputs`, the last layer's bias is set so that those are the mean on `images`.
    """
    model, key = starts.without_weights(described.model), jax.random.key(described.config.seed or 0)

    def draw(key: Array, images: Array) -> dict[str, Any]:
        x = described.preprocessing.normalize(images)
        variables = model.init(key, x[:1])
        if isinstance(model, models.VGG19):
            variables = nn.lsuv(model, variables, x, train=True)
        if mean_outputs is not None and "bias" in (last := variables["params"]["classes"]):
            y, _ = model.apply(variables, x, train=True, mutable=True, rngs={"dropout": key})
            last["bias"] += mean_outputs - y.mean(0)
        return {"params": variables["params"], "batch_stats": variables.get("batch_stats", {})}

    given = starts.given_variables(described, lambda: jax.eval_shape(draw, key, images))

    @jax.jit  # what is given is not drawn
    def others(key: Array, images: Array) -> Any:
        flat = traverse_util.flatten_dict(draw(key, images))
        return {path: value for path, value in flat.items() if path not in given}

    variables = traverse_util.unflatten_dict(jax.device_get(others(key, images) | given))
    params, batch_stats = variables["params"], variables.get("batch_stats", {})
    return State(np.int32(0), params, batch_stats, jax.device_get(jax.jit(optimizer.init)(params)))


class Trainer(NamedTuple):
    """A run's optimiser, and its step from conformed images."""

    optimizer: optax.GradientTransformation
    step: Callable[..., Any]


def make_trainer(
    described: Description, steps_per_epoch: int, devices: Sequence[Any] | None
) -> Trainer:
    """Puts the model, the task and the prior together. Augmentation runs inside the step."""
    config, preprocessing = described.config, described.preprocessing
    model = models.create(**described.model, axis_name=AXIS, dtype=jnp.dtype(config.dtype))
    images = jax.ShapeDtypeStruct((1, *preprocessing.shape), jnp.float32)
    prior = model.prior(images, config.penalty_weight)
    optimizer = make_optimizer(config, [n * steps_per_epoch for n in described.cycles], prior)

    task = described.task()
    kinds = [kind for kind in config.augmentations() if not (task.dense and kind in MOVES)]

    def prepare(key: Array, images: Array) -> Array:
        return data.augment(key, preprocessing.normalize(images), kinds, AXIS)

    def penalty(prior: Prior) -> Penalty:
        if not decouples(config, prior):
            return Penalty(prior.weight, prior)
        # The optimiser descends on it, so the step only logs it.
        return Penalty(prior.weight, lambda *arguments: jax.lax.stop_gradient(prior(*arguments)))

    step = make_train_step(
        model,
        optimizer,
        {prior.strategy: penalty(prior)} if prior else {},
        loss=task.loss(config.settings()),
        prepare=prepare,
        seed=config.seed or 0,
        devices=devices,
        norm_momentum=nn.BatchNorm.momentum if "pretrained" in described.model else None,
    )
    return Trainer(optimizer, step)
