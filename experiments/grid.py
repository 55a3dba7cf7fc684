"""Runs a grid of settings over seeds. Finished runs are kept, and a stopped one resumes."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import app, flags, logging
from matplotlib.figure import Figure

from experiments import report
from gequiv_jax import data, training
from gequiv_jax.cli import process
from gequiv_jax.training.main import open_dataset

_PROTOCOL = flags.DEFINE_enum("protocol", "reduced", ["reduced", "full"], "full is the paper's")
_SEEDS = flags.DEFINE_integer("seeds", None, "replaces the protocol's number of seeds", 1)
_DATA = flags.DEFINE_multi_string("data", [], "NAME=PATH: read a data set from a local copy")
_SET = flags.DEFINE_string("set", "{}", "settings that replace the protocol's, as JSON")
_ONLY = flags.DEFINE_multi_string("only", [], "run the rows whose label holds this text")

Settings = Mapping[str, Any]
Record = dict[str, Any]
Change = Callable[[data.Dataset], data.Dataset]
_FIGURES = "test_error", "test_top5_error", "equivariance_measure", "equivariance_measure_noise"
_DATA_FIELDS = "dataset", "data_dir", "data_seed", "validation_fraction", "train_size", "image_size"


def choose(full: Any, reduced: Any) -> Any:
    """The value for the chosen protocol."""
    return full if _PROTOCOL.value == "full" else reduced


def name(script: str) -> str:
    """The name of a script's results under the chosen protocol."""
    return f"{script}_{_PROTOCOL.value}"


def _located(dataset: str) -> str:
    paths = dict(entry.split("=", 1) for entry in _DATA.value)
    if dataset.startswith("rotated_mnist") and dataset not in paths and "mnist" in paths:
        return f"{dataset}:{paths['mnist']}"
    return paths.get(dataset, dataset)


@functools.lru_cache(maxsize=1)
def _dataset(config: training.Config, tuning: bool, change: Change | None) -> data.Dataset:
    found = open_dataset(config)
    if tuning:
        found = dataclasses.replace(found, test=found.validation, validation=found.test.sample(0))
    return change(found) if change else found


def train(
    settings: Settings, seed: int, tuning: bool = False, change: Change | None = None
) -> tuple[Record, Path, data.Dataset]:
    """One run's figures, folder and data. When `tuning`, validation data stand in for the test."""
    settings = {**settings, **json.loads(_SET.value), "seed": seed}
    config = training.Config(**settings | {"dataset": _located(settings.get("dataset", ""))})
    source = training.Config(**{field: getattr(config, field) for field in _DATA_FIELDS})
    dataset = _dataset(source, tuning, change)
    key = json.dumps(
        [settings, tuning, change and change.__name__, dataset.fingerprint], sort_keys=True
    )
    folder = Path(report.WORKDIR.value, "runs", hashlib.sha256(key.encode()).hexdigest()[:12])
    record: Record = {"settings": settings}
    try:
        summary = training.train_and_evaluate(config, folder, dataset, quiet=True)
    except FloatingPointError:
        return record | {"diverged": True}, folder, dataset
    finally:
        jax.clear_caches()
    record |= {figure.removeprefix("test_"): round(summary[figure], 5) for figure in _FIGURES}
    record |= {"scored_on": "validation" if tuning else "test", "parameters": summary["parameters"]}
    return record | {"seconds": round(summary["train_seconds"])}, folder, dataset


def run(
    script: str,
    rows: Mapping[str, Settings],
    seeds: int,
    extra: Callable[[Path, data.Dataset], Record] | None = None,
    **options: Any,
) -> dict[str, list[Record]]:
    """The records of each row's seeds, with any `extra` figures. `options` go to `train`."""
    wanted = [label for label in rows if any(text in label for text in _ONLY.value or [""])]
    found: dict[str, list[Record]] = {label: [] for label in wanted}
    for seed in range(_SEEDS.value or seeds):
        for label in wanted:
            record, folder, dataset = train(rows[label], seed, **options)
            if extra and "error" in record:
                record |= extra(folder, dataset)
            found[label].append({"row": label, **record})
            print(label, seed, {k: v for k, v in record.items() if k != "settings"}, flush=True)
    report.records(name(script), [record for records in found.values() for record in records])
    return found


def values(records: Sequence[Record], figure: str = "error") -> np.ndarray:
    """A figure for each seed; NaN where training diverged."""
    return np.array([record.get(figure, np.nan) for record in records])


def spread(numbers: np.ndarray, digits: int = 2) -> str:
    """The mean, and for several seeds the sample deviation."""
    if np.isnan(numbers).any():
        return f"{np.isnan(numbers).sum()} of {len(numbers)} diverged"
    deviation = f" ± {numbers.std(ddof=1):.{digits}f}" if len(numbers) > 1 else ""
    return f"{numbers.mean():.{digits}f}{deviation}"


def table(script: str, rows: Sequence[Record], found: Mapping[str, Any], caption: str) -> None:
    """Writes a table whose caption gives the protocol and the number of seeds."""
    seeds = len(next(iter(found.values())))
    changed = f", changed by {_SET.value}" * (_SET.value != "{}")
    protocol = f"{_PROTOCOL.value.capitalize()} protocol{changed}; {seeds} seed{'s' * (seeds > 1)}."
    report.table(name(script), rows, f"{caption} {protocol}")


def lines(
    series: Mapping[str, Mapping[float, np.ndarray]], axes: Any = None, **labels: Any
) -> Figure:
    """Plots each series' mean and deviation over seeds. `labels` go to `Axes.set`."""
    axes = axes or Figure(figsize=(6, 3.8), layout="constrained").subplots()
    for label, points in series.items():
        means, deviations = (
            np.array([(v.mean(), v.std()) for v in points.values()]).reshape(-1, 2).T
        )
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
