"""A whole run, from a config to a finished run folder."""

import contextlib
import dataclasses
import functools
import json
from typing import Any

import jax
from jax.experimental import multihost_utils

import gequiv_jax
from gequiv_jax import data, diagnostics, models
from gequiv_jax.data.sources import locate
from gequiv_jax.training import builders, defaults, scoring
from gequiv_jax.training.checkpoints import Checkpoints
from gequiv_jax.training.config import Config
from gequiv_jax.training.hosts import Layout
from gequiv_jax.training.loop import Progress, fit
from gequiv_jax.training.predictor import Predictor
from gequiv_jax.training.run_folder import FORMAT_VERSION, PathLike, RunFolder
from gequiv_jax.training.step import State


def open_dataset(config: Config) -> data.Dataset:
    """The data set that a config names."""
    names = "data_dir", "validation_fraction", "train_size", "image_size", "memory_gb"
    return data.load(
        config.dataset, seed=config.data_seed, **{n: getattr(config, n) for n in names}
    )


def _describe(config: Config, dataset: data.Dataset) -> dict[str, Any]:
    """The content of `config.json`. Refuses settings that cannot work on this data."""
    spec = builders.model_spec(config, len(dataset.classes))
    batch = jax.ShapeDtypeStruct((1, *dataset.preprocessing.shape), "float32")
    jax.eval_shape(
        functools.partial(data.augment, kinds=config.augmentations()), jax.random.key(0), batch
    )
    return {
        "format_version": FORMAT_VERSION,
        "gequiv_jax_version": gequiv_jax.__version__,
        "config": dataclasses.asdict(config)
        | {"dataset": config.dataset and locate(config.dataset)},
        "model": spec,
        "parameters": models.count_parameters(models.create(**spec), dataset.preprocessing.shape),
        "classes": dataset.classes,
        "preprocessing": dataclasses.asdict(dataset.preprocessing),
        "data_fingerprint": dataset.fingerprint,
    }


def _write_results(
    folder: RunFolder, predictor: Predictor, summary: dict[str, Any], history: list[Any]
) -> None:
    from gequiv_jax.diagnostics import plots

    folder.write("metrics.jsonl", "".join(json.dumps(row) + "\n" for row in history))
    folder.write_figure("curves.png", plots.curves(history))
    folder.write_figure(
        "filters.png",
        plots.filter_orbits(
            *diagnostics.first_filters(
                predictor.model, predictor.variables, predictor.preprocessing.shape
            )
        ),
    )
    folder.write_json("summary.json", summary)


def _train(
    config: Config, dataset: data.Dataset, folder: RunFolder, spec: dict[str, Any], quiet: bool
) -> dict[str, Any]:
    assert config.batch_size is not None and config.epochs is not None
    model, preprocessing = models.create(**spec), dataset.preprocessing
    layout, checkpoints = Layout.for_batch(config.batch_size), Checkpoints(folder)
    optimizer = builders.make_optimizer(
        config, config.epochs * (len(dataset.train) // config.batch_size)
    )
    if (restored := checkpoints.restore(optimizer)) is None:
        images = dataset.train.sample(config.batch_size).take()[0]
        state, progress = (
            builders.initial_state(model, optimizer, images, preprocessing, config.seed),
            Progress(),
        )
    else:
        state, progress = restored[0], Progress(**restored[1])
    infer = layout.inference(
        lambda variables, x: model.apply(variables, preprocessing.normalize(x))
    )

    def score(name: str, state: State) -> dict[str, float]:
        split = getattr(dataset, name)
        return (
            scoring.scores(infer(state.variables, split), split.labels, f"{name}_")
            if len(split)
            else {}
        )

    state = fit(
        builders.configured_step(config, model, optimizer, preprocessing, layout.devices),
        state,
        progress,
        train=dataset.train,
        validate=functools.partial(score, "validation"),
        layout=layout,
        epochs=config.epochs,
        seed=config.seed,
        folder=folder,
        checkpoints=checkpoints,
        quiet=quiet,
    )
    predictor = Predictor(model, jax.device_get(state.variables), preprocessing, dataset.classes)
    last = progress.history[-1]
    summary = {
        **score("test", state),
        **{
            name: value
            for name, value in last.items()
            if name.startswith(("train_", "validation_"))
        },
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(state.params)),
        **scoring.symmetry_scores(predictor, dataset.test),
        "examples": {name: len(getattr(dataset, name)) for name in ("train", "validation", "test")},
        "epochs": config.epochs,
        "train_seconds": sum(row["seconds"] for row in progress.history),
        "images_per_second": last["images_per_second"],
    }
    if jax.process_index() == 0:
        _write_results(folder, predictor, summary, progress.history)
    return summary


def train_and_evaluate(
    config: Config, workdir: PathLike, dataset: data.Dataset | None = None, *, quiet: bool = False
) -> dict[str, Any]:
    """Trains, or resumes, the run in `workdir`, and returns the content of `summary.json`.

    A `dataset` replaces the one that the config names. On several hosts, all call this.
    """
    folder, dataset = RunFolder(workdir), dataset or open_dataset(config)
    config = defaults.resolve(config, dataset)
    description, first = _describe(config, dataset), jax.process_index() == 0
    Layout.for_batch(description["config"]["batch_size"])
    with folder.locked() if first else contextlib.nullcontext():
        folder.check_matches(description)
        finished = (folder.path / "summary.json").exists()
        if jax.process_count() > 1:
            multihost_utils.sync_global_devices("every host has looked at the folder")
        if finished:
            return folder.read_json("summary.json")
        if first:
            folder.write_json("config.json", description)
        return _train(config, dataset, folder, description["model"], quiet)
