"""Turns a source into a data set: checks every image, splits, and settles the preprocessing."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from gequiv_jax.data import splitting
from gequiv_jax.data.dataset import SPLITS, Dataset, Part, Source, Split, Stream
from gequiv_jax.data.fitting import Surveys, fitted
from gequiv_jax.data.preprocessing import Preprocessing
from gequiv_jax.data.survey import fingerprint, survey

# Each split as the name of the part that it comes from, and its rows there.
Rows = Mapping[str, tuple[str, np.ndarray]]


def _classes(source: Source) -> np.ndarray:
    classes = np.unique(source.parts["train"].labels)
    if len(classes) < 2:
        raise ValueError(f"Expected at least two classes to train on, got {classes.tolist()}.")
    for name, part in source.parts.items():
        if unseen := sorted(set(part.labels.tolist()) - set(classes.tolist())):
            raise ValueError(f"The {name} split has classes that training lacks: {unseen[:10]}.")
    return classes


def _draw(
    source: Source, keys: np.ndarray, seed: int, fraction: float | None, train_size: int | None
) -> Rows:
    """The given splits, and the others drawn from the training part."""
    rows = {name: (name, np.arange(len(part.labels))) for name, part in source.parts.items()}
    labels, train = source.parts["train"].labels, rows["train"][1]

    def hold_out(share: float, tail: bool = False) -> tuple[str, np.ndarray]:
        nonlocal train
        if tail:
            held = splitting.last(keys[train], share)
        else:
            held = splitting.stratified(labels[train], keys[train], share, seed)
        train, taken = train[~held], train[held]
        return "train", taken

    if "test" not in rows:
        rows["test"] = hold_out(splitting.TEST_FRACTION)
    if "validation" not in rows:
        usual = source.tail or splitting.VALIDATION_FRACTION
        rows["validation"] = hold_out(usual if fraction is None else fraction, bool(source.tail))
    if train_size is not None and train_size < len(train):
        hold_out(1 - train_size / len(train))
    if not len(rows["test"][1]):
        raise ValueError(
            "There are too few images to test on: each class has one, or copies of one."
        )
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


def _conformed(part: Part, preprocessing: Preprocessing) -> np.ndarray | Stream:
    """A part's own array if that conforms, and otherwise a stream that conforms each image."""
    if isinstance(part.images, np.ndarray) and preprocessing.conforms(part.images, 1):
        return part.images

    def read(row: int) -> np.ndarray:
        image = part.image(row)
        return preprocessing.conform(image, preprocessing.usual_gain(image.dtype.name))

    return Stream(read)


def assemble(
    source: Source,
    *,
    seed: int = 0,
    validation_fraction: float | None = None,
    train_size: int | None = None,
    image_size: int | None = None,
    scale: float | None = None,
    preprocessing: Preprocessing | None = None,
    copies_together: bool = True,
) -> Dataset:
    """Builds the data set, with no images in memory but a source's own arrays.

    A stored run passes its own `preprocessing`, and says whether its splits were drawn with
    `copies_together`.
    """
    classes = _classes(source)
    surveys = {name: survey(part) for name, part in source.parts.items()}
    keys = surveys["train"].keys if copies_together else np.arange(len(surveys["train"].keys))
    rows = _draw(source, keys, seed, validation_fraction, train_size)
    preprocessing = preprocessing or fitted(source, surveys, rows["train"][1], image_size, scale)
    splits = {}
    for name, (origin, some) in rows.items():
        part = source.parts[origin]
        numbers = np.searchsorted(classes, part.labels).astype(np.int32)
        files = None if part.files is None else np.array(part.files, object)
        whole = Split(_conformed(part, preprocessing), np.arange(len(numbers)), numbers, files)
        splits[name] = whole.subset(some)
    notes = [*source.notes, *(_copies(source, surveys) if copies_together else ())]
    if validation_fraction is not None and "validation" in source.parts:
        notes.append("validation_fraction has no effect, as the data give a validation split.")
    return Dataset(
        splits["train"],
        splits["validation"],
        splits["test"],
        classes.tolist(),
        preprocessing,
        fingerprint(surveys),
        given=tuple(source.parts),
        notes=tuple(notes),
    )
