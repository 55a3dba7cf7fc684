"""What kind of target a data set has, and its labels as the numbers that a model learns."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from gequiv_jax.data.dataset import Part, Source

MaskKind = Literal["classes", "objects"]
# Numeric labels with more distinct values than this may be counts or measurements.
MANY_VALUES = 10


@dataclasses.dataclass(frozen=True)
class Request:
    """What the user has said of the targets. These are the flags of the same names.

    Attributes:
        training: False for data that are only scored. They may lack classes, and the columns that
            the run was trained with.
    """

    task: str | None = None
    label: tuple[str, ...] = ()
    split_by: str | None = None
    masks: MaskKind | None = None
    as_classes: bool = False
    training: bool = True

    def refuse_for(self, dataset: Any, kind: str, tasks: Sequence[str], *flags: str) -> None:
        """Refuses a task, or a flag other than `flags`, that data of this `kind` cannot serve."""
        if self.task not in (None, *tasks):
            raise ValueError(f"{dataset} holds {kind}, which do not suit the task {self.task}.")
        for name in ("label", "split_by", "masks") if self.training else ():
            if getattr(self, name) and name not in flags:
                raise ValueError(f"--{name} does not apply to {dataset}, which holds {kind}.")


def task_of(labels: np.ndarray, request: Request, what: str) -> str:
    """The task that the user named, or else the one that labels `[N]` or `[N, K]` stand for."""
    if request.task:
        return request.task
    if labels.ndim == 2:
        if not np.isin(labels, (0, 1)).all():
            return "regress"
        return "classify" if (labels.sum(1) == 1).all() else "multilabel"
    values, counts = np.unique(labels, return_counts=True)
    if request.as_classes or labels.dtype.kind not in "iuf" or len(values) <= MANY_VALUES:
        return "classify"
    if (values != np.rint(values)).any():
        return "regress"
    # Classes are numbered without gaps, and each is well filled. Counts are not.
    if (np.diff(values) != 1).any() or counts.min() < 3 or (np.ptp(counts) and counts.mean() < 20):
        raise ValueError(
            f"{what} has {len(values)} values from {values[0]:g} to {values[-1]:g}, which look "
            "like counts or measurements. To predict the number pass --task=regress or, if each "
            "value is a class, --as_classes."
        )
    return "classify"


def shaped(labels: np.ndarray, task: str, what: str, names: Sequence[Any] = ()) -> np.ndarray:
    """Labels as `[N]` classes, or as float32 `[N, K]` for the other tasks.

    One-hot rows become their column's number, or its name among `names`.
    """
    columns = labels.reshape(len(labels), -1)
    binary = labels.dtype.kind in "biuf" and np.isin(labels, (0, 1)).all()
    if task == "classify":
        if columns.shape[1] == 1:
            whole = labels.dtype.kind == "f" and (labels == np.rint(labels)).all()
            return columns[:, 0].astype(np.int64) if whole else columns[:, 0]
        if not (labels.ndim == 2 and binary and (columns.sum(1) == 1).all()):
            raise ValueError(f"Expected one label for each image in {what}, got {labels.shape}.")
        return np.array(names)[columns.argmax(1)] if names else columns.argmax(1)
    if labels.ndim > 2 or labels.dtype.kind not in "biuf" or (task == "multilabel" and not binary):
        wanted = "0 or 1" if task == "multilabel" else "numbers"
        raise ValueError(
            f"Expected {wanted} of shape [N] or [N, K] in {what} for the task {task}, got "
            f"{labels.dtype} {labels.shape}."
        )
    return columns.astype(np.float32)


def classes_of(source: Source) -> list[Any]:
    """The user's name for each output of a model that is trained on this source."""
    if source.task == "segment" and len(source.names) < 2:
        raise ValueError(
            f"Every mask is {source.names[0]} throughout, so there is nothing to learn."
        )
    if source.task != "classify":
        return list(source.names)
    classes = np.unique(source.parts["train"].labels).tolist()
    if len(classes) < 2:
        raise ValueError(f"Expected at least two classes to train on, got {classes}.")
    for name, part in source.parts.items():
        if unseen := sorted(set(part.labels.tolist()) - set(classes)):
            raise ValueError(f"The {name} split has classes that training lacks: {unseen[:10]}.")
    return classes


def encoded(source: Source, part: Part, classes: Sequence[Any]) -> Part:
    """A part with its labels and masks numbered as a model's `classes` are."""
    numbers = {str(name): i for i, name in enumerate(classes)}
    own, rows = source.names, np.arange(0)
    if source.task == "classify":
        values, rows = np.unique(part.labels, return_inverse=True)
        own = values.tolist()
    elif source.task == "segment" and len(own) <= len(classes) == 2 and own[0] == classes[0]:
        own = tuple(classes)  # a foreground of 1 is a foreground of 255
    elif source.task == "regress" and len(own) == len(classes) == 1:
        own = tuple(classes)
    if unknown := sorted(set(map(str, own)) - set(numbers)):
        raise ValueError(f"The data has classes that the run was not trained on: {unknown[:10]}.")
    places = np.array([numbers[str(name)] for name in own], np.int32)
    if source.task == "classify":
        return dataclasses.replace(part, labels=places[rows])
    if (masks := part.masks) is not None:
        same = (places == np.arange(len(places))).all()
        return part if same else dataclasses.replace(part, masks=lambda row: places[masks(row)])
    if source.task == "regress" and len(own) != len(classes):
        raise ValueError(f"Expected the targets {list(classes)}, got {list(own)}.")
    labels = np.zeros((len(part.labels), len(classes)), np.float32)
    labels[:, places] = part.labels
    return dataclasses.replace(part, labels=labels)


def strata(task: str, labels: np.ndarray) -> np.ndarray:
    """For each example, a number. Drawn splits take the same share of each."""
    if task == "classify":
        return labels
    if task == "multilabel":  # its rarest label
        counts = np.where(labels > 0, labels.sum(0), np.inf)
        found = np.where(labels.any(1), counts.argmin(1), -1)
        return np.where(np.bincount(found + 1)[found + 1] < 5, -1, found)
    bins = min(5, len(labels) // 20) if task == "regress" else 1
    return np.digitize(labels[:, 0], np.quantile(labels[:, 0], np.arange(1, bins) / max(bins, 1)))
