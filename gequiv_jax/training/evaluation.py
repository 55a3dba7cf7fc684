"""Reports on a trained run: its errors, and its audit."""

import dataclasses
from typing import Any

import numpy as np

from gequiv_jax import diagnostics, groups
from gequiv_jax.data import Split
from gequiv_jax.diagnostics import plots
from gequiv_jax.training import scoring
from gequiv_jax.training.config import Config
from gequiv_jax.training.main import open_dataset
from gequiv_jax.training.predictor import Predictor, load
from gequiv_jax.training.run_folder import PathLike, RunFolder

TURNED_IMAGES = 1000


def _test_split(folder: RunFolder, predictor: Predictor, dataset: str | None) -> Split:
    """The run's own test split, or that of other data, with the run's class numbers.

    Other data that come without splits are all test data.
    """
    description = folder.description()
    config = Config(**description["config"] | {"train_size": None})
    found = open_dataset(dataclasses.replace(config, dataset=dataset or config.dataset))
    test = found.test
    if found.fingerprint != description["data_fingerprint"]:
        if not dataset:
            raise ValueError(
                f"{config.dataset} has changed since training, so its test split may hold "
                "training images. Name the data to evaluate on with --dataset."
            )
        drawn = [s for s in (found.train, found.validation, test) if s.source is test.source]
        rows, labels = np.concatenate([(s.rows, s.labels) for s in drawn], axis=1)
        test = Split(test.source, rows, labels)
    numbers = {str(name): i for i, name in enumerate(predictor.classes)}
    if unknown := [name for name in found.classes if str(name) not in numbers]:
        raise ValueError(f"The data has classes that the run was not trained on: {unknown[:10]}.")
    labels = np.array([numbers[str(name)] for name in found.classes])[test.labels]
    return dataclasses.replace(test, labels=labels)


def _accuracy_by_angle(predictor: Predictor, split: Split, angles: list[int]) -> list[float]:
    hits = np.zeros(len(angles))
    for images, labels in split.batches(predictor.batch_size):
        x = predictor.preprocessing.normalize(predictor.conform(images))
        for i, angle in enumerate(angles):
            hits[i] += (
                predictor.logits(groups.rotate(x, angle, "reflect")).argmax(1) == labels
            ).sum()
    return (hits / len(split)).tolist()


def evaluate_run(workdir: PathLike, dataset: str | None = None) -> dict[str, Any]:
    """Scores a run on the test split, and writes `evaluation.json` and two pictures.

    Accuracy against angle uses at most 1,000 images, whose corners are filled by reflection.
    """
    folder, predictor = RunFolder(workdir), load(workdir)
    test = _test_split(folder, predictor, dataset)
    logits = np.concatenate([predictor(images) for images, _ in test.batches(predictor.batch_size)])
    matrix = np.zeros((len(predictor.classes),) * 2, int)
    np.add.at(matrix, (test.labels, logits.argmax(1)), 1)
    angles = list(range(0, 360, 15))
    accuracy = _accuracy_by_angle(predictor, test.sample(TURNED_IMAGES), angles)
    report = {
        **scoring.scores(logits, test.labels, "test_"),
        "examples": len(test),
        "classes": predictor.classes,
        "confusion_matrix": matrix.tolist(),
        "angles": angles,
        "accuracy_by_angle": accuracy,
    }
    folder.write_json("evaluation.json", report)
    folder.write_figure("confusion.png", plots.confusion(matrix, predictor.classes))
    folder.write_figure("accuracy_by_angle.png", plots.against_angle(angles, accuracy, "accuracy"))
    return report


def audit_run(workdir: PathLike, group: str | None = None) -> diagnostics.Audit:
    """Audits a run's model on smooth random images, and writes `audit.json` and `drift.png`.

    The group defaults to the model's, or to p4 for a plain model.
    """
    from scipy import ndimage

    folder, predictor = RunFolder(workdir), load(workdir)
    noise = np.random.default_rng(0).standard_normal(
        (8, *predictor.preprocessing.shape), np.float32
    )
    images = ndimage.gaussian_filter(noise, (0, 1.5, 1.5, 0))
    images /= images.std()
    chosen = group or (predictor.model.group if predictor.model.orientations > 1 else "p4")
    report = diagnostics.audit(predictor.model, predictor.variables, images[:4], chosen)
    angles = list(range(0, 361, 5))
    drift = diagnostics.angle_drift(predictor.logits, images, angles)
    content = {
        "group": str(report.group),
        "first_broken": report.first_broken,
        "layers": {layer.name: min(layer.error, 2.0) for layer in report.layers},
        "angles": angles,
        "drift": drift.tolist(),
    }
    folder.write_json("audit.json", content)
    folder.write_figure(
        "drift.png", plots.against_angle(angles, drift, "relative change of the logits")
    )
    return report
