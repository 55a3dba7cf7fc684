"""The model, optimiser, penalties and first state that a resolved config describes."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util
from jax import Array

from gequiv_jax import data, models, nn, regularizers
from gequiv_jax.training.config import Config
from gequiv_jax.training.step import AXIS, Penalty, State, make_train_step

_RUNTIME_FIELDS = "parent", "name", "axis_name", "dtype", "param_dtype", "precision"


def model_spec(config: Config, num_classes: int) -> dict[str, Any]:
    """Every argument of `models.create`, so that later defaults cannot change a stored model."""
    names = "group", "width", "readout", "order", "disk", "central", "dropout", "strategy"
    options = {name: getattr(config, name) for name in names if getattr(config, name) is not None}
    if config.model == "unet":
        raise ValueError("The command trains classifiers; unet is for use from Python.")
    if config.model == "vgg19":
        options["blocks"] = config.blocks
    model = models.create(
        config.model or "", **{**options, **config.options(), "num_classes": num_classes}
    )
    fields = (f.name for f in dataclasses.fields(model) if f.name not in _RUNTIME_FIELDS)
    return {"name": config.model, **{name: getattr(model, name) for name in fields}}


def make_optimizer(config: Config, steps: int) -> optax.GradientTransformation:
    """The optimiser with its schedule. Weight decay touches kernels alone."""
    peak, decay = config.learning_rate or 0.0, config.weight_decay or 0.0
    schedule = {
        "constant": optax.constant_schedule(peak),
        "cosine": optax.warmup_cosine_decay_schedule(peak / 25, peak, steps // 10, steps + 1),
        "steps": optax.piecewise_constant_schedule(
            peak, {steps * i // 7: 0.1 for i in (4, 5, 6) if steps > 6}
        ),
    }[config.schedule]
    mask = functools.partial(
        traverse_util.path_aware_map, lambda path, _: path[-1] in ("kernel", "residue")
    )
    if config.optimizer == "sgd":
        return optax.chain(
            optax.add_decayed_weights(decay, mask), optax.sgd(schedule, config.momentum)
        )
    return optax.adamw(schedule, config.momentum, weight_decay=decay, mask=mask)


def strategy_penalties(model: models.Network, weight: float) -> dict[str, Penalty]:
    """The penalty of a model's soft strategy, if it has one, under the strategy's name."""
    if not isinstance(model, models.VGG19) or model.strategy in (None, "baseline", "hard"):
        return {}
    layers, strategy = model.regularized_layers, str(model.strategy)

    def penalty(variables: Mapping[str, Any], images: Array, sown: Mapping[str, Any]) -> Array:
        params = variables["params"]
        if strategy == "comp":
            return jnp.stack([regularizers.comp(params[name]["residue"]) for name in layers]).sum()
        if strategy in ("decay", "align"):
            function = getattr(regularizers, strategy)
            return regularizers.over_layers(
                function, params, layers, lifting=layers[0], group=model.group
            )

        def blocks(x: Array) -> Array:
            # The running statistics that these passes would update are thrown away.
            return model.apply(variables, x, True, regularized_only=True, mutable="batch_stats")[0]

        maps = regularizers.responses(blocks, images, model.group, upright=sown["regularized"][0])
        if strategy == "learn":
            return regularizers.learn(maps, params["channel_map"])
        return regularizers.fixed(maps, model.group)

    return {strategy: Penalty(weight, penalty)}


def initial_state(
    model: models.Network,
    optimizer: optax.GradientTransformation,
    images: np.ndarray,
    preprocessing: data.Preprocessing,
    seed: int,
) -> State:
    """Fresh weights. VGG19's are scaled by LSUV on the training `images`."""

    def create(key: Array, images: Array) -> State:
        x = preprocessing.normalize(images)
        variables = model.init(key, x[:1])
        if isinstance(model, models.VGG19):
            variables = nn.lsuv(model, variables, x, train=True)
        return State.create(variables, optimizer)

    return jax.device_get(jax.jit(create)(jax.random.key(seed), images))


def configured_step(
    config: Config,
    model: models.Network,
    optimizer: optax.GradientTransformation,
    preprocessing: data.Preprocessing,
    devices: Sequence[Any] | None,
) -> Callable[..., Any]:
    """The training step, from raw images: normalisation and augmentation run inside it."""
    model = model.clone(axis_name=AXIS, dtype=jnp.dtype(config.dtype))

    def prepare(key: Array, images: Array) -> Array:
        return data.augment(key, preprocessing.normalize(images), config.augmentations(), AXIS)

    return make_train_step(
        model,
        optimizer,
        strategy_penalties(model, config.penalty_weight or 0.0),
        prepare=prepare,
        label_smoothing=config.label_smoothing,
        seed=config.seed,
        devices=devices,
    )
