"""Scores a trained run on its own test split, or on other data."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gequiv_jax import groups, models, tasks
from gequiv_jax.data import assembly, targets
from gequiv_jax.data.dataset import Source
from gequiv_jax.data.pixels import Axes
from gequiv_jax.data.sources import locate
from gequiv_jax.data.survey import fingerprint
from gequiv_jax.diagnostics import overlays, plots
from gequiv_jax.inference.inputs import Batch, Inputs, in_order
from gequiv_jax.inference.predictor import Predictor, Views, open_run
from gequiv_jax.runs import writing
from gequiv_jax.runs.description import Description, open_dataset, read_source
from gequiv_jax.runs.folder import RunFolder
from gequiv_jax.runs.writing import PathLike

TURNED_IMAGES = 1000
ANGLES = range(0, 360, 15)
MISTAKES = 12


class _Examples(NamedTuple):
    """What is scored: conformed batches, and each example's name, image, target and group."""

    batches: Iterator[Batch]
    names: Sequence[str]
    image: Callable[[int], np.ndarray]
    labels: np.ndarray
    mask: Callable[[int], np.ndarray]
    groups: np.ndarray | None
    split: str


def _own(described: Description, dataset: str | None, size: int) -> _Examples:
    found = open_dataset(dataclasses.replace(described.config, dataset=dataset), described)
    if found.fingerprint != described.data_fingerprint:
        raise ValueError(
            f"{dataset} has changed since training, so its test split may hold training images. "
            "Name the data to evaluate on with --dataset."
        )
    if not len(test := found.test):
        raise ValueError(
            "This run trained on all its data. Evaluate one of the runs in its folder `folds`, or "
            "name other data with --dataset."
        )
    batches = ((i * size + np.arange(len(x)), x) for i, (x, _) in enumerate(test.batches(size)))
    names = list(map(str, test.rows if test.files is None else test.files))
    split = "the run's test split"
    return _Examples(batches, names, test.image, test.labels, test.mask, test.groups, split)


def _other(
    source: Source, predictor: Predictor, size: int, scale: float | None, resize: bool
) -> _Examples:
    """The test split of other data, or all of them if they have none."""
    chosen = ["test"] if "test" in source.parts else list(source.parts)
    parts: Any = {n: targets.encoded(source, source.parts[n], predictor.classes) for n in chosen}
    places = [(name, row) for name in parts for row in range(len(parts[name].labels))]
    names = [source.name(*place) for place in places]
    images = Inputs(lambda i: parts[places[i][0]].image(places[i][1]), names, scale, resize)
    grouped = [part.groups for part in parts.values() if part.groups is not None]
    return _Examples(
        images.conformed(predictor.preprocessing, size),
        names,
        images.read,
        np.concatenate([part.labels for part in parts.values()]),
        lambda i: parts[places[i][0]].masks(places[i][1]),
        np.concatenate(grouped) if grouped else None,
        "its test split" if "test" in source.parts else "all images",
    )


def _outputs(
    predictor: Predictor, task: tasks.Task, examples: _Examples
) -> tuple[np.ndarray, list[float]]:
    """What the task keeps of all examples' outputs, and a sample's chief score at each angle."""
    count = len(examples.labels)
    costly = isinstance(predictor.model, models.Pretrained) or predictor.preprocessing.dims == 3
    most = TURNED_IMAGES // 8 if costly else TURNED_IMAGES
    sample = np.linspace(0, count - 1, 0 if task.dense else min(count, most)).astype(int)
    upright, turned = [], []
    for rows, images in examples.batches:
        upright.append((rows, task.kept(predictor.run(images), map(examples.mask, rows))))
        if (chosen := np.isin(rows, sample)).any():
            # Every angle of these images shares one compiled shape.
            x = images[chosen].astype(np.float32)
            x = x.take(range(2 ** (len(x) - 1).bit_length()), axis=0, mode="wrap")
            found = [predictor.run(np.asarray(groups.rotate(x, a, "reflect"))) for a in ANGLES]
            turned.append((rows[chosen], np.stack(found, 1)[: chosen.sum()]))
    angles = in_order(turned).swapaxes(0, 1) if turned else ()
    return in_order(upright), [float(task.each(y, examples.labels[sample]).mean()) for y in angles]


def _mistakes(
    predictor: Predictor, task: tasks.Task, examples: _Examples, outputs: np.ndarray, gain: Any
) -> Any:
    """A picture of the worst examples. A segmenter's have its own outlines."""
    badness, pictures, captions = task.badness(outputs, examples.labels), [], []
    for row in [i for i in np.argsort(-badness, kind="stable")[:MISTAKES] if badness[i] > 0]:
        image, one = examples.image(row), slice(row, row + 1)
        if isinstance(task, tasks.Segment):
            image = predictor.preprocessing.conform(image, gain(image))
            mask = task.mask(predictor.run(image[None]), image.shape[:-1])
            pictures.append(overlays.outlined(image, mask))
        else:
            pictures.append(overlays.viewable(image))
        told = (task.truth(examples.labels[one]), task.table(outputs[one]))
        facts = [f"{name}: {v[0]!s}"[:36] for some in told for name, v in list(some.items())[:2]]
        captions.append("\n".join([Path(examples.names[row]).name[-36:], *facts]))
    return plots.gallery(pictures, captions, "The worst mistakes" if pictures else "No mistakes")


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
    """Scores a run, and writes `evaluation.json`, `test_predictions.csv` and pictures.

    The score against angle uses at most 1,000 images, or 125 if they are volumes or the backbone
    is pretrained. Their corners are filled by reflection. A segmenter has none.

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
    described, place, examples = folder.description(), folder.path, None
    task, found = described.task(), predictor.preprocessing
    size = 1 if task.dense else 8 * predictor.batch_size
    named = locate(str(dataset)) if dataset else described.config.dataset
    if dataset:
        reading = dataclasses.replace(found.reading, axes=axes or found.reading.axes)
        source = read_source(dataclasses.replace(described.config, dataset=named), reading, False)
        if (checksum := fingerprint(assembly.surveyed(source))) != described.data_fingerprint:
            examples = _other(source, predictor, size, scale, resize)
            stem = re.sub(r"\W+", "_", Path(str(named)).name)[:60]
            place = folder.path / "evaluations" / f"{stem}-{checksum[:8]}"
    given = scale if examples else 1
    examples = examples or _own(described, named, size)
    place = place if views == "all" else place / f"{views}_view"
    for name in "evaluation.json", "test_predictions.csv":
        folder.check_output(place / name, "report")

    outputs, by_angle = _outputs(predictor, task, examples)
    entries, figures = task.details(outputs, examples.labels)
    report = {
        "dataset": named or "the packaged digits",
        "split": examples.split,
        "task": described.config.task,
        "epochs": described.config.epochs if folder.finished else "unfinished",
        **task.report(outputs, examples.labels, examples.groups),
        "examples": len(examples.labels),
        "classes": list(task.classes),
        **entries,
    }
    if by_angle:
        score = "accuracy" if task.chief == "error" else task.chief
        by_angle = [1 - value if score == "accuracy" else value for value in by_angle]
        report |= {"angles": list(ANGLES), f"{score}_by_angle": by_angle}
        figures[f"{score}_by_angle.png"] = plots.against_angle(list(ANGLES), by_angle, score)
    figures["mistakes.png"] = _mistakes(
        predictor, task, examples, outputs, lambda x: given or found.usual_gain(x.dtype.name)
    )
    columns = {"file": list(examples.names)}, task.truth(examples.labels), task.table(outputs)
    folder.write_output(place / "evaluation.json", writing.as_json(report), "report")
    folder.write_output(place / "test_predictions.csv", writing.as_table(*columns), "report")
    for name, figure in figures.items():
        folder.write_output(place / name, writing.as_png(figure), "report")
    return report | {"folder": str(place), "notes": list(source.notes) if dataset else []}
