"""The command, timed from outside: start-up, steady state, data, prediction and export."""

import contextlib
import json
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

import gequiv_jax as gx
from experiments import report
from experiments.speed import ours, timing
from gequiv_jax.cli import process
from gequiv_jax.runs.folder import RunFolder
from gequiv_jax.training import builders, hosts, planning


def _gequiv(home: Path, *arguments: str) -> dict[str, float]:
    """Runs the command with its own cache. Gives its time to the first step, total, and memory."""
    environment = {
        **os.environ,
        "XDG_CACHE_HOME": str(home / "cache"),
    }
    start, first = time.perf_counter(), float("nan")
    command = [sys.executable, "-m", "gequiv_jax", *arguments]
    pipes: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, cwd=home, **pipes) as running:
        errors, peak = b"", 0
        while running.poll() is None:
            with contextlib.suppress(IndexError):  # it may just have exited
                peak = timing.resident("VmHWM", running.pid)
            if select.select([running.stderr], [], [], 0.1)[0]:
                errors += running.stderr.read1()
            if np.isnan(first) and b"images/s" in errors:
                first = time.perf_counter() - start
    if running.returncode:
        raise RuntimeError(errors.decode())
    return {
        "first": first,
        "total": time.perf_counter() - start,
        "megabytes": peak >> 20,
    }


def _epochs(workdir: Path, key: str) -> float:
    """The median of a figure over the epochs after the first."""
    lines = (workdir / "metrics.jsonl").read_text().splitlines()[1:]
    return statistics.median(json.loads(line)[key] for line in lines)


def bare_step() -> dict[str, timing.Task]:
    """The default run's step, called again and again on one batch."""
    process.tune(cpu_devices=True)
    described, dataset = planning.plan(gx.training.Config(), None, RunFolder("."), None)
    layout = hosts.Layout.for_batch(described.config.batch_size)
    x, y = dataset.train.sample(layout.batch_size).take()
    optimizer, step = builders.make_trainer(described, 1000, layout.devices)
    state = builders.initial_state(described, optimizer, x)
    run = ours.looping(step, state, {"image": layout.shard(x), "label": layout.shard(y)})
    run()
    return {"step": timing.Task(run, {"batch": len(x)})}


def default_run(repeats: int) -> None:
    """The first step, cold and warm, and the loop beside its own bare step."""
    with (
        tempfile.TemporaryDirectory() as folder,
        timing.worker(sys.executable, "command.bare_step", process.MALLOC_TUNABLES) as ask,
    ):
        home, batch, starts, shares = Path(folder), ask("step facts")["batch"], [], []
        for run in "cold", "warm":
            starts.append(_gequiv(home, "train", f"--workdir={run}", "--epochs=8")["first"])
            bare = batch / statistics.median(ask("step seconds") for _ in range(3 * repeats))
            shares.append(_epochs(home / run, "images_per_second") / bare)
        figures = {
            "First step, empty compilation cache": f"{starts[0]:.1f} s",
            "First step, the second time": f"{starts[1]:.1f} s",
            "Images a second, over the bare step's": f"{statistics.mean(shares):.0%} of {bare:.0f}",
            "Waiting for data": f"{_epochs(home / 'warm', 'data_wait_share'):.1%}",
        }
    report.table("default_run", [{"Default run": k, "Measured": v} for k, v in figures.items()])


def _write_images(folder: Path, count: int) -> None:
    random = np.random.default_rng(0)
    for i in range(count):
        (folder / str(i % 4)).mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(random.integers(0, 256, (16, 16, 3), np.uint8))
        coarse.resize((64, 64)).save(folder / str(i % 4) / f"{i}.jpg")


def streaming(repeats: int) -> None:
    """Training on a folder that stays on disk, and prediction, at two sizes."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        for count in 700, 7000:
            _write_images(home / f"data{count}", count)
            flags = f"--dataset=data{count}", "--memory_gb=0", "--epochs=2", "--batch_size=32"
            train = _gequiv(home, "train", f"--workdir=run{count}", *flags)
            predict = _gequiv(
                home, "predict", f"--workdir=run{count}", f"data{count}", "--output=p.csv"
            )
            rows.append(
                {
                    "64x64 JPEGs": count,
                    "Epoch, s": f"{_epochs(home / f'run{count}', 'seconds'):.1f}",
                    "Waiting for data": f"{_epochs(home / f'run{count}', 'data_wait_share'):.1%}",
                    "Peak MB": train["megabytes"],
                    "`gequiv predict`, s": f"{predict['total']:.1f}",
                }
            )
        report.table("streaming", rows, "The default model, with `--memory_gb=0`.")
        _interfaces(home / "run700", repeats)


def _interfaces(workdir: Path, repeats: int) -> None:
    predictor, rows = gx.load(workdir), []
    exported = jax.export.deserialize(bytearray(gx.training.export_run(workdir).read_bytes()))
    for batch in 1, 16, 512:
        x = np.random.default_rng(0).integers(0, 256, (batch, 64, 64, 3), np.uint8)
        normalized = predictor.preprocessing.normalize(x)
        with gx.backend("xla"):
            plain = jax.jit(predictor.model.apply)
            plain = plain.lower(predictor.variables, normalized).compile()
        calls = {
            "XLA's convolution": ours.waiting(plain, predictor.variables, normalized),
            "`chunked` under `jax.jit`": ours.waiting(predictor.logits, normalized),
            "`gx.load`": lambda x=x: predictor(x),
            "Export": ours.waiting(jax.jit(exported.call), x),
        }
        times = timing.compare(calls, repeats)
        rows.append({"Batch": batch} | {name: f"{batch / t:.0f}" for name, t in times.items()})
    report.table("interfaces", rows, "Images a second of that model.")
