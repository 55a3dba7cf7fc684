"""One run and its scores. Scripts share runs of equal settings, and a stopped one resumes."""

import dataclasses
import functools
import hashlib
import json
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags

from experiments import report
from gequiv_jax import backends, data, tasks, training
from gequiv_jax.data import digits, sources
from gequiv_jax.runs.config import LOCATION_FIELDS
from gequiv_jax.runs.description import open_dataset
from gequiv_jax.training import defaults, symmetry

_DATA = flags.DEFINE_multi_string("data", [], "NAME=PATH: read a data set from a local copy")
_TIMED = flags.DEFINE_boolean("timed", True, "whether the machine is quiet enough to record times")

Settings = Mapping[str, Any]
Record = dict[str, Any]
Change = Callable[[data.Dataset], data.Dataset]
Probe = Callable[[np.ndarray], np.ndarray]
_DATA_FIELDS = "dataset", "data_dir", "data_seed", "validation_fraction", "train_size", "image_size"


def located(dataset: str) -> str:
    """A data set's local copy, if `--data` names one."""
    paths = dict(entry.split("=", 1) for entry in _DATA.value)
    if dataset.startswith("rotated_mnist") and dataset not in paths and "mnist" in paths:
        return f"{dataset}:{paths['mnist']}"
    return paths.get(dataset, dataset)


def timed(*arguments: object) -> tuple[str, Record]:
    """What a program prints, and its time."""
    start = time.perf_counter()
    printed = subprocess.run(list(map(str, arguments)), check=True, stdout=subprocess.PIPE).stdout
    seconds = {"seconds": round(time.perf_counter() - start, 1), "cores": backends.cores()}
    return printed.decode(), seconds if _TIMED.value else {}


def command(workdir: Path, dataset: object, *others: str) -> Record:
    """Runs `gequiv train` in a process of its own, and gives its time."""
    places = f"--workdir={workdir}", f"--dataset={dataset}"
    return timed(sys.executable, "-m", "gequiv_jax", "train", *places, *others)[1]


def spare_digits(origin: str, seed: int, data_dir: str | None = None) -> data.Split:
    """The 8,000 MNIST digits that rotated MNIST leaves out of both its splits, rotated."""
    mnist = sources.read(origin, seed, data_dir)
    rest = digits.rotated_mnist(mnist, seed, test_size=58_000).parts["test"]
    return data.Split(rest.images, np.arange(58_000), rest.labels).subset(slice(50_000, None))


@functools.lru_cache(maxsize=1)
def _dataset(config: training.Config, change: Change | None) -> data.Dataset:
    found = open_dataset(config).in_memory(2.0)
    name, _, origin = str(config.dataset).partition(":")
    if name == "rotated_mnist" and not len(found.validation):
        spare = spare_digits(origin or "mnist", config.data_seed or 0, config.data_dir)
        found = dataclasses.replace(found, validation=spare)
    return change(found) if change else found


def _folder_name(config: Mapping[str, Any], change: Change | None, fingerprint: str) -> str:
    """A digest of all that decides a run."""
    settings = {name: value for name, value in config.items() if name not in LOCATION_FIELDS}
    key = json.dumps([settings, change and change.__name__, fingerprint], sort_keys=True)
    return hashlib.sha256(key.encode()).hexdigest()[:12]


def _scores(predictor: training.Predictor, split: data.Split, probe: Probe = np.asarray) -> Record:
    """The scores on a split, whose images a `probe` may change."""
    logits = [predictor.run(probe(x)) for x, _ in split.batches(1024)]
    return tasks.get("classify").scores(np.concatenate(logits), split.labels)


def train(
    settings: Settings,
    split: str = "test",
    change: Change | None = None,
    probes: Sequence[Probe] = (),
    facts: Sequence[str] = (),
) -> tuple[Record, Path]:
    """A run's figures on a split, and its folder. `facts` names more entries of its summary.

    The run itself sees test images only if there are no validation images to measure on.
    """
    config = training.Config(**{**settings, "dataset": located(settings.get("dataset", ""))})
    dataset = _dataset(training.Config(**{f: getattr(config, f) for f in _DATA_FIELDS}), change)
    if not len(getattr(dataset, split)):
        raise ValueError(f"{config.dataset} has no {split} images. Set a validation_fraction.")
    config = defaults.resolve(config.filled(balance=False), dataset)  # as in the papers
    name = _folder_name(config.settings(), change, dataset.fingerprint)
    folder, record = Path(report.WORKDIR.value, "runs", name), {"settings": settings}
    held = (dataset.validation or dataset.test).sample(symmetry.MEASURED_IMAGES)
    seen = dataclasses.replace(dataset, validation=held.sample(0), test=held)
    try:
        summary = training.train_and_evaluate(config, folder, seen, quiet=True)
        predictor, examples = training.load(folder), dataset.splits[split]
        figures = _scores(predictor, examples)
        for probe in probes:
            figures[f"{probe.__name__}_error"] = _scores(predictor, examples, probe)["error"]
    except FloatingPointError:
        return record | {"diverged": True}, folder
    finally:
        jax.clear_caches()
    for fact in "equivariance_measure", "equivariance_measure_noise", "parameters", *facts:
        figures[fact] = summary[fact] or 0
    return record | {"scored_on": split} | {k: round(v, 5) for k, v in figures.items()}, folder
