"""A folder for each class, alone or under a folder for each split."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gequiv_jax.data import formats, volumes
from gequiv_jax.data.dataset import Part, Source
from gequiv_jax.data.decoding import decode
from gequiv_jax.data.pairs import paired, read_pairs
from gequiv_jax.data.pixels import Reading
from gequiv_jax.data.splitting import role
from gequiv_jax.data.targets import Request

_CLUTTER = "__MACOSX", "@eaDir", "__pycache__", "Thumbs.db", "desktop.ini"
_AS_CLASSES = "If the top folders are the classes, pass --as_classes."


class Listing(NamedTuple):
    """The images below a folder, sorted, and the other files, which were passed over."""

    images: list[Path]
    others: list[Path]


def _visible(path: Path) -> bool:
    """Whether a file or folder can be part of the data. The pictures in a run folder are not."""
    hidden = path.name.startswith(".") or path.name in _CLUTTER
    return not hidden and not (
        path.is_dir() and (path / "config.json").exists() and (path / "checkpoints").exists()
    )


def _files(folder: Path, above: frozenset[Path], strict: bool) -> Iterator[Path]:
    """The files at any depth. Links are followed, but not back to a folder `above`."""
    above |= {folder.resolve()}
    for path in sorted(filter(_visible, folder.iterdir())):
        if path.is_dir():
            yield from () if path.resolve() in above else _files(path, above, strict)
        elif strict and not path.exists() and formats.suffix(path) in ("", *formats.SUFFIXES):
            raise FileNotFoundError(f"The link {path} leads to {os.readlink(path)}, which is gone.")
        else:
            yield path


def list_files(folder: Path, strict: bool = True) -> Listing:
    """Lists a folder at any depth. Of NIfTI files and pictures, the fewer are passed over.

    If `strict`, a dangling link that may have led to images is refused.
    """
    suffixes = {file: formats.suffix(file) for file in _files(folder, frozenset(), strict)}
    scans = sum(suffix in formats.NIFTI for suffix in suffixes.values())
    pictures = sum(suffix in formats.PICTURES for suffix in suffixes.values())
    taken = formats.TIFF + (formats.NIFTI if scans >= pictures else formats.PICTURES)
    images = [file for file, suffix in suffixes.items() if suffix in taken]
    return Listing(images, [file for file, suffix in suffixes.items() if suffix not in taken])


def _by_subfolder(folder: Path, files: Sequence[Path]) -> dict[Path, list[Path]]:
    """The files below each subfolder, with an empty list for one that has none."""
    found: dict[Path, list[Path]] = {
        path: []
        for path in sorted(filter(_visible, folder.iterdir()))
        if path.is_dir() and not folder.resolve().is_relative_to(path.resolve())
    }
    depth = len(folder.parts)
    for file in files:
        found.get(folder / file.parts[depth], []).append(file)
    return found


def _splits(folder: Path, files: Sequence[Path], as_classes: bool) -> dict[str, Path]:
    """The folder of each split, or none if the subfolders are the classes."""
    tops = _by_subfolder(folder, files)
    inside = {
        top: {p.name for p, f in _by_subfolder(top, below).items() if f}
        for top, below in tops.items()
    }
    used = [top for top, below in tops.items() if below or role(top.name)]
    splits = {name: top for top in used if (name := role(top.name))}
    # A "train" that holds images, beside "bus" and "car", is a class.
    if len(splits) == len(used) and (
        any(inside.values()) or ("train" in splits and not as_classes)
    ):
        return splits
    if as_classes or not used:
        return {}
    if any(inside[top] for top in splits.values()):
        odd = next(top for top in used if top not in splits.values())
        if role(odd.name):
            raise ValueError(f"Both {odd} and {splits[str(role(odd.name))]} name one split.")
        raise ValueError(
            f"{next(iter(splits.values()))} looks like a split, but {odd} is not named as one. "
            f"Name the splits train, val and test, and move other folders away. {_AS_CLASSES}"
        )
    shared = set.intersection(*(inside[top] for top in used))
    if len(shared) > 1 and not any(file.parent in tops for file in files):
        raise ValueError(
            f"{', '.join(top.name for top in used[:3])} in {folder} each hold the folders "
            f"{', '.join(sorted(shared)[:3])}, so either could be the classes. If the former are "
            f"splits, name them train, val and test. {_AS_CLASSES}"
        )
    return {}


def _part(folder: Path, files: Sequence[Path], reading: Reading, needs_all: bool) -> Part:
    """The images in a folder's class folders. Unless it `needs_all`, some may be empty."""
    found, labels = [], []
    for subfolder, images in _by_subfolder(folder, files).items():
        if needs_all and not images:
            raise ValueError(f"The class folder {subfolder} holds no images.")
        found += images
        labels += [unicodedata.normalize("NFC", subfolder.name)] * len(images)
    if not found:
        raise ValueError(
            f"Expected a subfolder of images for each class in {folder}, found none. If the "
            "labels are in a table, give that as the data set."
        )
    return Part(lambda row: decode(found[row], reading), np.array(labels), found)


def read_folder(folder: Path, reading: Reading, request: Request) -> Source:
    """Lists a folder's images, with their masks if they have any.

    Otherwise their class is the name of the top folder that holds them. For training, every class
    folder of that split must hold images.
    """
    (files, others), as_classes, training = list_files(folder), request.as_classes, request.training
    masks: list[Path] = []
    if not as_classes or request.task == "segment":
        pairing = paired(folder, files)
        has_masks = pairing.masks or pairing.strays or request.masks
        if request.task == "segment" or (has_masks and request.task is None):
            return read_pairs(folder, pairing, reading, request)
        files, masks = pairing.images, sorted(set(files) - set(pairing.images))
    request.refuse_for(folder, "folders of classes", ("classify",))
    reading = volumes.settled(reading, files)
    parts = {
        name: _part(
            top, [f for f in files if top in f.parents], reading, training and name == "train"
        )
        for name, top in (_splits(folder, files, as_classes) or {"train": folder}).items()
    }
    loose = sorted(set(files).difference(*(part.files or () for part in parts.values())))
    notes = [
        f"Passed over {len(paths):,} {kind}, such as {paths[0]}."
        for paths, kind in (
            (loose, "images in no class folder"),
            (masks, "masks"),
            (others, "files of other formats"),
        )
        if paths
    ]
    return Source(parts, reading=reading, notes=tuple(notes))
