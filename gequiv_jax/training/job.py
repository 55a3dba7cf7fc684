"""A whole run, from a config to a finished run folder."""

import contextlib
import dataclasses
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from gequiv_jax import data, diagnostics, models, ops, tasks
from gequiv_jax.inference.batches import Batcher
from gequiv_jax.runs import writing
from gequiv_jax.runs.checkpoints import Checkpoints
from gequiv_jax.runs.config import Config
from gequiv_jax.runs.description import Description
from gequiv_jax.runs.folder import RunFolder
from gequiv_jax.runs.writing import PathLike
from gequiv_jax.training import builders, crossed, hosts, loop, optimizers, planning, symmetry
from gequiv_jax.training.progress import Progress, write_metrics
from gequiv_jax.training.step import State


def _write_start(folder: RunFolder, described: Description, dataset: data.Dataset) -> None:
    # A run that is trained further is unfinished again.
    (folder.path / "summary.json").unlink(missing_ok=True)
    folder.write("config.json", writing.as_json(described.to_json()))
    named = {name: s.files for name, s in dataset.splits.items() if s.files is not None}
    if rows := sorted((str(file), name) for name, files in named.items() for file in files):
        folder.write("splits.csv", writing.as_csv(("file", "split"), rows))


def _first_filters(model: models.Network, variables: Any, shape: tuple[int, ...]) -> Any:
    if not isinstance(model, models.backbones.Pretrained):
        return diagnostics.first_filters(model, variables, shape)
    layers = variables["params"]["orbit"]["module"]
    return ops.expand_kernel(
        (layers.get("conv1") or layers["patches"])["kernel"], model.group
    ), model.group


def _write_end(
    folder: RunFolder, filters: Any, summary: dict[str, Any], history: list[dict[str, float]]
) -> None:
    from gequiv_jax.diagnostics import plots

    write_metrics(folder, history)
    folder.write(
        "curves.png", writing.as_png(plots.curves(history, tasks.get(summary["task"]).chief))
    )
    folder.write("filters.png", writing.as_png(plots.filter_orbits(*filters)))
    folder.write("summary.json", writing.as_json(summary))


def _train(
    described: Description,
    dataset: data.Dataset,
    folder: RunFolder,
    signals: list[int],
    quiet: bool,
    folds: list[dict[str, Any]],
) -> dict[str, Any]:
    config, preprocessing, checkpoints = (
        described.config,
        described.preprocessing,
        Checkpoints(folder),
    )
    size, task = config.batch_size or 1, described.task()
    examples = task.examples(dataset.train, config.settings())
    model, layout = models.create(**described.model), hosts.Layout.for_batch(size)
    optimizer, step = builders.make_trainer(described, len(examples) // size, layout.devices)
    if (saved := checkpoints.latest()) is None:
        first = next(examples.shuffled(size, 0, range(1))) if task.dense else None
        images, _ = first or dataset.train.sample(size).take()
        # A net for volumes has so few fields that it can spend them all on learning a bias.
        start = task.best_constant(dataset.train.labels) if preprocessing.dims == 3 else None
        state = builders.initial_state(described, optimizer, images, start)
        progress = Progress()
    else:
        params, batch_stats = saved.variables["params"], saved.variables["batch_stats"]
        opt_state = optimizers.from_names(optimizer, params, saved.optimizer)
        state = State(np.int32(saved.step), params, batch_stats, opt_state)
        progress = Progress(**saved.progress)
    batcher = Batcher(model, preprocessing, size // jax.process_count())

    def validate(state: State) -> dict[str, float]:
        if not len(split := dataset.validation):
            return {}
        outputs = hosts.outputs_on_all_hosts(batcher, state.variables, split, task)
        scores = task.scores(outputs, split.labels).items()
        return {f"validation_{name}": value for name, value in scores if value is not None}

    state = loop.fit(
        step,
        state,
        progress,
        train=examples,
        validate=validate,
        layout=layout,
        epochs=described.cycles[-1],
        seed=config.seed or 0,
        checkpoints=checkpoints,
        signals=signals,
        quiet=quiet,
    )
    variables, last = jax.device_get(state.variables), progress.history[-1]
    tested = crossed.pooled(folds, task) if folds else {}
    if len(test := dataset.test):
        outputs = hosts.outputs_on_all_hosts(batcher, variables, test, task)
        tested |= task.report(outputs, test.labels, test.groups)
    measured = test if len(test) else dataset.train
    summary = {
        **tested,
        **{name: v for name, v in last.items() if name.startswith(("train_", "validation_"))},
        "task": config.task,
        "parameters": described.parameters,
        **symmetry.symmetry_scores(model, variables, preprocessing, batcher, measured),
        "examples": {name: len(split) for name, split in dataset.splits.items()},
        "notes": list(dataset.notes),
        "epochs": config.epochs,
        "train_seconds": sum(row["seconds"] for row in progress.history),
        "images_per_second": last["images_per_second"],
    }
    if jax.process_index() == 0:
        filters = _first_filters(model, variables, preprocessing.shape)
        _write_end(folder, filters, summary, progress.history)
    return summary


def train_and_evaluate(
    config: Config, workdir: PathLike, dataset: data.Dataset | None = None, *, quiet: bool = False
) -> dict[str, Any]:
    """Trains a run, resumes it, or with more `epochs` trains it further.

    On several hosts, all call this.

    Args:
        config: Its settings. Those left unset come from the run in `workdir`, if there is one.
        workdir: The run folder. One that holds a run with other settings or data is refused.
        dataset: Replaces the data that the config names.
        quiet: Prints neither what was found in the data nor a progress bar.

    Returns:
        The content of `summary.json`.

    Raises:
        Interrupted: On SIGINT or SIGTERM, after saving.
    """
    folder, first, several = RunFolder(workdir), jax.process_index() == 0, jax.process_count() > 1
    signals: list[int] = []
    with contextlib.ExitStack() as stack:
        if several:  # a host that stopped by itself would leave the others waiting
            stack.enter_context(loop.catching_signals(signals))
        if dataset is not None and config.folds:
            raise ValueError("Folds are drawn from the data that a config names, not a Dataset.")
        stored = folder.stored_run()
        described, dataset = planning.plan(config, dataset, folder, stored)
        hosts.Layout.for_batch(described.config.batch_size or 1)
        if first:
            stack.enter_context(folder.locked())
        if folder.stored_run() != stored:
            raise ValueError(f"Another run has just started in {folder.path}.")
        if finished := folder.finished:
            Checkpoints(folder, read_only=True).latest()  # refuses a damaged run
        if several:
            multihost_utils.sync_global_devices("every host has looked at the folder")
        if finished and stored and stored.cycles == described.cycles:
            return folder.read_json("summary.json")
        if first and not quiet:
            spec, source = described.model, described.config.pretrained
            start = "from scratch" if source == "none" else f"from {source}"
            print(f"{dataset}\nModel: {spec['name']} on {spec['group']}, {start}", flush=True)
        if first:
            _write_start(folder, described, dataset)
        if several:
            multihost_utils.sync_global_devices("the first host has written the settings")
        own, folds = described.config, []
        for fold in range(1, 1 + (0 if own.fold else own.folds or 0)):
            one = dataclasses.replace(own, fold=fold)
            folds.append(train_and_evaluate(one, folder.path / "folds" / str(fold), quiet=quiet))
        dataset = dataset.in_memory(own.memory_gb or 0)
        return _train(described, dataset, folder, signals, quiet, folds)
