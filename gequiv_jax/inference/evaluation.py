"""Scores a trained run on its own test split, or on other data."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gequiv_jax import groups, models, tasks
from gequiv_jax.data.dataset import Source
from gequiv_jax.data.pixels import Axes
from gequiv_jax.data.sources import locate
from gequiv_jax.data.survey import fingerprint, survey
from gequiv_jax.diagnostics import plots
from gequiv_jax.inference.inputs import Batch, Inputs, in_order
from gequiv_jax.inference.predictor import Predictor, Views, open_run
from gequiv_jax.runs import writing
from gequiv_jax.runs.description import Description, open_dataset, read_source
from gequiv_jax.runs.folder import RunFolder
from gequiv_jax.runs.writing import PathLike

TURNED_IMAGES = 1000
ANGLES = range(0, 360, 15)


class _Examples(NamedTuple):
    """What is scored: conformed batches, each image's class number, and how to call them."""

    batches: Iterator[Batch]
    labels: np.ndarray
    split: str


def _own(described: Description, dataset: str | None, size: int) -> _Examples:
    found = open_dataset(dataclasses.replace(described.config, dataset=dataset), described)
    if found.fingerprint != described.data_fingerprint:
        raise ValueError(
            f"{dataset} has changed since training, so its test split may hold training images. "
            "Name the data to evaluate on with --dataset."
        )
    batches = (
        (i * size + np.arange(len(x)), x) for i, (x, _) in enumerate(found.test.batches(size))
    )
    return _Examples(batches, found.test.labels, "the run's test split")


def _other(
    source: Source, predictor: Predictor, size: int, scale: float | None, resize: bool
) -> _Examples:
    """The test split of other data, or all of them if they have none."""
    parts = ["test"] if "test" in source.parts else list(source.parts)
    places = [(name, row) for name in parts for row in range(len(source.parts[name].labels))]
    names = [str(label) for name in parts for label in source.parts[name].labels.tolist()]
    numbers = {str(name): i for i, name in enumerate(predictor.classes)}
    if unknown := sorted(set(names) - set(numbers)):
        raise ValueError(f"The data has classes that the run was not trained on: {unknown[:10]}.")

    def read(i: int) -> np.ndarray:
        return source.parts[places[i][0]].image(places[i][1])

    images = Inputs(read, [source.name(*place) for place in places], scale, resize)
    split = "its test split" if "test" in source.parts else "all images"
    labels = np.array([numbers[name] for name in names])
    return _Examples(images.conformed(predictor.preprocessing, size), labels, split)


def _outputs(predictor: Predictor, examples: _Examples) -> tuple[np.ndarray, np.ndarray, Any]:
    """The outputs for all examples; the places of a sample; and its outputs `[n, angles, ...]`."""
    count = len(examples.labels)
    most = TURNED_IMAGES // 8 if isinstance(predictor.model, models.Pretrained) else TURNED_IMAGES
    sample = np.linspace(0, count - 1, min(count, most)).astype(int)
    upright, turned = [], []
    for rows, images in examples.batches:
        upright.append((rows, predictor.run(images)))
        if (chosen := np.isin(rows, sample)).any():
            # Every angle of these images shares one compiled shape.
            x = images[chosen].astype(np.float32)
            x = x.take(range(2 ** (len(x) - 1).bit_length()), axis=0, mode="wrap")
            found = [predictor.run(np.asarray(groups.rotate(x, a, "reflect"))) for a in ANGLES]
            turned.append((rows[chosen], np.stack(found, 1)[: chosen.sum()]))
    return in_order(upright), sample, in_order(turned)


def evaluate_run(
    workdir: PathLike,
    dataset: str | None = None,
    *,
    scale: float | None = None,
    resize: bool = False,
    axes: Axes | None = None,
    unfinished: bool = False,
    views: Views = "all",
) -> dict[str, Any]:
    """Scores a run, and writes `evaluation.json` and two pictures.

    Accuracy against angle uses at most 1,000 images, or 125 for a pretrained backbone, which
    runs on every view of each. Their corners are filled by reflection.

    Args:
        workdir: The run folder.
        dataset: Other data: their test split, or all of them if they have none. Their report goes
            to a folder of its own under `evaluations`. A moved copy of the run's data counts as
            its own.
        scale: As in `predict_files`. So are `resize`, `axes`, `unfinished` and `views`.

    Returns:
        The content of `evaluation.json`, and under "folder" where it lies.
    """
    folder, predictor = RunFolder(workdir), open_run(RunFolder(workdir), unfinished, views)
    described, size, place = folder.description(), 8 * predictor.batch_size, folder.path
    task, examples = tasks.get(described.config.task), None
    named = locate(str(dataset)) if dataset else described.config.dataset
    if dataset:
        reading = predictor.preprocessing.reading
        reading = dataclasses.replace(reading, axes=axes or reading.axes)
        source = read_source(dataclasses.replace(described.config, dataset=named), reading, False)
        checksum = fingerprint({name: survey(part) for name, part in source.parts.items()})
        if checksum != described.data_fingerprint:
            examples = _other(source, predictor, size, scale, resize)
            stem = re.sub(r"\W+", "_", Path(str(named)).name)[:60]
            place = folder.path / "evaluations" / f"{stem}-{checksum[:8]}"
    examples = examples or _own(described, named, size)
    place = place if views == "all" else place / f"{views}_view"
    folder.check_output(place / "evaluation.json", "report")

    outputs, sample, turned = _outputs(predictor, examples)
    errors = [task.scores(at, examples.labels[sample])["error"] for at in turned.swapaxes(0, 1)]
    accuracy = [1 - error for error in errors]
    entries, figures = task.details(outputs, examples.labels, predictor.classes)
    report = {
        "dataset": named or "the packaged digits",
        "split": examples.split,
        "task": described.config.task,
        "epochs": described.config.epochs if folder.finished else "unfinished",
        **{f"test_{name}": v for name, v in task.scores(outputs, examples.labels).items()},
        "examples": len(examples.labels),
        **entries,
        "angles": list(ANGLES),
        "accuracy_by_angle": accuracy,
    }
    figures["accuracy_by_angle.png"] = plots.against_angle(list(ANGLES), accuracy, "accuracy")
    folder.write_output(place / "evaluation.json", writing.as_json(report), "report")
    for name, figure in figures.items():
        folder.write_output(place / name, writing.as_png(figure), "report")
    return report | {"folder": str(place), "notes": list(source.notes) if dataset else []}
