"""What training says that it found in the data."""

from typing import TYPE_CHECKING

import numpy as np

from gequiv_jax import shapes
from gequiv_jax.data import pixels
from gequiv_jax.data.voxels import voxel_text

if TYPE_CHECKING:
    from gequiv_jax.data.dataset import Dataset

_MOST_LISTED = 100


def _listed(entries: list[str]) -> str:
    return ", ".join(entries[:_MOST_LISTED]) + ", ..." * (len(entries) > _MOST_LISTED)


def _targets(dataset: Dataset) -> str:
    names, labels = dataset.classes, [split.labels for split in dataset.splits.values()]
    if dataset.task == "regress":
        ranges = zip(names, labels[0].min(0), labels[0].max(0), strict=True)
        return "Numbers to predict: " + _listed([f"{n} ({a:.4g} to {b:.4g})" for n, a, b in ranges])
    if dataset.task == "segment":
        if names[0] == "background":
            counts = "/".join(str(some[:, -2].sum()) for some in labels)
            return f"Masks of numbered objects, by split: {counts}"
        return f"Masks of {len(names)} classes: {_listed(list(map(str, names)))}"
    single = dataset.task == "classify"
    totals = [np.bincount(y, minlength=len(names)) if single else y.sum(0, int) for y in labels]
    entries = zip(names, np.transpose(totals), strict=True)
    listed = _listed([f"{name} ({'/'.join(map(str, counts))})" for name, counts in entries])
    return f"{len(names)} {'classes' if single else 'labels'}, by split: {listed}"


def _images(dataset: Dataset) -> str:
    found = dataset.preprocessing
    text = shapes.as_text(found.shape[:-1])
    if found.sides and found.fit == "tiles":
        text = "{:.0f} to {:.0f} pixels a side, in tiles of ".format(*found.sides) + text
    elif found.sides and set(found.sides) != {shapes.mean_side(found.shape[:-1])}:
        text += " (scaled from {:.0f} to {:.0f} pixels a side)".format(*found.sides)
    bands, reading = found.shape[-1], found.reading
    if reading.spacing is not None:
        voxels = voxel_text(reading.spacing) if reading.spacing else "unknown size"
        text += f", voxels of {voxels}"
    text += f", {bands} band{'s' * (bands > 1)} of {found.dtype}"
    text += " (if those are slices, pass --axes=ZYX)" * (
        bands > pixels.FEW_BANDS and not reading.axes
    )
    text += ", each over its own peak" * bool(reading.relative)
    return text + (", range {:.4g} to {:.4g}".format(*found.extremes) if found.extremes else "")


def described(dataset: Dataset) -> str:
    """A line each for the splits, the targets and the images, and one for each note."""
    splits = (
        f"{len(split):,} {name}{' (drawn)' * (name not in dataset.given and len(split) > 0)}"
        for name, split in dataset.splits.items()
    )
    kind = "Images" if dataset.preprocessing.dims == 2 else "Volumes"
    lines = f"Splits: {', '.join(splits)}", _targets(dataset), f"{kind}: {_images(dataset)}"
    return "\n".join((*lines, *(f"Note: {note}" for note in dataset.notes)))
