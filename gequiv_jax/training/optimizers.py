"""The optimiser that a config describes, and its state by name."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import optax
from flax import traverse_util

from gequiv_jax import groups
from gequiv_jax.regularizers import Prior
from gequiv_jax.regularizers.priors import STRATEGIES
from gequiv_jax.runs.config import Config
from gequiv_jax.training import muon


def make_schedule(config: Config, ends: Sequence[int]) -> optax.Schedule:
    """The learning rate at each step: one whole cycle up to each of the steps `ends`."""
    peak = config.learning_rate or 0.0

    def cycle(steps: int) -> optax.Schedule:
        if config.schedule == "cosine":
            return optax.warmup_cosine_decay_schedule(peak / 25, peak, steps // 10, steps + 1)
        drops = (4, 5, 6) if config.schedule == "steps" and steps > 6 else ()
        return optax.piecewise_constant_schedule(peak, {steps * i // 7: 0.1 for i in drops})

    cycles = [cycle(end - start) for start, end in itertools.pairwise((0, *ends))]
    return optax.join_schedules(cycles, list(ends[:-1]))


def decouples(config: Config, prior: Prior) -> bool:
    """Whether the optimiser itself descends on the prior, which the gradients must then omit."""
    return config.optimizer == "muon" and STRATEGIES[prior.strategy].of_kernels


def make_optimizer(
    config: Config, ends: Sequence[int], prior: Prior | None = None
) -> optax.GradientTransformation:
    """The optimiser with its schedule. Weight decay touches kernels alone."""
    schedule, decay = make_schedule(config, ends), config.weight_decay or 0.0
    mask = functools.partial(
        traverse_util.path_aware_map, lambda path, _: path[-1] in ("kernel", "residue")
    )
    rate, share = config.learning_rate or 0.0, config.backbone_rate

    def slowed(updates: Any, _: Any) -> Any:
        def scaled(path: tuple[Any, ...], update: Any) -> Any:
            return update * share if path[0] == "orbit" and "decoder" not in path else update

        return updates if share is None else traverse_util.path_aware_map(scaled, updates)

    def damped(gradients: Any, _: Any) -> Any:
        return prior.damped(gradients, rate) if prior else gradients

    if config.optimizer == "sgd":
        steps = [optax.add_decayed_weights(decay, mask), optax.stateless(damped)]
        steps.append(optax.sgd(schedule, config.momentum))
    else:
        group, momentum = groups.get(config.group or "z2"), config.momentum or 0.0
        adam = config.optimizer == "adamw"
        direction = optax.scale_by_adam(momentum) if adam else muon.direction(group, momentum)
        steps = [direction, optax.add_decayed_weights(decay, mask)]
        if prior and decouples(config, prior):
            steps.append(muon.pull(prior, schedule, momentum))
        steps.append(optax.scale_by_learning_rate(schedule))
    return optax.chain(*steps, optax.stateless(slowed))


def _name(path: Sequence[Any]) -> str:
    """Leaves out the places in optax's chains. All their counts are equal, and share a name."""
    named = tuple(key for key in path if not isinstance(key, jax.tree_util.SequenceKey))
    return jax.tree_util.keystr(named, simple=True, separator="/")


def by_name(state: Any) -> dict[str, Any]:
    """An optimiser's state as arrays with names such as "count" and "mu/conv0/kernel"."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


def from_names(
    optimizer: optax.GradientTransformation, params: Any, named: Mapping[str, Any]
) -> Any:
    """The inverse of `by_name`."""
    shapes = jax.eval_shape(optimizer.init, params)
    return jax.tree.map_with_path(lambda path, _: named[_name(path)], shapes)
