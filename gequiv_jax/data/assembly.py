"""Turns a source into a data set: checks every image, splits, and settles the preprocessing."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from gequiv_jax import shapes
from gequiv_jax.data import splitting, targets
from gequiv_jax.data.dataset import SPLITS, Dataset, Part, Source, Split, Stream
from gequiv_jax.data.fitting import Surveys, fitted
from gequiv_jax.data.preprocessing import Preprocessing
from gequiv_jax.data.survey import fingerprint, survey

# Each split as the name of the part that it comes from, and its rows there.
Rows = Mapping[str, tuple[str, np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Draw:
    """How the splits that a source lacks are drawn. These are the flags of the same names.

    With `folds`, the test split is that `fold`, or for the model of all the data, only a given one.
    """

    seed: int = 0
    validation_fraction: float | None = None
    train_size: int | None = None
    folds: int | None = None
    fold: int | None = None


def _draw(source: Source, keys: np.ndarray, draw: Draw) -> Rows:
    """The given splits, and the others drawn from the training part."""
    rows = {name: (name, np.arange(len(part.labels))) for name, part in source.parts.items()}
    part, train, seed = source.parts["train"], rows["train"][1], draw.seed
    labels = targets.strata(source.task, part.labels)
    if part.groups is not None:
        labels, keys = splitting.grouped(labels, keys, part.groups)

    def hold_out(share: float, tail: bool = False) -> tuple[str, np.ndarray]:
        nonlocal train
        if tail:
            held = splitting.last(keys[train], share)
        else:
            held = splitting.stratified(labels[train], keys[train], share, seed)
        train, taken = train[~held], train[held]
        return "train", taken

    if draw.fold and not draw.fold <= (draw.folds or 0):
        raise ValueError(f"Expected a fold from 1 to --folds, got {draw.fold}.")
    if draw.folds:
        held = splitting.folds(labels, keys, draw.folds, seed) == draw.fold
        if draw.fold or "test" not in rows:
            train, rows["test"] = train[~held], ("train", train[held])
    elif "test" not in rows:
        rows["test"] = hold_out(splitting.TEST_FRACTION)
        if not len(rows["test"][1]):
            raise ValueError(
                "There are too few images to test on: each class has one, or copies of one, or "
                "lies in one group."
            )
    if "validation" not in rows:
        usual = 0 if draw.folds else source.tail or splitting.VALIDATION_FRACTION
        share = usual if draw.validation_fraction is None else draw.validation_fraction
        rows["validation"] = hold_out(share, bool(source.tail))
    if draw.train_size is not None and draw.train_size < len(train):
        hold_out(1 - draw.train_size / len(train))
    return rows | {"train": ("train", train)}


def _copies(source: Source, surveys: Surveys) -> Iterator[str]:
    """Notes on images that come more than once, as they are, turned or mirrored."""
    keys = surveys["train"].keys
    if repeated := len(keys) - len(np.unique(keys)):
        yield f"{repeated:,} images are copies of others, and stay in the same split as those."
    for first, second in itertools.combinations(filter(surveys.__contains__, SPLITS), 2):
        if len(shared := np.flatnonzero(np.isin(surveys[second].keys, surveys[first].keys))):
            yield (
                f"The given {first} and {second} splits share images: {len(shared):,} of the "
                f"latter are copies, such as {source.name(second, shared[0])}. That flatters the "
                "scores."
            )


def whole_split(part: Part, preprocessing: Preprocessing, gain: Callable[[str], float]) -> Split:
    """An encoded part as a split, whose images are conformed with the `gain` for their type."""
    images: np.ndarray | Stream = Stream(
        lambda row: preprocessing.conform(image := part.image(row), gain(image.dtype.name))
    )
    if isinstance(own := part.images, np.ndarray) and preprocessing.conforms(
        own, gain(own.dtype.name)
    ):
        images = own
    files = None if part.files is None else np.array(part.files, object)
    return Split(images, np.arange(len(part.labels)), part.labels, files, part.groups, part.masks)


def surveyed(source: Source) -> Surveys:
    """Reads every image once, and refuses one whose mask has another size."""
    surveys = {name: survey(part) for name, part in source.parts.items()}
    for name, part in source.parts.items() if source.task == "segment" else ():
        for row, sizes in enumerate(
            zip(surveys[name].shapes[:, :-1], part.labels[:, :-2], strict=True)
        ):
            if not np.array_equal(*sizes):
                image, mask = map(shapes.as_text, sizes)
                raise ValueError(f"{source.name(name, row)} is {image}, and its mask {mask}.")
    return surveys


def assemble(
    source: Source,
    draw: Draw,
    *,
    image_size: int | None = None,
    scale: float | None = None,
    preprocessing: Preprocessing | None = None,
    copies_together: bool = True,
) -> Dataset:
    """Builds the data set, with no images in memory but a source's own arrays.

    A stored run passes its own `preprocessing`, and says whether its splits were drawn with
    `copies_together`.
    """
    classes, surveys = targets.classes_of(source), surveyed(source)
    keys = surveys["train"].keys if copies_together else np.arange(len(surveys["train"].keys))
    rows = _draw(source, keys, draw)
    preprocessing = preprocessing or fitted(source, surveys, rows["train"][1], image_size, scale)
    parts = {name: targets.encoded(source, part, classes) for name, part in source.parts.items()}
    splits = {
        name: whole_split(parts[origin], preprocessing, preprocessing.usual_gain).subset(some)
        for name, (origin, some) in rows.items()
    }
    notes = [*source.notes, *(_copies(source, surveys) if copies_together else ())]
    if draw.validation_fraction is not None and "validation" in source.parts:
        notes.append("validation_fraction has no effect, as the data give a validation split.")
    return Dataset(
        splits["train"],
        splits["validation"],
        splits["test"],
        classes,
        preprocessing,
        fingerprint(surveys),
        given=tuple(source.parts),
        notes=tuple(notes),
        task=source.task,
    )
