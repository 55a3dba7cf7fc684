"""A folder for each class, alone or under `train`, `val` and `test`."""

import os
import unicodedata
from pathlib import Path

import numpy as np

from gequiv_jax.data.dataset import Part, Source
from gequiv_jax.data.decoding import SUFFIXES, read_image

_SPLITS = {
    "train": "train", "training": "train", "test": "test", "testing": "test",
    "val": "validation", "valid": "validation", "validation": "validation",
}  # fmt: skip


def _visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir", "__pycache__")


def _refuse(error: OSError) -> None:
    raise error


def image_files(folder: Path) -> list[Path]:
    """The images at any depth below a folder, sorted, without hidden files and folders."""
    found = []
    for parent, folders, files in os.walk(folder, onerror=_refuse, followlinks=True):
        folders[:] = filter(_visible, folders)
        found += [
            Path(parent, f) for f in files if _visible(f) and Path(f).suffix.lower() in SUFFIXES
        ]
    return sorted(found)


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and _visible(path.name))


def _part(folder: Path) -> Part:
    files, labels = [], []
    for subfolder in _subfolders(folder):
        if not (images := image_files(subfolder)):
            raise ValueError(f"The class folder {subfolder} holds no images.")
        files += images
        labels += [unicodedata.normalize("NFC", subfolder.name)] * len(images)
    if not files:
        raise ValueError(f"Expected a subfolder of images for each class in {folder}, found none.")
    return Part(lambda row: read_image(files[row]), np.array(labels), files)


def read_folder(folder: Path) -> Source:
    """Lists a folder's images. Their class is the name of the folder that holds them."""
    subfolders = _subfolders(folder)
    splits = {
        _SPLITS[path.name.lower()]: path for path in subfolders if path.name.lower() in _SPLITS
    }
    # A lone "train" of images, beside "bus" and "car", is a class.
    if "train" in splits and (len(splits) == len(subfolders) or _subfolders(splits["train"])):
        return Source({name: _part(path) for name, path in splits.items()})
    return Source({"train": _part(folder)})
