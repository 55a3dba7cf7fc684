"""The loop over steps: progress, validation, checkpoints, and stopping safely."""

import contextlib
import dataclasses
import json
import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import tqdm

from gequiv_jax.data import Split
from gequiv_jax.training.checkpoints import Checkpoints
from gequiv_jax.training.hosts import Layout
from gequiv_jax.training.run_folder import RunFolder
from gequiv_jax.training.step import State

# Seconds since the last checkpoint after which one is due at an epoch's end, and at any step.
SAVE_AT_EPOCH_END, SAVE_ANYWHERE = 20, 600
# What a host asks of all hosts. It travels through the step, so that they act on it together.
_SAVE_SOON, _SAVE_NOW, _STOP = 1, 2, 100


class Interrupted(Exception):
    """Training stopped on the signal `number`, after saving."""

    def __init__(self, number: int, step: int) -> None:
        name = signal.Signals(number).name
        super().__init__(
            f"Stopped by {name} and saved at step {step}. Run the same command to resume."
        )
        self.number = number


@dataclasses.dataclass
class Progress:
    """A row for each finished epoch, and the sums over the current one."""

    history: list[dict[str, float]] = dataclasses.field(default_factory=list)
    sums: dict[str, float] = dataclasses.field(default_factory=dict)

    def add(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            self.sums[name] = self.sums.get(name, 0.0) + float(value)

    def close_epoch(self, step: int, steps: int, batch_size: int, scores: dict[str, float]) -> None:
        seconds, waiting = self.sums.pop("seconds"), self.sums.pop("waiting")
        row = {"epoch": len(self.history) + 1, "step": step}
        means = {f"train_{name}": total / steps for name, total in self.sums.items()}
        speed = {
            "images_per_second": steps * batch_size / seconds,
            "data_wait_share": waiting / seconds,
        }
        self.history.append({**row, **means, **scores, "seconds": seconds, **speed})
        self.sums = {}


@contextlib.contextmanager
def _caught_signals() -> Iterator[list[int]]:
    caught: list[int] = []
    numbers = (
        (signal.SIGINT, signal.SIGTERM)
        if threading.current_thread() is threading.main_thread()
        else ()
    )
    previous = {n: signal.signal(n, lambda number, _: caught.append(number)) for n in numbers}
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)


class _Log(contextlib.ExitStack):
    """The progress bar, `metrics.jsonl` and TensorBoard, written by the first host alone."""

    def __init__(self, folder: RunFolder, start: int, total: int, quiet: bool) -> None:
        super().__init__()
        self.folder, self.start, self.writer = folder, start, None
        self.active = jax.process_index() == 0
        self.bar = self.enter_context(
            tqdm.tqdm(
                total=total, initial=start, mininterval=1 if sys.stderr.isatty() else 15,
                disable=quiet or not self.active,
                bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}{postfix}]",
            )
        )  # fmt: skip

    def step(self, progress: Progress, steps: int, batch_size: int) -> None:
        sums = progress.sums
        self.bar.set_description(f"epoch {len(progress.history) + 1}", refresh=False)
        self.bar.set_postfix_str(
            f"loss {sums['loss'] / steps:.3f}, accuracy {1 - sums['error'] / steps:.1%}, "
            f"{steps * batch_size / sums['seconds']:.0f} images/s",
            refresh=False,
        )
        self.bar.update()
        if self.bar.n == self.start + 1:
            self.bar.refresh()

    def epoch(self, history: list[dict[str, float]]) -> None:
        if not self.active:
            return
        self.folder.write("metrics.jsonl", "".join(json.dumps(row) + "\n" for row in history))
        if self.writer is None:
            import tensorboardX

            logs = str(self.folder.path / "tensorboard")
            self.writer = self.enter_context(
                tensorboardX.SummaryWriter(logs, purge_step=self.start + 1)
            )
        for name, value in history[-1].items():
            self.writer.add_scalar(name, value, history[-1]["step"])  # type: ignore[attr-defined]


def fit(
    step: Callable[..., Any],
    state: State,
    progress: Progress,
    *,
    train: Split,
    validate: Callable[[State], dict[str, float]],
    layout: Layout,
    epochs: int,
    seed: int,
    folder: RunFolder,
    checkpoints: Checkpoints,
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

    with _caught_signals() as signals, _Log(folder, start, total, quiet) as log:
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
                checkpoints.save(state, dataclasses.asdict(progress))
                saved_at, saved_step = time.monotonic(), number
            if at_end:
                log.epoch(progress.history)
            if request >= _STOP:
                raise Interrupted(request - _STOP, number)
            clock = time.monotonic()
    return state
