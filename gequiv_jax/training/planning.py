"""What a call will train: a new run's description, or the stored one that it resumes."""

import dataclasses
import functools
import json
import math
import os
from pathlib import Path
from typing import Any

import jax
import psutil

from gequiv_jax import data, models, tasks
from gequiv_jax.data.sources import locate
from gequiv_jax.runs import writing
from gequiv_jax.runs.config import LOCATION_FIELDS, Config
from gequiv_jax.runs.description import Description, open_dataset, read_source
from gequiv_jax.runs.folder import RunFolder
from gequiv_jax.training import builders, defaults, starts
from gequiv_jax.training.recipes import from_recipe

_CGROUP_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def memory_limit() -> float:
    """The bytes that this host's devices can hold together."""
    if jax.default_backend() != "cpu":
        return sum(
            (d.memory_stats() or {}).get("bytes_limit", math.inf) for d in jax.local_devices()
        )
    limits = [Path(name).read_text().strip() for name in _CGROUP_LIMITS if os.access(name, os.R_OK)]
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(str(psutil.Process().rlimit(psutil.RLIMIT_AS)[0]))
    return min([psutil.virtual_memory().total, *(int(n) for n in limits if n.isdigit())])


def _traced(config: Config, spec: dict[str, Any], shape: tuple[int, ...]) -> dict[str, Any]:
    """The shapes of a model's variables. Refuses one that does not suit the task or the memory."""
    model, image = starts.without_weights(spec), jax.ShapeDtypeStruct((1, *shape), "float32")
    init = functools.partial(model.init_with_output, capture_intermediates=True, mutable=True)
    output, found = jax.eval_shape(init, jax.random.key(0), image)
    if (output.ndim > 2) != tasks.get(config.task).dense:
        raise ValueError(f"{config.model} does not suit the task {config.task}.")
    weights, maps = (
        [x.size for x in jax.tree.leaves(found[c])] for c in ("params", "intermediates")
    )
    # At the least: weights, gradients and momentum; one kernel stack; and the maps of a batch.
    batch = (config.batch_size or 1) / jax.process_count()
    if isinstance(model, models.backbones.Pretrained) and model.trains_on_one_view:
        batch /= model.orientations
    needed = 4 * (3 * sum(weights) + model.orientations * max(weights)) + 2 * batch * sum(maps)
    if needed > memory_limit():
        raise MemoryError(
            f"Training needs at least {needed / 2**30:,.1f} GiB, past the limit of "
            f"{memory_limit() / 2**30:,.1f} GiB here. Lower batch_size, image_size or width."
        )
    return {name: found.get(name, {}) for name in ("params", "batch_stats")}


def _new(config: Config, dataset: data.Dataset | None) -> tuple[Description, data.Dataset]:
    if not config.implied:
        config = from_recipe(config.recipe or "digits", **config.given())
    dataset_name, data_dir = (name and locate(name) for name in (config.dataset, config.data_dir))
    config = dataclasses.replace(config, dataset=dataset_name, data_dir=data_dir)
    if dataset is None:
        tasks.get(config.task or "classify")
        source = read_source(config)
        columns = (f'"{name}"' if "," in name else name for name in source.label)
        config = config.filled(label=",".join(columns) or None)
        files = source.parts["train"].files is not None
        fine_tunes = starts.origin(config, files, source.reading) != "none"
        if fine_tunes and set(source.parts) == {"train", "test"}:
            # Labels are few, and nothing is chosen on a validation split.
            config = config.filled(validation_fraction=0.0)
        dataset = open_dataset(config, source=source)
    config = dataclasses.replace(config, task=dataset.task)
    config = defaults.resolve(starts.settled(config, dataset), dataset)
    task = tasks.get(config.task, dataset.classes)
    task = dataclasses.replace(task, facts=task.fit(dataset.train.labels, config.settings()))
    spec, shape = builders.model_spec(config, **task.model_fields()), dataset.preprocessing.shape
    if isinstance(task, tasks.Segment):
        config = config.filled(masks="objects" if task.has_objects else "classes")
        shape = (config.crop_size or 1,) * (len(shape) - 1) + shape[-1:]
    augment = functools.partial(data.augment, kinds=config.augmentations())
    jax.eval_shape(augment, jax.random.key(0), jax.ShapeDtypeStruct((1, *shape), "float32"))
    shapes = _traced(config, spec, shape)
    described = Description(
        config,
        spec,
        sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])),
        list(dataset.classes),
        dataset.preprocessing,
        dataset.fingerprint,
        (config.epochs or 1,),
        facts=dict(task.facts),
    )
    if starts.earlier_run(config.pretrained):
        starts.given_variables(described, lambda: shapes)  # refuses a run that does not fit
    return described, dataset


def _differences(given: dict[str, Any], stored: Description) -> list[str]:
    """The chosen settings that are not the stored run's. More epochs are no difference."""
    settings = stored.config.settings()
    kept = settings | {k: v for k, v in stored.model.items() if settings.get(k) is None}
    wanted = {k: v for k, v in given.items() if k not in (*LOCATION_FIELDS, "model_options")}
    wanted |= json.loads(json.dumps(given.get("model_options", {})))
    if wanted.get("epochs", 0) > kept["epochs"]:
        del wanted["epochs"]
    source = wanted.get("pretrained", "auto")
    if source == "auto" or str(writing.resolved(source)) == kept["pretrained"]:
        wanted.pop("pretrained", None)
    if kept["recipe"] is None:  # format 1 did not store it
        wanted.pop("recipe", None)
    return [
        f"{name} is {kept.get(name)!r} there and {value!r} here"
        for name, value in wanted.items()
        if value not in (kept.get(name), stored.model.get(name))
    ]


def _resumed(
    config: Config, dataset: data.Dataset | None, stored: Description, folder: RunFolder
) -> tuple[Description, data.Dataset]:
    given: dict[str, Any] = config.given() | ({"model": config.model} if config.model else {})
    epochs = max(given.get("epochs", 0), stored.cycles[-1])
    places = {name: given[name] for name in LOCATION_FIELDS if name in given}
    if places.get("dataset"):
        places["dataset"] = locate(places["dataset"])
    config = dataclasses.replace(stored.config, **places, epochs=epochs)
    # A batch size is cut down to a small training set, so it is compared once that is known.
    changed = _differences({k: v for k, v in given.items() if k != "batch_size"}, stored)
    if not changed:
        dataset = dataset or open_dataset(config, stored)
        if "batch_size" in given:
            count = len(stored.task().examples(dataset.train, config.settings()))
            changed = _differences({"batch_size": min(given["batch_size"], count)}, stored)
        formats = {(p.shape, p.dtype) for p in (dataset.preprocessing, stored.preprocessing)}
        if dataset.fingerprint != stored.data_fingerprint or len(formats) > 1:
            changed = [
                f"the dataset's content differs from {stored.config.dataset or 'the digits'}"
            ]
    if changed or dataset is None:
        raise ValueError(
            f"{folder.path} holds a run with other settings: {'; '.join(changed)}. "
            "Choose another workdir."
        )
    cycles = tuple(sorted({*stored.cycles, epochs}))
    return dataclasses.replace(stored, config=config, cycles=cycles), dataset


def plan(
    config: Config, dataset: data.Dataset | None, folder: RunFolder, stored: Description | None
) -> tuple[Description, data.Dataset]:
    """The run to train and its data. It writes nothing, and refuses settings that cannot work."""
    described, found = (
        _resumed(config, dataset, stored, folder) if stored else _new(config, dataset)
    )
    notes = *found.notes, *starts.seen_before(described.config, found)
    return described, dataclasses.replace(found, notes=notes)
