"""Data sets stored as arrays: `.npz`, rotated MNIST's `.amat`, and SINS-10's binaries."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gequiv_jax import shapes
from gequiv_jax.data import limits
from gequiv_jax.data.dataset import Part, Source
from gequiv_jax.data.decoding import standard_type

_KEYS = {"train": "train", "val": "validation", "valid": "validation", "test": "test"}


@contextlib.contextmanager
def _reading(what: Any) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"Cannot use {what}: {error}") from error


def as_images(x: np.ndarray) -> np.ndarray:
    """`[N, H, W]` or `[N, H, W, C]` as the latter, in uint8, uint16 or float32."""
    if x.ndim not in (3, 4) or not x.size:
        raise ValueError(f"Expected images [N, H, W] or [N, H, W, C], got shape {x.shape}.")
    x = x.reshape(*x.shape[:3], -1)
    shapes.check_images(x)
    limits.check_image(*x.shape[1:3])
    return standard_type(x)


def _as_labels(y: np.ndarray) -> np.ndarray:
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    if y.ndim != 1:
        raise ValueError(f"expected one label for each image, got shape {y.shape}")
    if y.dtype.kind == "f":
        if not np.isfinite(y).all():
            raise ValueError("its labels include NaN or infinity")
        return y.astype(np.int64) if (y == np.rint(y)).all() else y
    return np.char.decode(y, "utf-8") if y.dtype.kind == "S" else y


def from_arrays(arrays: Mapping[str, Any], origin: Any = "the arrays") -> Source:
    """A source from `x_train` and `y_train`, and any of `x_val`, `y_val`, `x_test`, `y_test`."""
    parts = {}
    for key, name in _KEYS.items():
        x, y = f"x_{key}", f"y_{key}"
        if key != "train" and x not in arrays and y not in arrays:
            continue
        if x not in arrays or y not in arrays:
            raise ValueError(f"Expected {x} and {y} in {origin}, found {', '.join(arrays)}.")
        with _reading(f"{x} in {origin}"):
            images = as_images(np.asarray(arrays[x]))
        with _reading(f"{y} in {origin}"):
            labels = _as_labels(np.asarray(arrays[y]))
        if len(images) != len(labels):
            raise ValueError(
                f"{x} and {y} in {origin} have unequal lengths: {len(images)} and {len(labels)}."
            )
        parts[name] = Part(images, labels)
    return Source(parts)


def read_npz(path: Path) -> Source:
    """Reads an `.npz` as `from_arrays` does. Pickled objects are refused, never loaded."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        limits.check_archive(archive)
    with np.load(path, allow_pickle=False) as arrays:
        return from_arrays(arrays, path)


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
    return Source(from_arrays(arrays, path).parts, tail=1 / 6)


def read_sins(folder: Path) -> Source:
    """SINS-10, mapped from `X.bin` and `y.bin`. Eight of its ten folds train, and two test."""
    labels, pixels = np.fromfile(folder / "y.bin", np.uint8), np.memmap(folder / "X.bin", mode="r")
    if len(pixels) != len(labels) * 3 * 96 * 96:
        raise ValueError(
            f"Expected {len(labels)} images of 3x96x96 bytes in {folder / 'X.bin'}, "
            f"got {len(pixels)} bytes."
        )
    images, cut = pixels.reshape(-1, 3, 96, 96).transpose(0, 2, 3, 1), len(labels) * 8 // 10
    parts = {"train": Part(images[:cut], labels[:cut]), "test": Part(images[cut:], labels[cut:])}
    return Source(parts, tail=0.2)
