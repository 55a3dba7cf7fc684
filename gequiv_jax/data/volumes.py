"""Volumes from files: brought to a set's one voxel size and scale, and masks brought back."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import numpy as np

from gequiv_jax import shapes
from gequiv_jax.data import formats, limits, nifti, pixels, resizing, stacks
from gequiv_jax.data.pixels import Reading, naming
from gequiv_jax.data.voxels import Geometry, voxel_text

# Voxels whose sides differ by up to this factor are made cubes, unless the group says otherwise.
NEARLY_CUBES = 1.5
# A voxel this many times the run's, or a fraction of it, has the wrong unit.
FAR_SPACING = 30
# If the peaks of so many of a set's NIfTI files differ by this factor, their values have no unit.
_SAMPLE, UNEVEN_PEAKS = 64, 4


def _format(path: Path) -> ModuleType:
    if formats.suffix(path) not in (*formats.NIFTI, *formats.TIFF):
        raise ValueError("it is a flat image, and not a NIfTI file or a TIFF stack")
    return nifti if formats.suffix(path) in formats.NIFTI else stacks


def geometry(path: Path) -> Geometry:
    """A file's size, voxel size and place."""
    with naming(path):
        found: Geometry = _format(path).geometry(path)
        if not all(0 < side < np.inf for side in found.spacing):
            raise ValueError(f"its voxels measure {shapes.as_text(found.spacing)}")
        return found


def _resampled_size(path: Path, own: Geometry, reading: Reading) -> tuple[int, ...]:
    """A file's size in the `reading`'s voxels. If either size is unknown, they count as equal."""
    size, spacing, _ = own
    if not (spacing and reading.spacing):
        return size
    factors = np.divide(spacing, reading.spacing)
    wanted = tuple(np.rint(size * factors).clip(min=1).astype(int).tolist())
    with naming(path):
        if np.abs(np.log(factors)).max() > np.log(FAR_SPACING):
            sides, usual = map(voxel_text, (spacing, reading.spacing))
            raise ValueError(f"its voxels measure {sides}, and the run's {usual}; check its unit")
        limits.check_image(wanted)
    return wanted


def read(path: Path, reading: Reading) -> np.ndarray:
    """`[D, H, W, C]` in the `reading`'s voxels, as `pixels.standard` gives it."""
    size = _resampled_size(path, geometry(path), reading)
    with naming(path):
        values = pixels.standard(_format(path).voxels(path, reading), reading.nodata)
    if values.shape[:-1] != size:
        values = resizing.stretched(values, size)
    return pixels.relative(values) if reading.relative else values


def read_mask(path: Path, image: Path, reading: Reading) -> np.ndarray:
    """A mask's stored values, in the voxels that its image is read in."""
    own, other = geometry(path), geometry(image)
    if own.size != other.size:
        sizes = map(shapes.as_text, (other.size, own.size))
        raise ValueError("{} is {}, and its mask {}.".format(image, *sizes))
    if (own.affine is None) != (other.affine is None):
        raise ValueError(f"Expected {path} in the format of {image}, to know how it lies.")
    if own.affine is not None and other.affine is not None:
        corners = np.c_[np.diag(own.size[::-1]), np.ones(3)].T
        apart = np.linalg.norm((own.affine - other.affine) @ corners, axis=0).max()
        if apart > np.linalg.norm(other.affine[:3, :3], axis=0).min() / 2:
            raise ValueError(f"By their headers, {path} does not lie on {image}.")
    with naming(path):
        values = _format(path).voxels(path, reading)
    return resizing.nearest(values, _resampled_size(image, other, reading))


def as_file(mask: np.ndarray, like: Path, palette: np.ndarray | None = None) -> bytes:
    """A mask of another file's size, in that file's format and with its geometry.

    A `palette`, `[3, 256]` in 16 bits, gives the colours of its values.
    """
    found: bytes = _format(like).as_file(mask, like, palette)
    return found


def settled(reading: Reading, files: Sequence[Path]) -> Reading:
    """The `reading` of a new run on these images, with what it leaves open of volumes decided."""
    scans = [file for file in files if formats.suffix(file) in formats.NIFTI]
    if not (scans or reading.axes == "ZYX") or reading.spacing is not None:
        return reading
    known = [sides for file in files if (sides := geometry(file).spacing)]
    spacing = np.median(known, 0) if known else np.ones(3)
    cubes = (
        np.ptp(np.log(spacing)) <= np.log(NEARLY_CUBES) if reading.cubes is None else reading.cubes
    )
    # The axes that a turn can swap get one size, which keeps the number of voxels.
    alike = spacing[0 if cubes else 1 :]
    alike[:] = alike.prod() ** (1 / len(alike))
    relative = reading.relative
    if relative is None:
        # A microscope's stacks do share a unit, and a dark one may be what is to be found.
        sample = scans[:: 1 + len(scans) // _SAMPLE]
        peaks = [peak for file in sample if (peak := pixels.peak(read(file, reading)))]
        relative = bool(peaks) and max(peaks) > UNEVEN_PEAKS * min(peaks)
    sides = tuple(spacing.tolist()) if known else ()
    return dataclasses.replace(
        reading, axes="ZYX", spacing=sides, cubes=bool(cubes), relative=relative
    )
