"""Data sets stored as arrays: `.npz`, rotated MNIST's `.amat`, and SINS-10's binaries."""

import contextlib
import dataclasses
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gequiv_jax import shapes
from gequiv_jax.data import limits, masks, pixels, targets, volumes
from gequiv_jax.data.dataset import Part, Source
from gequiv_jax.data.pixels import Reading
from gequiv_jax.data.splitting import role
from gequiv_jax.data.targets import Request


@contextlib.contextmanager
def _reading(what: Any) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"Cannot use {what}: {error}") from error


def as_images(x: np.ndarray, reading: Reading) -> np.ndarray:
    """Grey `[N, H, W]`, or a batch with the `reading`'s axes, as standard `[N, H, W, C]`.

    With the axes "ZYX" they are volumes, which have a depth axis too.
    """
    dims = 3 if reading.axes == "ZYX" else 2
    if x.ndim - dims not in (1, 2) or not x.size:
        kind, space = "images" if dims == 2 else "volumes", shapes.spatial(dims)
        raise ValueError(f"Expected {kind} [N, {space}] or [N, {space}, C], got shape {x.shape}.")
    if x.ndim == dims + 1:
        x = x[..., None]
    elif reading.axes == "CYX":
        x = x.transpose(0, 2, 3, 1)
    elif reading.axes is None and pixels.bands_may_lead(x.shape[1:]):
        raise pixels.ambiguous(x.shape[1:])
    if dims == 3 and x.shape[3] in (1, 3) and min(x.shape[1:3]) > pixels.FEW_BANDS:
        raise ValueError(f"Expected volumes, got {x.shape[:4]}, which look like flat images.")
    if dims == 3 and x.shape[1] <= pixels.FEW_BANDS < x.shape[4]:
        raise ValueError(f"Expected volumes with their channels last, got shape {x.shape}.")
    limits.check_image(x.shape[1:-1])
    x = pixels.standard(x, reading.nodata)
    if dims == 3 and reading.relative:
        return pixels.joined([pixels.relative(volume)[None] for volume in x])
    return x


def _as_labels(y: np.ndarray) -> np.ndarray:
    if y.ndim == 0:
        raise ValueError("expected a label for each image, got one value")
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise ValueError("its labels include NaN or infinity")
    y = y[..., 0] if y.ndim in (2, 4, 5) and y.shape[-1] == 1 else y
    return np.char.decode(y, "utf-8") if y.dtype.kind == "S" else y


def _with_targets(parts: dict[str, Part], origin: Any, request: Request) -> Source:
    """The source of parts whose labels are as the arrays have them."""
    first = parts.get("train") or next(iter(parts.values()))
    labels, dims = first.labels, first.image(0).ndim - 1
    if labels.ndim > 2:
        request.refuse_for(origin, "masks", ("segment",), "masks")
        readers = {
            name: lambda row, y=part.labels: masks.as_mask(y[row], f"mask {row} in {origin}", dims)
            for name, part in parts.items()
        }
        return masks.with_masks(parts, readers, request.masks, origin)
    request.refuse_for(origin, "arrays of labels", ("classify", "multilabel", "regress"))
    task = targets.task_of(labels, request, f"y_train in {origin}")
    if len({part.labels.shape[1:] for part in parts.values()}) > 1 and task != "classify":
        raise ValueError(f"The splits of {origin} have different numbers of targets.")
    parts = {
        name: Part(part.images, targets.shaped(part.labels, task, str(origin)))
        for name, part in parts.items()
    }
    count = labels[0].size
    names = [f"value_{i}" if task == "regress" else i for i in range(count)]
    return Source(parts, task=task, names=("value",) if names == ["value_0"] else names)


def _keys(arrays: Mapping[str, Any], origin: Any) -> dict[str, tuple[str, str]]:
    """The names of each split's two arrays: `x_train` and `y_train`, or as MedMNIST has them."""
    found: dict[str, tuple[str, str]] = {}
    ours = [name[2:] for name in arrays if name.lower().startswith(("x_", "y_"))]
    theirs = [key for name in arrays if (key := name.removesuffix("_images")) != name and role(key)]
    for key in dict.fromkeys(ours or theirs):
        pair = (f"x_{key}", f"y_{key}") if ours else (f"{key}_images", f"{key}_labels")
        if (name := role(key)) is None:
            raise ValueError(f"x_{key} in {origin} names no split. Use x_train, x_val and x_test.")
        if found.setdefault(name, pair) != pair:
            raise ValueError(f"Both {found[name][0]} and {pair[0]} in {origin} name one split.")
    return found or {"train": ("x_train", "y_train")}


def from_arrays(
    arrays: Mapping[str, Any], origin: Any, reading: Reading, request: Request
) -> Source:
    """A source from any of the pairs `x_train` and `y_train`, `x_val`, `y_val`, and so on."""
    parts, others = {}, set(arrays)
    for name, (x, y) in _keys(arrays, origin).items():
        if x not in arrays or y not in arrays:
            raise ValueError(f"Expected {x} and {y} in {origin}, found {', '.join(arrays)}.")
        with _reading(f"{x} in {origin}"):
            if (stored := np.asarray(arrays[x])).ndim == 5:
                reading = dataclasses.replace(reading, axes="ZYX")
            reading = volumes.settled(reading, ())
            images = as_images(stored, reading)
            declared = reading.nodata == "nan" or not np.ma.is_masked(images)
            if not declared and not np.isfinite(np.ma.getdata(images)).all():
                raise ValueError(
                    "it includes NaN or infinity; if they mark missing values, pass --nodata=nan"
                )
        with _reading(f"{y} in {origin}"):
            labels = _as_labels(np.asarray(arrays[y]))
        if len(images) != len(labels):
            raise ValueError(
                f"{x} and {y} in {origin} have unequal lengths: {len(images)} and {len(labels)}."
            )
        parts[name], others = Part(images, labels), others - {x, y}
    notes = (f"Passed over the arrays {', '.join(sorted(others))}.",) if others else ()
    return dataclasses.replace(_with_targets(parts, origin, request), reading=reading, notes=notes)


def read_npz(path: Path, reading: Reading, request: Request) -> Source:
    """Reads an `.npz` as `from_arrays` does. Pickled objects are refused, never loaded."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        limits.check_archive(archive)
    with np.load(path, allow_pickle=False) as arrays:
        return from_arrays(arrays, path, reading, request)


def read_amat(path: Path) -> Source:
    """The original rotated MNIST, from its zip or a folder with its two `.amat` files."""
    with contextlib.ExitStack() as stack, _reading(path):
        files: list[Any] = list(path.glob("*.amat"))
        if path.is_file():
            archive = stack.enter_context(zipfile.ZipFile(path))
            limits.check_archive(archive)
            files = [zipfile.Path(archive, name) for name in archive.namelist()]
        arrays: dict[str, np.ndarray] = {}
        for key, ending in ("train", "train_valid.amat"), ("test", "test.amat"):
            matches = [f for f in files if f.name.endswith(ending) and not f.name.startswith(".")]
            if len(matches) != 1:
                raise ValueError(f"expected one file that ends in {ending}, found {len(matches)}")
            with matches[0].open() as text:
                rows = np.loadtxt(text, np.float32, ndmin=2)
            shapes.check(rows, (None, 785), f"rows of 784 pixels and a label in {matches[0].name}")
            arrays |= {f"x_{key}": rows[:, :-1].reshape(-1, 28, 28), f"y_{key}": rows[:, -1]}
    return dataclasses.replace(
        from_arrays(arrays, path, Reading(), Request("classify")), tail=1 / 6
    )


def read_sins(folder: Path) -> Source:
    """SINS-10, mapped from `X.bin` and `y.bin`. Eight of its ten folds train, and two test."""
    labels, stored = np.fromfile(folder / "y.bin", np.uint8), np.memmap(folder / "X.bin", mode="r")
    if len(stored) != len(labels) * 3 * 96 * 96:
        raise ValueError(
            f"Expected {len(labels)} images of 3x96x96 bytes in {folder / 'X.bin'}, "
            f"got {len(stored)} bytes."
        )
    images, cut = stored.reshape(-1, 3, 96, 96).transpose(0, 2, 3, 1), len(labels) * 8 // 10
    parts = {"train": Part(images[:cut], labels[:cut]), "test": Part(images[cut:], labels[cut:])}
    return Source(parts, tail=0.2)
