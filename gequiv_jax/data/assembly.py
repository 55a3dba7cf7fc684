"""Turns a source into a data set: checks every image, settles their format, and splits."""

import dataclasses
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gequiv_jax.data.dataset import Dataset, Part, Source, Split, Stream
from gequiv_jax.data.preprocessing import Preprocessing

DEFAULT_SIDE = 128
TEST_FRACTION = 0.15
VALIDATION_FRACTION = 0.1
STATISTICS_SAMPLE = 4096


def _blocks(part: Part, preprocessing: Preprocessing | None = None) -> Iterator[np.ndarray]:
    """Every image of a part, in blocks `[n, H, W, C]`, conformed if given a preprocessing."""
    images, count = part.images, len(part.labels)
    if isinstance(images, np.ndarray) and preprocessing is None:
        yield from (images[start : start + 1024] for start in range(0, count, 1024))
        return
    with ThreadPoolExecutor(4) as pool:
        for start in range(0, count, 16):
            rows = range(start, min(start + 16, count))
            yield from pool.map(lambda row: _read(part, preprocessing, row)[None], rows)


def _read(part: Part, preprocessing: Preprocessing | None, row: int) -> np.ndarray:
    image = part.images[row] if isinstance(part.images, np.ndarray) else part.images(row)
    return image if preprocessing is None else preprocessing.conform(image)


@dataclasses.dataclass
class _Survey:
    """What one pass over a part's images found."""

    sizes: list[tuple[int, ...]] = dataclasses.field(default_factory=list)
    channels: dict[int, str] = dataclasses.field(default_factory=dict)
    dtypes: set[str] = dataclasses.field(default_factory=set)
    largest_float: float = 0.0
    checksum: int = 0


def _survey(part: Part, name: str) -> _Survey:
    found = _Survey(checksum=zlib.crc32(repr(part.labels.tolist()).encode()))
    for block in _blocks(part):
        found.channels.setdefault(
            block.shape[3], str(part.names[len(found.sizes)]) if part.names else name
        )
        found.sizes += [block.shape[1:3]] * len(block)
        found.dtypes.add(block.dtype.name)
        found.checksum = zlib.crc32(np.ascontiguousarray(block).data, found.checksum)
        if block.dtype.kind == "f":
            found.largest_float = max(found.largest_float, float(np.abs(block).max()))
    return found


def _format(surveys: dict[str, _Survey], image_size: int | None, shrink: bool) -> Preprocessing:
    """The common shape and type. Large or mixed sizes shrink to at most `DEFAULT_SIDE`."""
    channels = {
        count: name for survey in surveys.values() for count, name in survey.channels.items()
    }
    if len(channels) > 1 and set(channels) != {1, 3}:
        listed = ", ".join(f"{count} in {name}" for count, name in channels.items())
        raise ValueError(f"Expected the same number of channels in every image, got {listed}.")
    train = surveys["train"]
    sizes = np.array(train.sizes)
    size = sizes[0] if (sizes == sizes[0]).all() else np.full(2, np.median(sizes.min(1)))
    if image_size or (shrink and size.min() > DEFAULT_SIDE):
        size = size * (image_size or DEFAULT_SIDE) / size.min()
    dtype = np.result_type(*train.dtypes)
    white = np.iinfo(dtype).max if dtype.kind == "u" else 1.0 if train.largest_float < 1.5 else None
    return Preprocessing((round(size[0]), round(size[1]), max(channels)), dtype.name, white)


def _store(part: Part, preprocessing: Preprocessing, in_memory: bool) -> np.ndarray | Stream:
    images = part.images
    if isinstance(images, np.ndarray) and (images.shape[1:], images.dtype) == (
        preprocessing.shape,
        preprocessing.dtype,
    ):
        return images
    if not in_memory:
        return Stream(lambda row: _read(part, preprocessing, row))
    stored = np.empty((len(part.labels), *preprocessing.shape), preprocessing.dtype)
    for row, block in enumerate(_blocks(part, preprocessing)):
        stored[row] = block[0]
    return stored


def _classes(source: Source) -> np.ndarray:
    classes = np.unique(source.parts["train"].labels)
    if len(classes) < 2:
        raise ValueError(f"Expected at least two classes to train on, got {classes.tolist()}.")
    for name, part in source.parts.items():
        if unseen := sorted(set(part.labels.tolist()) - set(classes.tolist())):
            raise ValueError(f"The {name} split has classes that training lacks: {unseen[:10]}.")
    return classes


def assemble(
    source: Source,
    *,
    seed: int = 0,
    validation_fraction: float | None = None,
    train_size: int | None = None,
    image_size: int | None = None,
    memory_gb: float = 2.0,
) -> Dataset:
    """Builds the data set. Missing splits are drawn from the training part with the `seed`.

    Images that need decoding are kept in memory if they fit `memory_gb`, and otherwise stream.
    """
    classes = _classes(source)
    surveys = {name: _survey(part, f"the {name} split") for name, part in source.parts.items()}
    preprocessing = _format(surveys, image_size, callable(source.parts["train"].images))
    count = sum(len(part.labels) for part in source.parts.values())
    size = count * int(np.prod(preprocessing.shape)) * np.dtype(preprocessing.dtype).itemsize
    splits = {
        name: Split(
            _store(part, preprocessing, size <= memory_gb * 2**30),
            np.arange(len(part.labels)),
            np.searchsorted(classes, part.labels).astype(np.int32),
        )
        for name, part in source.parts.items()
    }
    train, test, validation = splits["train"], splits.get("test"), splits.get("validation")
    if test is None:
        train, test = train.hold_out(TEST_FRACTION, seed)
    if validation_fraction is None:
        validation_fraction = source.tail or VALIDATION_FRACTION
    if validation is None and source.tail:
        cut = len(train) - round(validation_fraction * len(train))
        train, validation = train.subset(slice(cut)), train.subset(slice(cut, None))
    elif validation is None:
        train, validation = train.hold_out(validation_fraction, seed)
    if train_size is not None and train_size < len(train):
        train, _ = train.hold_out(1 - train_size / len(train), seed)
    if not len(test):
        raise ValueError("There are too few images to keep any for testing; each class has one.")
    preprocessing = preprocessing.fitted(x for x, _ in train.sample(STATISTICS_SAMPLE).batches(64))
    fingerprint = "-".join(f"{surveys[name].checksum:08x}" for name in sorted(surveys))
    return Dataset(train, validation, test, classes.tolist(), preprocessing, fingerprint)
