"""TIFF files as measurements: every band, page and bit, or a refusal that says why not."""

import math
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from gequiv_jax import shapes
from gequiv_jax.data import limits, pixels
from gequiv_jax.data.pixels import Reading

GDAL_NODATA = 42113
# The pictures that slide scanners store beside the slide.
_SIDE_PICTURES = "Thumbnail", "Label", "Macro"
# The axis letters by which tifffile says that it does not know.
UNLABELLED = "QI"


def _images(file: tifffile.TiffFile) -> list[Any]:
    """The series that hold measurements. There are several if planes were appended one by one."""
    found = [
        series
        for series in file.series
        if series is file.series[0]
        or not (
            series.keyframe.is_reduced or series.keyframe.is_mask or series.name in _SIDE_PICTURES
        )
    ]
    if len({(s.shape, s.dtype) for s in found}) > 1 or (len(found) > 1 and file.is_ome):
        raise ValueError(f"it holds {len(found)} separate images; save each in a file of its own")
    # tifffile would fill what it cannot find with zeros.
    if file.is_ome and any(page is None for page in found[0].pages):
        raise ValueError("it is part of an OME set, and some of the set's planes are missing")
    return found


def _order(axes: str, shape: tuple[int, ...], said: str | None) -> list[int]:
    """Where the rows, the columns and then any axes of bands lie."""
    plane = [axes.index("Y"), axes.index("X")]
    others = [i for i in range(len(axes)) if i not in plane]
    if all(axes[i] in "CS" for i in others):
        return plane + others
    unlabelled = axes[others[0]] in UNLABELLED
    if len(axes) > 3 or not (said == "CYX" or unlabelled):
        remedy = ", or if they are its channels pass --axes=CYX" * (len(axes) == 3)
        raise ValueError(
            f"it is a stack with axes {axes} of {shapes.as_text(shape)}; save one plane{remedy}. "
            "To train on volumes, pass --axes=ZYX"
        )
    # An array [H, W, C] that was saved with no description became H pages of W x C.
    saved_whole = axes == "QYX" and shape[2] < min(shape[:2]) and not pixels.bands_may_lead(shape)
    if unlabelled and (said == "YXC" or (said is None and saved_whole)):
        return [0, 1, 2]
    if said is None and shape[others[0]] > pixels.FEW_BANDS:
        raise pixels.ambiguous(shape)
    return plane + others


def contents(file: tifffile.TiffFile) -> tuple[list[Any], str, tuple[int, ...]]:
    """The series of a file's image, and the axes and the shape that they have together."""
    images = _images(file)
    every_axis = zip("I" + images[0].axes, (len(images), *images[0].shape), strict=True)
    letters, shape = zip(*((a, n) for a, n in every_axis if n > 1 or a in "YX"), strict=True)
    return images, "".join(letters), shape


def layout(
    file: tifffile.TiffFile, said: str | None
) -> tuple[list[Any], tuple[int, ...], list[int]]:
    """The series of a flat image, their shape, and its `_order`."""
    images, axes, shape = contents(file)
    return images, shape, _order(axes, shape, said)


def arranged(values: np.ndarray, shape: Sequence[int], order: list[int]) -> np.ndarray:
    """Stored values of that `layout`, as `[H, W, C]`."""
    values = values.reshape(shape).transpose(order)
    return values.reshape(*values.shape[:2], -1)


def mask_pages(file: tifffile.TiffFile) -> list[Any]:
    """The page, if any, that says which pixels of the image are missing."""
    size = file.series[0].keyframe.shaped[2:4]
    return [s.keyframe for s in file.series[1:] if s.keyframe.is_mask and s.shape == size][:1]


def _without_alpha(
    values: np.ndarray, file: tifffile.TiffFile, picture: bool, part: bool
) -> np.ndarray:
    """Applies a last band that is transparency, and keeps one that is a measurement.

    Many writers tag any fourth band as alpha. So it counts as such only if it is a cut-out:
    wholly opaque or wholly clear in each pixel, and opaque somewhere, unless these are only a
    `part` of its rows.
    """
    alpha, opaque = values[..., -1:], np.iinfo(values.dtype).max
    if picture:
        return pixels.on_white(values)
    if (alpha.max() < opaque and not part) or ((alpha > 0) & (alpha < opaque)).any():
        return values
    if file.is_geotiff:
        colour = values[..., :-1]
        return np.ma.masked_array(colour, np.broadcast_to(alpha == 0, colour.shape))
    return pixels.on_white(values)


def _shown(values: np.ndarray, file: tifffile.TiffFile, picture: bool, part: bool) -> np.ndarray:
    """Turns an ordinary picture's way of storing colour into grey or RGB."""
    page = file.series[0].keyframe
    if values.dtype.kind != "u" or values.shape[2] != page.samplesperpixel:
        return values
    top, kind = np.iinfo(values.dtype).max, page.photometric
    # A microscope's look-up table only says how to display the measurements.
    displayed = picture or not (file.is_imagej or file.is_ome)
    if kind == PHOTOMETRIC.PALETTE and displayed and values.dtype == np.uint8:
        table = np.transpose(page.tags.valueof("ColorMap")).reshape(-1, 3)
        colours = table // (256 if table.max() > 255 else 1)
        values = np.dstack([colours.astype(np.uint8)[values[..., 0]], values[..., 1:]])
    elif kind == PHOTOMETRIC.MINISWHITE and displayed:
        values = (top if page.bitspersample == 1 else 2**page.bitspersample - 1) - values
    elif kind == PHOTOMETRIC.SEPARATED and values.shape[2] == 4:
        light = 1 - values / np.float32(top)
        values = np.rint(top * light[..., :3] * light[..., 3:]).astype(values.dtype)
    elif kind == PHOTOMETRIC.YCBCR and page.jpegtables is None and page.compression not in (6, 7):
        ycbcr = Image.frombytes("YCbCr", values.shape[1::-1], values.tobytes())
        values = np.asarray(ycbcr.convert("RGB"))
    alphas = (EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)
    return _without_alpha(values, file, picture, part) if page.extrasamples in alphas else values


def measured(
    values: np.ndarray,
    file: tifffile.TiffFile,
    reading: Reading,
    read_page: Callable[[Any], np.ndarray],
    part: bool = False,
) -> np.ndarray:
    """A file's `arranged` values, or a `part` of its rows, as `pixels.standard` gives them."""
    if values.dtype == bool:
        values = values * np.uint8(255)
    if reading.read_as != "bands":
        values = _shown(values, file, reading.read_as == "picture", part)
    for page in mask_pages(file) if reading.nodata != "none" else ():
        absent = np.broadcast_to(np.atleast_3d(read_page(page)) == 0, values.shape)
        values = np.ma.masked_array(values, absent)
    tagged = file.series[0].keyframe.tags.valueof(GDAL_NODATA)
    return pixels.standard(values, reading.nodata, float(tagged) if tagged else None)


def read_tiff(stream: BinaryIO, reading: Reading) -> np.ndarray:
    """The image of a TIFF file, as `pixels.standard` gives it."""
    with tifffile.TiffFile(stream) as file:
        images, shape, order = layout(file, reading.axes)
        size = math.prod(shape) * images[0].dtype.itemsize
        limits.check_image((shape[order[0]], shape[order[1]]), size)
        stored = [series.asarray() for series in images]
        values = arranged(stored[0] if len(stored) == 1 else np.stack(stored), shape, order)
        values = measured(values, file, reading, lambda page: page.asarray())
        return pixels.upright(values, images[0].keyframe.tags.valueof("Orientation", 1))
