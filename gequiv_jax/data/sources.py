"""What the value of `--dataset` means."""

import re
from pathlib import Path
from typing import Any

from gequiv_jax.data import arrays, digits
from gequiv_jax.data.assembly import assemble
from gequiv_jax.data.catalog import read_tfds
from gequiv_jax.data.dataset import Dataset, Source
from gequiv_jax.data.folders import read_folder

_REGENERATED = "rotated_mnist", "rotated_mnist_upright"
_TFDS_NAME = re.compile(r"[a-z][a-z0-9_]*(/[\w.-]+)?(:[\d.*]+)?")


def locate(dataset: str) -> str:
    """The same data set, with any path made absolute."""
    name, colon, origin = dataset.partition(":")
    if name in _REGENERATED:
        return name + colon + (origin and locate(origin))
    path = Path(dataset).expanduser()
    return str(path.resolve()) if path.exists() else dataset


def read(dataset: str, seed: int, data_dir: str | None) -> Source:
    """The parts of a data set, as its source gives them."""
    name, _, origin = dataset.partition(":")
    path = Path(dataset).expanduser()
    if not dataset:
        return digits.packaged_digits(seed)
    if name in _REGENERATED and not path.exists():
        return digits.rotated_mnist(
            read(origin or "mnist", seed, data_dir), seed, name != "rotated_mnist"
        )
    if path.is_dir():
        if (path / "X.bin").exists():
            return arrays.read_sins(path)
        return arrays.read_amat(path) if any(path.glob("*.amat")) else read_folder(path)
    if path.is_file():
        readers = {".npz": arrays.read_npz, ".zip": arrays.read_amat}
        if path.suffix.lower() == ".amat":
            return arrays.read_amat(path.parent)
        if path.suffix.lower() not in readers:
            raise ValueError(f"Expected a folder, an .npz or rotated MNIST's files, got {path}.")
        return readers[path.suffix.lower()](path)
    if not _TFDS_NAME.fullmatch(dataset) or path.suffix.lower() in (".npz", ".zip"):
        raise FileNotFoundError(f"The data set {dataset} does not exist.")
    return read_tfds(dataset, data_dir)


def load(
    dataset: str = "", *, seed: int = 0, data_dir: str | None = None, **options: Any
) -> Dataset:
    """Opens a folder, an `.npz`, a TFDS set by name, or by default the packaged digits.

    `seed` draws any missing split and the angles of rotated digits. `options` are
    `validation_fraction`, `train_size`, `image_size` and `memory_gb`, as the flags are.
    """
    return assemble(read(str(dataset), seed, data_dir), seed=seed, **options)
