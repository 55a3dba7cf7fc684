"""Chooses a data set's preprocessing from the survey of its images."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from gequiv_jax import shapes
from gequiv_jax.data.brightness import Brightness, full_scale
from gequiv_jax.data.dataset import Source
from gequiv_jax.data.preprocessing import Preprocessing
from gequiv_jax.data.survey import Survey

DEFAULT_SIDE = 128
# A segmenter takes images whole if all have one size up to the first, and else tiles of the second.
WHOLE_SIDE, TILE_SIDE = 512, 256
# Volumes are shrunk to the voxels of this cube. Their tiles have one of these sides, if it fits.
VOLUME_SIDE, VOLUME_TILES = 64, (32, 64)
Surveys = Mapping[str, Survey]


def _channels(source: Source, surveys: Surveys) -> int:
    examples = {
        int(count): source.name(split, row)
        for split, found in surveys.items()
        for count, row in zip(*np.unique(found.shapes[:, -1], return_index=True), strict=True)
    }
    if len(examples) > 1 and set(examples) != {1, 3}:
        listed = ", ".join(f"{count} in {name}" for count, name in examples.items())
        alpha = " If a TIFF's last band is transparency, pass --read_as=picture; if it never is, "
        hint = f"{alpha}--read_as=bands." * (max(examples) in (2, 4))
        raise ValueError(
            f"Expected the same number of channels in every image, got {listed}.{hint}"
        )
    return max(examples)


def _size(surveys: Surveys, image_size: int | None, shrink: bool) -> tuple[int, int]:
    """The median training size; a square of the longer side unless all images lie one way."""
    sizes = surveys["train"].shapes[:, :2]
    ways = {way for s in surveys.values() for way in np.sign(s.shapes[:, 0] - s.shapes[:, 1])}
    size = np.median(sizes, 0) if len(ways) == 1 else np.full(2, np.median(sizes.max(1)))
    if image_size or (shrink and size.min() > DEFAULT_SIDE):
        size = size * (image_size or DEFAULT_SIDE) / size.min()
    height, width = map(round, size)
    return height, width


def _tile(sizes: np.ndarray) -> tuple[int, int]:
    """A segmenter's tile, for training images of these distinct sizes."""
    if len(sizes) == 1 and sizes.max() <= WHOLE_SIDE:
        return int(sizes[0, 0]), int(sizes[0, 1])
    side = int(min(TILE_SIDE, sizes.max()))
    return side, side


def _volume_size(
    surveys: Surveys, cubes: bool, image_size: int | None, dense: bool
) -> tuple[tuple[int, ...], float]:
    """A canvas that holds every volume, or a segmenter's tile; and how far volumes shrink."""
    sizes, turning = np.vstack([s.shapes[:, :-1] for s in surveys.values()]), slice(1 - cubes, 3)
    if dense:
        size = np.median(surveys["train"].shapes[:, :-1], 0)
        size[turning] = size[turning].min()
        small, large = VOLUME_TILES
        return tuple(int(min(n, large if n > 1.5 * large else small)) for n in size), 0
    size = surveys["train"].shapes[:, :-1].max(0)
    if np.ptp(sizes, axis=0).any():
        size[turning] = size[turning].max()
    step = size.min() / image_size if image_size else max(1, shapes.mean_side(size) / VOLUME_SIDE)
    return tuple(max(1, round(n / step)) for n in size), float(step)


def _with_gains(
    found: Preprocessing, source: Source, surveys: Surveys, scale: float | None
) -> Preprocessing:
    """Finds the factor for each other type, and refuses a split that is on another scale."""
    example = source.name("train", int(np.argmax(surveys["train"].dtypes == found.dtype)))
    for split, seen in surveys.items():
        for dtype in map(str, np.unique(seen.dtypes)):
            rows = np.flatnonzero(seen.dtypes == dtype)
            what = f"Unlike {example}, images such as {source.name(split, rows[0])}"
            gain = scale or found.gain(dtype, seen.levels[rows], what)
            if dtype != found.dtype and dtype not in dict(found.gains):
                found = dataclasses.replace(found, gains=(*found.gains, (dtype, gain)))
    return found


def fitted(
    source: Source, surveys: Surveys, rows: np.ndarray, image_size: int | None, scale: float | None
) -> Preprocessing:
    """The preprocessing of a source. Its mean and deviation come from these training `rows`."""
    train, channels = surveys["train"], _channels(source, surveys)
    dtype = np.result_type(*set(train.dtypes.tolist())).name
    brightness = Brightness.of(train.levels[train.dtypes == dtype])
    areas, reading = train.shapes[:, :-1].prod(1), source.reading
    sizes = np.unique(train.shapes[:, :-1], axis=0)
    sides = list(map(shapes.mean_side, sizes.tolist()))
    if channels in (2, 4):  # so that a last band that happens to look like a cut-out is kept
        reading = dataclasses.replace(reading, read_as="bands")
    dense, files = source.task == "segment", callable(source.parts["train"].images)
    if dense and image_size:
        raise ValueError("Masks are learnt at full resolution, so image_size does not apply.")
    if sizes.shape[1] == 3:
        size, step = _volume_size(surveys, bool(reading.cubes), image_size, dense)
    else:
        size, step = _tile(sizes) if dense else _size(surveys, image_size, files), 0
    found = Preprocessing(
        (*size, channels),
        dtype,
        full_scale(dtype, brightness),
        fit="tiles" if dense else "contain",
        reading=reading,
        brightness=brightness,
        native=tuple(sizes[0].tolist()) if len(sizes) == 1 and not dense else None,
        sides=(min(sides), max(sides)),
        least_step=step,
    )
    for split, seen in () if image_size else surveys.items():
        for row in np.unique(seen.shapes[:, :-1], axis=0, return_index=True)[1]:
            found.check_size(tuple(seen.shapes[row]), source.name(split, row), "--image_size")
    found = _with_gains(found, source, surveys, scale)

    by_type = {name: found.usual_gain(name) for name in set(train.dtypes.tolist())}
    gains, totals = np.array([by_type[name] for name in train.dtypes]), np.zeros((3, channels))
    for row in rows:
        # Every image weighs the same, whatever its size.
        totals += train.moments[row] * gains[row] ** np.arange(3)[:, None] / areas[row]
    if not totals[0].all():
        raise ValueError(f"Band {totals[0].argmin() + 1} is missing in every training image.")
    mean = totals[1] / totals[0]
    std = np.sqrt(np.maximum(totals[2] / totals[0] - mean**2, 0))
    std[std <= 1e-7 * np.abs(mean)] = 1
    scaled = train.levels * gains[:, None]
    return dataclasses.replace(
        found,
        mean=tuple(mean.tolist()),
        std=tuple(std.tolist()),
        brightness=Brightness.of(scaled),
        extremes=(float(scaled[:, 0].min()), float(scaled[:, 2].max())),
    )
