"""Images and their masks, as files side by side or in two folders."""

import collections
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gequiv_jax.data import formats, masks, volumes
from gequiv_jax.data.dataset import SPLITS, Part, Source
from gequiv_jax.data.decoding import decode
from gequiv_jax.data.pixels import Reading
from gequiv_jax.data.splitting import role
from gequiv_jax.data.targets import Request

_MASK_FOLDER = re.compile(
    r"(.*[_ -])?(masks?|labels?|annotations?|gt|ground_?truths?)(?:Tr)?", re.I
)
_IMAGE_FOLDER = re.compile(r"(.*[_ -])?(images?|imgs?)(?:Tr)?", re.I)
_MASK_SUFFIX = re.compile(r"[_-](cp_masks|masks?|labels?|seg|gt)$", re.I)
_IMAGE_SUFFIX = re.compile(r"[_-](images?|img)$", re.I)


@dataclasses.dataclass(frozen=True)
class Pairing:
    """The files of a folder: images, the masks of those that have any, and masks of no image."""

    images: list[Path]
    masks: dict[Path, list[Path]]
    strays: list[Path]

    def pairs(self) -> dict[Path, Path]:
        """Each image's one mask. Refuses a mask that has no image, and an image that has two."""
        if self.strays:
            raise ValueError(f"{self.strays[0]} looks like a mask, but no image has its name.")
        owners: dict[Path, Path] = {}
        for image, found in self.masks.items():
            if len(found) > 1:
                raise ValueError(f"Both {found[0]} and {found[1]} are masks of {image}. Keep one.")
            if owners.setdefault(found[0], image) != image:
                raise ValueError(f"{found[0]} could be the mask of {owners[found[0]]} or {image}.")
        return {image: self.masks[image][0] for image in self.images if image in self.masks}


def paired(folder: Path, files: Sequence[Path]) -> Pairing:
    """Matches `NAME_masks` to `NAME`, and a file below `masks` to its like below `images`."""
    below = {file: file.relative_to(folder).parts[:-1] for file in files}
    kinds = collections.defaultdict(set)
    for parts in set(below.values()):
        for depth, name in enumerate(parts):
            for pattern in _IMAGE_FOLDER, _MASK_FOLDER:
                if found := pattern.fullmatch(name):
                    kinds[(*parts[:depth], (found[1] or "").lower())].add(pattern)

    def place(file: Path) -> tuple[tuple[str, ...], bool]:
        """What an image and its mask have in common, and whether this is the mask."""
        parts, is_mask = list(below[file]), bool(_MASK_SUFFIX.search(formats.stem(file)))
        for depth, name in enumerate(below[file]):
            found = _MASK_FOLDER.fullmatch(name) or _IMAGE_FOLDER.fullmatch(name)
            prefix = (found[1] or "").lower() if found else ""
            if found and len(kinds[(*below[file][:depth], prefix)]) == 2:
                parts[depth], is_mask = f"{prefix}/", found.re is _MASK_FOLDER
        stem = _MASK_SUFFIX.sub("", formats.stem(file)) if is_mask else formats.stem(file)
        return (*parts, _IMAGE_SUFFIX.sub("", stem).casefold()), is_mask

    places, by_key = {file: place(file) for file in files}, collections.defaultdict(list)
    for file, (key, is_mask) in places.items():
        if is_mask:
            by_key[key].append(file)
    keys = {file: key for file, (key, is_mask) in places.items() if not is_mask}
    matched = {file: by_key[key] for file, key in keys.items() if key in by_key}
    strays = sorted(file for key in set(by_key) - set(keys.values()) for file in by_key[key])
    in_folders = any("/" in part for file in strays for part in places[file][0])
    if not (matched or in_folders):  # names such as "with_mask" are then no masks
        return Pairing(list(files), {}, [])
    return Pairing(list(keys), matched, strays)


def _splits(folder: Path, images: Sequence[Path]) -> dict[Path, str]:
    """Each image's split, by the first of its folders that names one."""
    found = {
        image: next(filter(None, map(role, image.relative_to(folder).parts[:-1])), None)
        for image in images
    }
    if None in found.values() and any(found.values()):
        odd = next(image for image, name in found.items() if name is None)
        raise ValueError(
            f"{folder} has folders for splits, but {odd} is in none. Name the splits train, val "
            "and test, and move other images away."
        )
    return {image: name or "train" for image, name in found.items()}


def read_pairs(folder: Path, pairing: Pairing, reading: Reading, request: Request) -> Source:
    """The images of a folder that have masks."""
    request.refuse_for(folder, "masks", ("segment",), "masks")
    if not (pairs := pairing.pairs()):
        raise ValueError(
            f"Expected NAME_masks files beside the images in {folder}, or folders named images "
            "and masks, found neither."
        )
    bare = [image for image in pairing.images if image not in pairs]
    if len(bare) >= len(pairs) and request.task is None:
        raise ValueError(
            f"{min(pairs.values())} looks like a mask, but only {len(pairs):,} of the "
            f"{len(pairing.images):,} images have one. To learn those masks pass --task=segment, "
            "or to learn the folders' names, --task=classify."
        )
    splits, reading = _splits(folder, list(pairs)), volumes.settled(reading, list(pairs))
    files = {name: [f for f in pairs if splits[f] == name] for name in SPLITS}
    parts = {
        name: Part(lambda row, s=some: decode(s[row], reading), np.zeros(len(some)), some)  # type: ignore[misc]
        for name, some in files.items()
        if some
    }

    def mask_of(image: Path) -> masks.Mask:
        if reading.axes != "ZYX":
            return masks.read_mask(pairs[image])
        return masks.as_mask(volumes.read_mask(pairs[image], image, reading), pairs[image], 3)

    readers = {n: lambda row, n=n: mask_of(files[n][row]) for n in parts}
    source = masks.with_masks(parts, readers, request.masks, folder)
    notes = (f"Passed over {len(bare):,} images with no mask, such as {bare[0]}.",) if bare else ()
    return dataclasses.replace(source, reading=reading, notes=notes)
