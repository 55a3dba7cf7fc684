"""The loop over steps: progress, validation, checkpoints, and stopping safely."""

import contextlib
import dataclasses
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from gequiv_jax.data import Split
from gequiv_jax.data.crops import Crops
from gequiv_jax.runs.checkpoints import Checkpoint, Checkpoints
from gequiv_jax.training.hosts import Layout
from gequiv_jax.training.optimizers import by_name
from gequiv_jax.training.progress import Log, Progress
from gequiv_jax.training.step import State

# Seconds since the last checkpoint after which one is due at an epoch's end, and at any step.
SAVE_AT_EPOCH_END, SAVE_ANYWHERE = 20, 600
# What a host asks of all hosts. It travels through the step, so that they act on it together.
_SAVE_SOON, _SAVE_NOW, _STOP = 1, 2, 100


class Interrupted(Exception):
    """Training stopped on SIGINT or SIGTERM, after saving. The same call resumes it.

    Attributes:
        number: The signal's number.
    """

    def __init__(self, number: int, step: int) -> None:
        name = signal.Signals(number).name
        super().__init__(
            f"Stopped by {name} and saved at step {step}. Run the same command to resume."
        )
        self.number = number


@contextlib.contextmanager
def catching_signals(caught: list[int]) -> Iterator[None]:
    """Adds the number of any SIGINT or SIGTERM to a list, in place of stopping."""
    numbers = (
        (signal.SIGINT, signal.SIGTERM)
        if threading.current_thread() is threading.main_thread()
        else ()
    )
    previous = {n: signal.signal(n, lambda number, _: caught.append(number)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)


def fit(
    step: Callable[..., Any],
    state: State,
    progress: Progress,
    *,
    train: Split | Crops,
    validate: Callable[[State], dict[str, float]],
    layout: Layout,
    epochs: int,
    seed: int,
    checkpoints: Checkpoints,
    signals: list[int],
    quiet: bool,
) -> State:
    """Trains from `state` to the last epoch, and saves the result."""
    size, start = layout.batch_size, int(state.step)
    per_epoch = len(train) // size
    total = epochs * per_epoch
    batches = train.shuffled(size, seed, range(start, total), layout.share)
    saved_at, saved_step, pending = time.monotonic() - SAVE_AT_EPOCH_END, start, []

    clock = time.monotonic()

    def settle(number: int, metrics: dict[str, Any], waiting: float) -> int:
        nonlocal clock
        metrics = jax.device_get(metrics)
        request, before, clock = int(metrics.pop("request")), clock, time.monotonic()
        if not math.isfinite(metrics["total_loss"]):
            kept = (
                f"The checkpoint of step {saved_step} is intact"
                if saved_step
                else "Nothing was saved"
            )
            raise FloatingPointError(
                f"The loss turned NaN or infinite at step {number}. {kept}. "
                "Try a lower learning_rate."
            )
        progress.add({**metrics, "seconds": clock - before, "waiting": waiting})
        log.step(progress, (number - 1) % per_epoch + 1, size)
        return request

    with catching_signals(signals), Log(checkpoints.folder, start, total, quiet) as log:
        for number in range(start + 1, total + 1):
            now = time.monotonic()
            images, labels = next(batches)
            waiting, age = time.monotonic() - now, now - saved_at
            request = (
                _STOP + signals[0]
                if signals
                else (age >= SAVE_AT_EPOCH_END) + (age >= SAVE_ANYWHERE)
            )
            batch = {"image": layout.shard(images), "label": layout.shard(labels)}
            state, metrics = step(
                state, {**batch, "request": np.full(layout.local_devices, request, np.int32)}
            )
            # Metrics are read one step late, so that the devices never wait for the host.
            pending.append((number, metrics, waiting))
            request = settle(*pending.pop(0)) if len(pending) > 1 else 0
            at_end = number % per_epoch == 0
            if not at_end and request < _SAVE_NOW:
                continue
            request = max(request, settle(*pending.pop()))
            if at_end:
                progress.close_epoch(number, per_epoch, size, validate(state))
            if request >= _SAVE_SOON or number == total:
                variables, named = jax.device_get((state.variables, by_name(state.opt_state)))
                checkpoints.save(Checkpoint(number, variables, named, dataclasses.asdict(progress)))
                saved_at, saved_step = time.monotonic(), number
            if at_end:
                log.epoch(progress.history)
            if request >= _STOP:
                raise Interrupted(request - _STOP, number)
            clock = time.monotonic()
    return state
