"""The training step: the task loss plus pure penalties, mapped over devices."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

AXIS = "batch"


class State(NamedTuple):
    """All that a step changes."""

    step: Any
    params: Any
    batch_stats: Any
    opt_state: Any

    @classmethod
    def create(
        cls, variables: Mapping[str, Any], optimizer: optax.GradientTransformation
    ) -> "State":
        """The state before the first step."""
        params = variables["params"]
        return cls(
            jnp.zeros((), jnp.int32),
            params,
            variables.get("batch_stats", {}),
            optimizer.init(params),
        )

    @property
    def variables(self) -> dict[str, Any]:
        """What `model.apply` takes."""
        return {"params": self.params, "batch_stats": self.batch_stats}


class Penalty(NamedTuple):
    """`weight * function(variables, images, intermediates)`, added to the task loss.

    `intermediates` holds what the model sowed in that collection.
    """

    weight: float
    function: Callable[[Mapping[str, Any], Array, Mapping[str, Any]], Array]


def make_train_step(
    model: nn.Module,
    optimizer: optax.GradientTransformation,
    penalties: Mapping[str, Penalty] | None = None,
    *,
    prepare: Callable[[Array, Array], Array] = lambda key, images: images,
    label_smoothing: float = 0.0,
    seed: int = 0,
    devices: Sequence[Any] | None = None,
) -> Callable[[State, Mapping[str, Any]], tuple[State, dict[str, Array]]]:
    """A pmap'd `step(state, batch) -> (state, metrics)`, which consumes the state it is given.

    `batch` has "image" and "label" with a leading axis of local devices; labels may be dense.
    Its other entries come back among the metrics as their maximum over all devices. Build the
    model with `axis_name=AXIS`, and the update is the same on any number of devices.
    `prepare(key, images)` runs first, on the device.
    """

    penalties = penalties or {}

    def objective(
        params: Any, state: State, weights: Any, images: Array, labels: Array, key: Array
    ) -> Any:
        variables = {"params": params, "batch_stats": state.batch_stats}
        logits, changed = model.apply(
            variables,
            images,
            train=True,
            rngs={"dropout": key},
            mutable=["batch_stats", "intermediates"],
        )
        logits = logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
        targets = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[-1]), label_smoothing)
        total = optax.softmax_cross_entropy(logits, targets).mean()
        metrics = {"loss": total, "error": (logits.argmax(-1) != labels).mean()}
        for name, penalty in penalties.items():
            metrics[name] = penalty.function(variables, images, changed.get("intermediates", {}))
            total += weights[name] * metrics[name]
        return total, ({**metrics, "total_loss": total}, changed.get("batch_stats", {}))

    def step(
        seed: Array, weights: Any, state: State, batch: Mapping[str, Any]
    ) -> tuple[State, dict[str, Array]]:
        image_key, dropout_key = jax.random.split(
            jax.random.fold_in(jax.random.key(seed), state.step)
        )
        images = prepare(image_key, batch["image"])
        found = jax.grad(objective, has_aux=True)(
            state.params, state, weights, images, batch["label"], dropout_key
        )
        gradients, (metrics, batch_stats) = lax.pmean(found, AXIS)
        updates, opt_state = optimizer.update(gradients, state.opt_state, state.params)
        params = optax.apply_updates(state.params, updates)
        others = lax.pmax({k: v for k, v in batch.items() if k not in ("image", "label")}, AXIS)
        return State(state.step + 1, params, batch_stats, opt_state), {**metrics, **others}

    in_axes = None, None, None, 0
    mapped = jax.pmap(step, AXIS, in_axes=in_axes, out_axes=None, donate_argnums=2, devices=devices)
    # As arguments, the seed and the weights let the runs of a sweep share one compilation.
    weights = {name: np.float32(penalty.weight) for name, penalty in penalties.items()}
    queued: list[Array] = []

    def run(state: State, batch: Mapping[str, Any]) -> tuple[State, dict[str, Array]]:
        # Two steps in flight keep the devices busy. Dozens can deadlock XLA's CPU collectives.
        jax.block_until_ready(queued[:-1])
        state, metrics = mapped(np.uint32(seed), weights, state, batch)
        queued[:] = *queued[-1:], metrics["loss"]
        return state, metrics

    return run
