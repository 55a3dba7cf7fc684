"""TIFF stacks as volumes, with the voxel sizes that ImageJ and OME record."""

import io
import math
from pathlib import Path

import numpy as np
import tifffile

from gequiv_jax import shapes
from gequiv_jax.data import limits, pixels, tiff
from gequiv_jax.data.pixels import Reading
from gequiv_jax.data.voxels import Geometry, millimetres


def _order(axes: str, shape: tuple[int, ...]) -> list[int]:
    """Where the slices, the rows, the columns and then any axes of bands lie."""
    if axes == "QQYX" and shape[3] <= pixels.FEW_BANDS < shape[1]:  # an array with no description
        return [0, 1, 2, 3]
    bands = [i for i, letter in enumerate(axes) if letter in "CS"]
    space = [i for i in range(len(axes)) if i not in bands]
    if len(space) == 3 and axes[space[0]] in "Z" + tiff.UNLABELLED:
        return space + bands
    kind = "a flat image" if len(space) == 2 else "not one volume"
    raise ValueError(
        f"it is {kind}, with axes {axes} of {shapes.as_text(shape)}. Save it with the axes ZYX or "
        "ZCYX"
    )


def _spacing(file: tifffile.TiffFile) -> tuple[float, ...]:
    if file.is_ome:
        found = tifffile.xml2dict(file.ome_metadata or "")["OME"]["Image"]["Pixels"]
        keys = [f"PhysicalSize{axis}" for axis in "ZYX"]
        if all(key in found for key in keys):
            return tuple(found[k] * millimetres(found.get(f"{k}Unit", "um")) for k in keys)
    elif {"spacing", "unit"} & set(found := file.imagej_metadata or {}):
        across, down = file.pages.first.resolution
        sizes = abs(found.get("spacing", 1)), 1 / down, 1 / across
        return tuple(size * millimetres(found.get("unit", "")) for size in sizes)
    return ()


def geometry(path: Path) -> Geometry:
    """What the tags say."""
    with tifffile.TiffFile(path) as file:
        _, axes, shape = tiff.contents(file)
        return Geometry(tuple(shape[i] for i in _order(axes, shape)[:3]), _spacing(file))


def voxels(path: Path, reading: Reading) -> np.ndarray:
    """`[D, H, W, C]`, as they are stored."""
    with tifffile.TiffFile(path) as file:
        images, axes, shape = tiff.contents(file)
        order = _order(axes, shape)
        size = [shape[i] for i in order[:3]]
        limits.check_image(size, math.prod(shape) * images[0].dtype.itemsize)
        values = pixels.joined([series.asarray()[None] for series in images])
    return values.reshape(shape).transpose(order).reshape(*size, -1)


def as_file(values: np.ndarray, like: Path, palette: np.ndarray | None) -> bytes:
    """`[D, H, W]` as an ImageJ stack with the voxel size of another file."""
    buffer, metadata, resolution = io.BytesIO(), {"axes": "ZYX"}, None
    if microns := [1000 * size for size in geometry(like).spacing]:
        metadata |= {"spacing": microns[0], "unit": "um"}  # type: ignore[dict-item]
        resolution = 1 / microns[2], 1 / microns[1]
    stored = values if values.itemsize <= 2 else values.astype(np.float32)
    tifffile.imwrite(
        buffer,
        stored,
        imagej=True,
        compression="zlib",
        metadata=metadata,
        resolution=resolution,
        colormap=palette,
    )
    return buffer.getvalue()
