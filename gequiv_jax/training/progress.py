"""What is kept and shown of a run's progress."""

import contextlib
import dataclasses
import json
import sys
import time
from typing import Any

import jax
import tqdm

from gequiv_jax.runs.folder import RunFolder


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


def write_metrics(folder: RunFolder, history: list[dict[str, float]]) -> None:
    """Writes `metrics.jsonl`."""
    folder.write("metrics.jsonl", "".join(json.dumps(row) + "\n" for row in history).encode())


class Log(contextlib.ExitStack):
    """The progress bar, `metrics.jsonl` and TensorBoard, written by the first host alone."""

    def __init__(self, folder: RunFolder, start: int, total: int, quiet: bool) -> None:
        super().__init__()
        self.folder, self.start, self.active = folder, start, jax.process_index() == 0
        self.writer: Any = None
        self.bar = self.enter_context(
            tqdm.tqdm(
                total=total, initial=start, mininterval=1 if sys.stderr.isatty() else 15,
                disable=quiet or not self.active,
                bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}{postfix}]",
            )
        )  # fmt: skip

    def step(self, progress: Progress, steps: int, batch_size: int) -> None:
        """Shows the means over the `steps` of this epoch so far."""
        sums = progress.sums
        accuracy = f"accuracy {1 - sums['error'] / steps:.1%}, " if "error" in sums else ""
        speed = f"{steps * batch_size / sums['seconds']:.0f} images/s"
        self.bar.set_description(f"epoch {len(progress.history) + 1}", refresh=False)
        self.bar.set_postfix_str(f"loss {sums['loss'] / steps:.3f}, {accuracy}{speed}", False)
        self.bar.update()
        if self.bar.n == self.start + 1:
            self.bar.refresh()

    def epoch(self, history: list[dict[str, float]]) -> None:
        """Writes the row of the epoch that has just ended."""
        if not self.active:
            return
        # tensorboardX's usual writer has a thread, whose failure would hang the run.
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto import event_pb2
        from tensorboardX.summary import scalar

        write_metrics(self.folder, history)
        row, events = history[-1], []
        if self.writer is None:
            (self.folder.path / "tensorboard").mkdir(exist_ok=True)
            self.writer = EventsWriter(str(self.folder.path / "tensorboard" / "events"))
            self.callback(self.writer.close)
            # This tells TensorBoard to forget what an interrupted run logged after its checkpoint.
            events = [{"step": self.start + 1, "session_log": {"status": "START"}}]
        events += [{"step": row["step"], "summary": scalar(name, v)} for name, v in row.items()]
        for event in events:
            self.writer.write_event(event_pb2.Event(wall_time=time.time(), **event))  # type: ignore[attr-defined]
        self.writer.flush()
