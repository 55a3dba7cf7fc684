"""Runs a grid of settings over seeds, and turns the records into tables and plots."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags, logging
from matplotlib.figure import Figure

from experiments import report, runs
from experiments.runs import Record, Settings
from gequiv_jax.cli import process

_PROTOCOL = flags.DEFINE_enum("protocol", "reduced", ["reduced", "full"], "full is the paper's")
_SEEDS = flags.DEFINE_integer("seeds", None, "replaces the number of seeds to train", 1)
_SET = flags.DEFINE_string("set", "{}", "settings that replace the protocol's, as JSON")
_ONLY = flags.DEFINE_multi_string(
    "only", [], "train only the rows whose label matches this pattern"
)

Found = dict[str, list[Record]]
Series = dict[str, dict[Any, np.ndarray]]


def choose(full: Any, reduced: Any) -> Any:
    """The value for the chosen protocol."""
    return full if _PROTOCOL.value == "full" else reduced


def name(script: str) -> str:
    """The name of a script's results under the chosen protocol."""
    return f"{script}_{_PROTOCOL.value}"


def _changed(settings: Settings) -> Settings:
    return {**settings, **json.loads(_SET.value)}


def train(settings: Settings, seed: int, **options: Any) -> tuple[Record, Path]:
    """`runs.train`, with the settings that the flags replace."""
    return runs.train({**_changed(settings), "seed": seed}, **options)


def repeated(
    table: str, rows: Mapping[str, Settings], seeds: int, measure: Callable[[Settings], Record]
) -> Found:
    """Each row's records, one for each seed.

    All published runs count, whatever `--seeds` and `--only` say. Those choose among the missing
    ones, each of which is published as it ends.
    """
    published, wanted = report.published(table), _SEEDS.value or seeds
    known = max((record["settings"]["seed"] + 1 for record in published), default=0)
    found: Found = {label: [] for label in rows}
    for seed, (label, own) in itertools.product(range(max(wanted, known)), rows.items()):
        settings = {**own, "seed": seed}
        if record := next((r for r in published if r["settings"] == settings), None):
            found[label].append(record)
        elif seed < wanted and any(re.search(pattern, label) for pattern in _ONLY.value or [""]):
            figures = measure(settings)
            record = {"row": label, "settings": settings, **figures, "on": report.hardware()}
            report.publish(table, record)
            print({k: v for k, v in record.items() if k != "settings"}, flush=True)
            found[label].append(record)
    return {label: records for label, records in found.items() if records}


def run(script: str, rows: Mapping[str, Settings], seeds: int, **options: Any) -> Found:
    """`repeated` runs of training. `options` go to `runs.train`."""
    changed = {label: _changed(own) for label, own in rows.items()}
    return repeated(name(script), changed, seeds, lambda own: runs.train(own, **options)[0])


def values(records: Sequence[Record], figure: str = "error") -> np.ndarray:
    """A figure for each seed, NaN where training diverged. Errors and accuracies are in %."""
    if figure.endswith("accuracy"):
        return 100 - values(records, figure.replace("accuracy", "error"))
    scale = 100 if figure.endswith("error") else 1
    return scale * np.array([record.get(figure, np.nan) for record in records])


def spread(numbers: np.ndarray, digits: int = 2) -> str:
    """The mean, and for several seeds the sample deviation."""
    if np.isnan(numbers).any():
        return f"{np.isnan(numbers).sum()} of {len(numbers)} diverged"
    deviation = f" ± {numbers.std(ddof=1):.{digits}f}" if len(numbers) > 1 else ""
    return f"{numbers.mean():.{digits}f}{deviation}"


def series(
    found: Found, names: Iterable[str], points: Sequence[Any], figure: str = "error"
) -> Series:
    """A figure of the rows labelled "NAME POINT", by name and then by point."""
    return {
        name: {x: values(found[label], figure) for x in points if (label := f"{name} {x}") in found}
        for name in names
    }


def across(curves: Series, first: str, heading: str, digits: int = 2) -> list[Record]:
    """A row for each series, with a column `heading.format(point)` for each point."""
    return [
        {first: label} | {heading.format(x): spread(v, digits) for x, v in points.items()}
        for label, points in curves.items()
    ]


def hardware(found: Found) -> str:
    """What the runs were made on."""
    return " and on ".join(sorted({r["on"] for records in found.values() for r in records}))


def table(script: str, rows: Sequence[Record], found: Found, caption: str) -> None:
    """Writes a table whose caption gives the protocol and the number of seeds."""
    least, most = min(map(len, found.values())), max(map(len, found.values()))
    seeds = f"{least} to " * (least < most) + f"{most} seed{'s' * (most > 1)}"
    changed = f", changed by {_SET.value}" * (_SET.value != "{}")
    protocol = f"{_PROTOCOL.value.capitalize()} protocol{changed}; {seeds}."
    report.table(name(script), rows, f"{caption} {protocol}", hardware(found))


def lines(curves: Series, axes: Any = None, **labels: Any) -> Figure:
    """Plots each series' mean and deviation over seeds. `labels` go to `Axes.set`."""
    axes = axes or Figure(figsize=(6, 3.8), layout="constrained").subplots()
    for label, points in curves.items():
        if points:
            means, deviations = np.array([(v.mean(), v.std()) for v in points.values()]).T
            axes.errorbar(list(points), means, deviations, marker="o", capsize=3, label=label)
    axes.set(**labels)
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8)
    return axes.figure


def launch(main: Callable[[], None]) -> None:
    """Parses the flags, sets the process up as the command does, and runs a script."""

    def start(_: list[str]) -> None:
        logging.set_verbosity(logging.ERROR)
        process.tune(cpu_devices=True)
        main()

    process.restart_with_tuned_malloc()
    app.run(start)
