"""What the value of `--dataset` means."""

import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from gequiv_jax.data import arrays, digits, sheets
from gequiv_jax.data.assembly import Draw, assemble
from gequiv_jax.data.dataset import Dataset, Source
from gequiv_jax.data.folders import read_folder
from gequiv_jax.data.pixels import Axes, ReadAs, Reading
from gequiv_jax.data.tables import read_table
from gequiv_jax.data.targets import MaskKind, Request
from gequiv_jax.data.tfds import read_tfds

_REGENERATED = "rotated_mnist", "rotated_mnist_upright"
_TFDS_NAME = re.compile(r"[a-z][a-z0-9_]*(/[\w.-]+)?(:[\d.*]+)?")


def locate(dataset: str) -> str:
    """The same data set, with any path made absolute."""
    name, colon, origin = dataset.partition(":")
    if name in _REGENERATED:
        return name + colon + (origin and locate(origin))
    path = Path(dataset).expanduser()
    return str(path.resolve()) if path.exists() else dataset


def _for_training(dataset: str, source: Source, request: Request) -> Source:
    if request.training and "train" not in source.parts:
        raise ValueError(f"{dataset} has a {' and a '.join(source.parts)} split, but no train.")
    return source


def read(
    dataset: str,
    seed: int = 0,
    data_dir: str | None = None,
    reading: Reading | None = None,
    request: Request | None = None,
) -> Source:
    """The parts of a data set, as its source gives them. For training, "train" is among them."""
    name, _, origin = dataset.partition(":")
    path, reading = Path(dataset).expanduser(), reading or Reading()
    suffix, request = path.suffix.lower(), request or Request()
    if not dataset:
        source = digits.packaged_digits(seed)
    elif name in _REGENERATED and not path.exists():
        mnist = read(origin or "mnist", seed, data_dir)
        source = digits.rotated_mnist(mnist, seed, name != "rotated_mnist")
    elif not path.exists():
        if "[" in dataset and _TFDS_NAME.match(dataset):
            raise ValueError(f"{dataset} slices a split. Name the whole set, with a --train_size.")
        if not _TFDS_NAME.fullmatch(dataset) or suffix in (".npz", ".zip", *sheets.SUFFIXES):
            raise FileNotFoundError(f"The data set {dataset} does not exist.")
        source = read_tfds(dataset, data_dir, reading)
    elif (path / "X.bin").exists():
        source = arrays.read_sins(path)
    elif suffix in (".zip", ".amat") or any(path.glob("*.amat")):
        source = arrays.read_amat(path.parent if suffix == ".amat" else path)
    elif path.is_dir():
        return _for_training(dataset, read_folder(path, reading, request), request)
    elif suffix == ".npz":
        return _for_training(dataset, arrays.read_npz(path, reading, request), request)
    elif suffix in sheets.SUFFIXES:
        folder = Path(data_dir or path.parent).expanduser().absolute()
        return _for_training(dataset, read_table(path, folder, reading, request), request)
    else:
        raise ValueError(
            f"Expected a folder, a table, an .npz or rotated MNIST's files, got {path}."
        )
    request.refuse_for(dataset or "The packaged set", "classes", ("classify",))
    return _for_training(dataset, source, request)


def load(
    dataset: str | os.PathLike[str] = "",
    *,
    seed: int = 0,
    data_dir: str | None = None,
    validation_fraction: float | None = None,
    train_size: int | None = None,
    image_size: int | None = None,
    memory_gb: float = 2.0,
    axes: Axes | None = None,
    read_as: ReadAs = "auto",
    nodata: str | float = "auto",
    scale: float | None = None,
    as_classes: bool = False,
    task: str | None = None,
    label: Sequence[str] = (),
    split_by: str | None = None,
    masks: MaskKind | None = None,
) -> Dataset:
    """Opens a data set, checks every image, and draws the splits that it lacks.

    Copies of an image, also turned or mirrored ones, stay in one drawn split. Each of the data
    set's `notes` is also issued as a warning.

    Args:
        dataset: A folder, a table, an `.npz`, a TFDS name, or by default the packaged digits.
        seed: Draws any missing split, and the angles of rotated digits.
        data_dir: Where TFDS keeps its data, or where a table's images lie.
        validation_fraction: The share of the training data to validate on, if none is given.
        train_size: Keeps about this many training examples, with the same share of each class.
        image_size: Scales the shorter side to this.
        memory_gb: Images that need more memory than this are streamed.
        axes: As in `read_image`, and also for arrays. So are `read_as` and `nodata`.
        scale: The factor for images whose type is not that of the training images. By default it
            is found, and data on several scales are refused.
        as_classes: Takes the top folders, or the numeric labels, for classes however they look.
        task: One of `tasks.TASKS`. By default it follows from the data.
        label: The columns of a table that hold the labels.
        split_by: A table's column, such as the patient, whose rows stay in one split.
        masks: Whether the values in masks are "classes" or "objects", if that is not plain.

    >>> import gequiv_jax as gx
    >>> images, labels = gx.data.load().train.take(slice(8))
    >>> images.shape, labels.shape
    ((8, 28, 28, 1), (8,))
    """
    columns = (label,) if isinstance(label, str) else tuple(label)
    request = Request(task, columns, split_by, masks, as_classes)
    source = read(str(dataset), seed, data_dir, Reading(axes, read_as, str(nodata)), request)
    draw = Draw(seed, validation_fraction, train_size)
    found = assemble(source, draw, image_size=image_size, scale=scale)
    for note in found.notes:
        warnings.warn(note, stacklevel=2)
    return found.in_memory(memory_gb)
