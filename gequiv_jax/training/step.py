"""The training step: the task loss plus pure penalties, mapped over devices."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from gequiv_jax.tasks import Loss, cross_entropy

# The name of the axis of devices in the step.
AXIS = "batch"


class State(NamedTuple):
    """All that a step changes.

    Attributes:
        step: The number of steps taken.
        params: The model's "params" collection.
        batch_stats: Its "batch_stats" collection, which may be empty.
        opt_state: The optimiser's state.
    """

    step: Any
    params: Any
    batch_stats: Any
    opt_state: Any

    @classmethod
    def create(cls, variables: Mapping[str, Any], optimizer: optax.GradientTransformation) -> State:
        """The state before the first step. It holds copies, as a step consumes its state."""
        own = variables["params"], variables.get("batch_stats", {})
        params, batch_stats = jax.tree.map(jnp.array, own)
        return cls(jnp.zeros((), jnp.int32), params, batch_stats, optimizer.init(params))

    @property
    def variables(self) -> dict[str, Any]:
        """What `model.apply` takes."""
        return {"params": self.params, "batch_stats": self.batch_stats}


class Penalty(NamedTuple):
    """`weight * function(variables, images, intermediates)`, added to the task loss.

    Attributes:
        weight: The penalty's lambda.
        function: A pure function of the model's variables, one device's images `[n, H, W, C]`,
            and what the model sowed in the collection "intermediates". A `Prior` is one.
    """

    weight: float
    function: Callable[[Mapping[str, Any], Array, Mapping[str, Any]], Array]


def make_train_step(
    model: nn.Module,
    optimizer: optax.GradientTransformation,
    penalties: Mapping[str, Penalty] | None = None,
    *,
    loss: Loss = cross_entropy,
    prepare: Callable[[Array, Array], Array] = lambda key, images: images,
    seed: int = 0,
    devices: Sequence[Any] | None = None,
    norm_momentum: float | None = None,
) -> Callable[[State, Mapping[str, Any]], tuple[State, dict[str, Array]]]:
    """Builds a pmap'd step that descends on the loss plus the weighted penalties.

    Args:
        model: Any Linen model that takes `train`. Build it with `axis_name=AXIS`, and the update
            is the same on any number of devices.
        optimizer: Any optax optimiser.
        penalties: Each is also logged, before its weight, under its name.
        loss: `(outputs, labels)` to a mean loss and other metrics. The default takes a class
            number for each image or each pixel.
        prepare: `(key, images)` to the model's input. It runs first, on the device.
        seed: With the step's number, it keys `prepare` and dropout.
        devices: By default all, on every host.
        norm_momentum: That of the model's batch norms. Given it, the first steps set their running
            statistics to the plain mean of the batches', in place of the initial ones.

    Returns:
        `step(state, batch) -> (state, metrics)`, which consumes the state that it is given. `batch`
        has "image" and "label", each `[local devices, n, ...]`. Its other entries come back among
        the metrics as their maximum over all devices.
    """
    penalties = penalties or {}

    def objective(
        params: Any, state: State, weights: Any, images: Array, labels: Array, key: Array
    ) -> Any:
        variables = {"params": params, "batch_stats": state.batch_stats}
        outputs, changed = model.apply(
            variables,
            images,
            train=True,
            rngs={"dropout": key},
            mutable=["batch_stats", "intermediates"],
        )
        total, others = loss(outputs, labels)
        metrics = {"loss": total, **others}
        for name, penalty in penalties.items():
            metrics[name] = penalty.function(variables, images, changed.get("intermediates", {}))
            total = total + weights[name] * metrics[name]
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
        if norm_momentum is not None:
            # A thousandth of the initial values stays, so that no variance rounds below zero.
            haste = jnp.maximum(1, 1 / ((state.step + 1.001) * (1 - norm_momentum)))
            batch_stats = optax.incremental_update(batch_stats, state.batch_stats, haste)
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
