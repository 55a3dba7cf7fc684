"""NIfTI files, turned so that depth runs upwards, rows to the front and columns to the right."""

import gzip
import math
from pathlib import Path
from typing import Any

import numpy as np

from gequiv_jax.data import limits, pixels
from gequiv_jax.data.pixels import Reading
from gequiv_jax.data.voxels import Geometry, millimetres


def _open(path: Path) -> tuple[Any, np.ndarray]:
    """The image, whose voxels are not read yet, and the way to its nearest upright orientation."""
    import nibabel

    image: Any = nibabel.load(path, mmap=False)
    if len(image.shape) < 3:
        raise ValueError("it is a flat image, and not a volume")
    limits.check_image(image.shape[:3], 4 * math.prod(image.shape))
    return image, nibabel.io_orientation(image.affine)


def geometry(path: Path) -> Geometry:
    """What the header says."""
    from nibabel import affines, orientations

    image, turn = _open(path)
    affine = image.affine @ orientations.inv_ornt_aff(turn, image.shape)
    size = np.array(image.shape[:3])[turn[:, 0].argsort()]
    spacing = affines.voxel_sizes(affine) * millimetres(image.header.get_xyzt_units()[0])
    return Geometry(tuple(size[::-1].tolist()), tuple(spacing[::-1].tolist()), affine)


def voxels(path: Path, reading: Reading) -> np.ndarray:
    """`[D, H, W, C]`, with the header's slope and intercept applied."""
    from nibabel import orientations

    image, turn = _open(path)
    if (bands := math.prod(image.shape[3:])) > pixels.FEW_BANDS and reading.read_as != "bands":
        raise ValueError(
            f"it holds {bands} volumes, as a time series would. If they are the bands of one, pass "
            "--read_as=bands"
        )
    values = np.asanyarray(image.dataobj).reshape(*image.shape[:3], bands)
    return orientations.apply_orientation(values, turn).transpose(2, 1, 0, 3)


def as_file(values: np.ndarray, like: Path, palette: np.ndarray | None) -> bytes:
    """`[D, H, W]` as a `.nii.gz` with the axes and the header of another file.

    The format has no palette, so colours become three bands.
    """
    from nibabel import orientations

    image, turn = _open(like)
    back = orientations.ornt_transform(orientations.axcodes2ornt("RAS"), turn)
    values = values.T if palette is None else (palette.T >> 8).astype(np.uint8)[values.T]
    found = type(image)(orientations.apply_orientation(values, back), image.affine, image.header)
    found.set_data_dtype(values.dtype)
    found.header.set_intent("label")
    found.header["cal_min"] = found.header["cal_max"] = 0
    return gzip.compress(found.to_bytes(), mtime=0)
