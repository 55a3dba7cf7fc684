"""Interleaved timing of functions, here or in other processes. Needs the standard library alone.

Run as a module, it is a worker: it builds one task, then answers requests on its standard input.
"""

import contextlib
import ctypes
import importlib
import json
import os
import random
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

SAMPLE_SECONDS = 0.15


class Task(NamedTuple):
    """A function that does the work and waits for it, and what is known about it."""

    run: Callable[[], Any]
    facts: dict[str, Any]


def seconds(function: Callable[[], Any]) -> float:
    """The median time of the calls that fit a short sample, or the time of one long call.

    An untimed call comes first, as the first after a pause finds cold caches and unmapped memory.
    """
    function()
    times: list[float] = []
    while sum(times) < SAMPLE_SECONDS:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def samples(timers: Mapping[str, Callable[[], float]], repeats: int) -> dict[str, list[float]]:
    """Each timer's samples, taken in turn."""
    found: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(repeats):
        for name, timer in timers.items():
            time.sleep(0.02)  # lets the previous timer's threads stop spinning
            found[name].append(timer())
    return found


def interleave(timers: Mapping[str, Callable[[], float]], repeats: int) -> dict[str, float]:
    """The median of each timer's `samples`."""
    return {name: statistics.median(found) for name, found in samples(timers, repeats).items()}


def compare(functions: Mapping[str, Callable[[], Any]], repeats: int) -> dict[str, float]:
    """`interleave` for functions of this process."""
    return interleave({n: lambda f=f: seconds(f) for n, f in functions.items()}, repeats)


def paired(functions: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Times for telling small differences: single calls in turn, each relative to its round.

    The machine's speed drifts, but little within a round.
    """
    relative: dict[str, list[float]] = {name: [] for name in functions}
    totals = []
    for number in range(rounds + 1):
        times = {}
        for name in random.Random(number).sample(list(functions), len(functions)):
            start = time.perf_counter()
            functions[name]()
            times[name] = time.perf_counter() - start
        totals.append(sum(times.values()))
        for name, taken in times.items():
            relative[name].append(taken / totals[-1])
    return {
        n: statistics.median(r[1:]) * statistics.median(totals[1:]) for n, r in relative.items()
    }


def resident(field: str, process: int | str = "self") -> int:
    """A memory figure of a Linux process, such as VmRSS or its peak VmHWM, in bytes."""
    status = Path(f"/proc/{process}/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])


def peak_bytes(function: Callable[[], Any]) -> int:
    """How far one call raises resident memory, once all freed memory has been given back."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    function()
    return resident("VmHWM") - before


@contextlib.contextmanager
def worker(
    python: str, builder: str, tunables: str = "", **settings: Any
) -> Iterator[Callable[[str], Any]]:
    """Builds `builder(**settings)`, a dict of tasks, in its own process with glibc `tunables`.

    Yields a function that asks it for "TASK seconds", "TASK peak" or "TASK facts".
    """
    command = [python, "-m", "experiments.speed.timing", builder, json.dumps(settings)]
    environment = {**os.environ, "GLIBC_TUNABLES": tunables}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command, cwd=Path(__file__).parents[2], env=environment, **pipes
    ) as process:

        def ask(request: str) -> Any:
            print(request, file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                raise RuntimeError(f"The worker for {builder} stopped; its error is above.")
            return json.loads(answer)

        yield ask


def _serve(builder: str, settings: str) -> None:
    module, function = builder.rsplit(".", 1)
    with contextlib.redirect_stdout(sys.stderr):
        build = getattr(importlib.import_module(f"experiments.speed.{module}"), function)
        tasks = build(**json.loads(settings))
    for name, request in map(str.split, sys.stdin):
        measure = {"seconds": seconds, "peak": peak_bytes}.get(request)
        print(json.dumps(measure(tasks[name].run) if measure else tasks[name].facts), flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
