"""Where a new run's weights come from: published ones, an earlier run, or nowhere."""

import csv
import dataclasses
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
from flax import traverse_util

from gequiv_jax import fields, models
from gequiv_jax.data import Dataset
from gequiv_jax.data.pixels import Reading
from gequiv_jax.inference.predictor import open_run
from gequiv_jax.models import pretrained
from gequiv_jax.models.catalogue import TARGET_FIELDS
from gequiv_jax.models.pretrained.weights import for_bands
from gequiv_jax.runs import writing
from gequiv_jax.runs.config import Config
from gequiv_jax.runs.description import Description
from gequiv_jax.runs.folder import RunFolder

DEFAULT_ARCHITECTURE: Any = "resnet18"


def earlier_run(source: str | None) -> RunFolder | None:
    """The run that a value of `pretrained` names, if it names one."""
    if source in (None, "auto", "none"):
        return None
    folder = RunFolder(str(source))
    ours = (folder.path / "config.json").exists() and (folder.path / "checkpoints").exists()
    return folder if ours else None


def _suits_pretraining(config: Config, files: bool) -> bool:
    """Whether these are the user's own images, and no setting speaks of another model."""
    name = str(config.dataset)
    own = files or (name.lower().endswith(".npz") and Path(name).exists())
    known = set(config.options()) <= set(fields.annotations(models.Pretrained))
    others = config.model, config.strategy, config.width, config.dropout
    return own and known and others == (None,) * 4


def origin(config: Config, files: bool, reading: Reading) -> str:
    """`pretrained` with "auto" decided, for data that come from image `files` or not."""
    if config.pretrained not in (None, "auto"):
        return str(config.pretrained)
    if config.model == "dinov2":
        return pretrained.HUB_IDS["dinov2"]
    suits = reading.axes != "ZYX" and _suits_pretraining(config, files)
    return pretrained.HUB_IDS[DEFAULT_ARCHITECTURE] if suits else "none"


def settled(config: Config, dataset: Dataset) -> Config:
    """The config with `pretrained` as "none", a hub id or a full path, and the model that fits."""
    source = origin(config, dataset.train.files is not None, dataset.preprocessing.reading)
    if source == "none":
        return dataclasses.replace(config, pretrained="none")
    if run := earlier_run(source):
        before = run.description()
        spec = {k: v for k, v in before.model.items() if k not in ("name", *TARGET_FIELDS)}
        settings = {k: v for k, v in spec.items() if k in config.settings() and k != "pretrained"}
        options = {k: v for k, v in spec.items() if k not in settings} | config.options()
        config = dataclasses.replace(config, model_options=options).filled(**settings)
        name, source = before.model["name"], str(run.path)
    else:
        name = pretrained.identify(pretrained.fetch(source))
        source = str(writing.resolved(source)) if Path(source).expanduser().exists() else source
        options = config.options() | {"pretrained": source, "architecture": name}
        config = dataclasses.replace(config, model_options=options)
        if dataset.task == "segment" and config.model in (None, name, "unet"):
            config, name = dataclasses.replace(config, model=None), "unet"
    if config.model not in (None, name):
        raise ValueError(f"{source} holds the weights of {name}, and not of {config.model}.")
    return dataclasses.replace(config, pretrained=source, model=name)


def seen_before(config: Config, dataset: Dataset) -> Iterator[str]:
    """A note on test files that the earlier run, which this one starts from, was trained on."""
    run = earlier_run(config.pretrained)
    if run and dataset.test.files is not None and (run.path / "splits.csv").exists():
        text = (run.path / "splits.csv").read_bytes().decode(errors="surrogateescape")
        trained = {file for file, split in csv.reader(io.StringIO(text)) if split == "train"}
        if seen := sorted(trained.intersection(map(str, dataset.test.files))):
            yield (
                f"{run.path} was trained on {len(seen):,} of the test images, such as {seen[0]}. "
                "That flatters the scores; give a test folder that it has not seen."
            )


def without_weights(spec: dict[str, Any]) -> models.Network:
    """The model of a spec, with an `init` that reads no file."""
    blank: dict[str, Any] = {"pretrained": ""} if "pretrained" in spec else {}
    return models.create(**spec | blank)


def given_variables(
    described: Description, shapes: Callable[[], Any]
) -> dict[tuple[str, ...], Any]:
    """The variables that a new run starts with, by path. The others of `shapes()` are drawn.

    An earlier run gives all but its last layer, and that too if the classes are the same.
    """
    model, channels = models.create(**described.model), described.preprocessing.shape[-1]
    if (run := earlier_run(described.config.pretrained)) is None:
        loads = isinstance(model, models.backbones.Pretrained) and model.pretrained
        return traverse_util.flatten_dict(model.published_variables(channels)) if loads else {}  # type: ignore[attr-defined]
    before, wanted = open_run(run, unfinished=False), traverse_util.flatten_dict(shapes())
    old = run.description()
    same = (old.config.task, old.classes) == (described.config.task, described.classes)
    found, bands = {}, (before.preprocessing.shape[-1], channels)
    for path, value in traverse_util.flatten_dict(jax.device_get(before.variables)).items():
        if path not in wanted or ("classes" in path and not same):
            continue
        shape = wanted[path].shape
        if value.ndim > 2 and (value.shape[-2], shape[-2]) == bands:
            value = for_bands(value, channels).astype(value.dtype)
        if value.shape != shape:
            raise ValueError(
                f"{'/'.join(path[1:])} has the shape {value.shape} in {run.path}, and {shape} with "
                "these settings. Leave the model's settings to that run."
            )
        found[path] = value
    return found
