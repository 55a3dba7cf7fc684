"""Image files to arrays: pictures as a viewer shows them, and measurements as they are."""

import io
import os
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import netpbmfile
import numpy as np
from PIL import ExifTags, Image, ImageOps

from gequiv_jax.data import formats, limits, pixels, volumes
from gequiv_jax.data.pixels import Axes, ReadAs, Reading, naming
from gequiv_jax.data.tiff import read_tiff

_PNG_DEPTH_BYTE = 24


def _read_picture(stream: BinaryIO, header: bytes, as_viewer: bool, raw: bool) -> np.ndarray:
    """What Pillow reads, and the 16-bit PNG and PPM files that it would cut to 8 bits."""
    with Image.open(stream) as image:
        limits.check_image((image.height, image.width))
        if getattr(image, "n_frames", 1) > 1 and image.format != "MPO" and not as_viewer:
            raise ValueError("it has several frames; save one, or pass --read_as=picture")
        if image.format == "PNG" and header[_PNG_DEPTH_BYTE] == 16:
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            stream.seek(0)
            deep = pixels.upright(np.atleast_3d(imagecodecs.png_decode(stream.read())), orientation)
            return pixels.on_white(deep) if deep.shape[2] in (2, 4) and not raw else deep
        if image.format == "PPM" and image.mode in ("I", "RGB") and not as_viewer:
            stream.seek(0)
            return np.atleast_3d(netpbmfile.imread(stream))
        shown = ImageOps.exif_transpose(image)
        if raw and shown.mode in ("P", "L", "RGB", "RGBA"):
            return np.atleast_3d(np.asarray(shown))
        if raw and shown.mode == "LA":
            return np.asarray(shown.convert("RGBA"))
        if shown.mode == "F" or shown.mode.startswith("I"):
            return np.atleast_3d(np.asarray(shown))
        mode = "L" if shown.mode in ("1", "L", "LA") else "RGB"
        if shown.has_transparency_data:
            return pixels.on_white(np.asarray(shown.convert(mode + "A")))
        return np.atleast_3d(np.asarray(shown.convert(mode)))


def decode(file: str | os.PathLike[str] | bytes, reading: Reading, raw: bool = False) -> np.ndarray:
    """The image at a path, or in a file's content, as `pixels.standard` gives it.

    If `raw`, a picture's palette and transparency are not applied.
    """
    if not isinstance(file, bytes) and reading.axes == "ZYX":
        return volumes.read(Path(file), reading)
    if not isinstance(file, bytes) and formats.suffix(Path(file)) in formats.NIFTI:
        raise ValueError(f"Expected a flat image, but {file} is a volume.")
    with (
        naming("in a record" if isinstance(file, bytes) else file),
        io.BytesIO(file) if isinstance(file, bytes) else open(file, "rb") as stream,
    ):
        header = stream.read(_PNG_DEPTH_BYTE + 1)
        stream.seek(0)
        if header[:2] in (b"II", b"MM"):
            return read_tiff(stream, reading)
        picture = _read_picture(stream, header, reading.read_as == "picture", raw)
        return pixels.standard(picture, reading.nodata)


def read_image(
    path: str | os.PathLike[str],
    *,
    axes: Axes | None = None,
    read_as: ReadAs = "auto",
    nodata: str | float = "auto",
) -> np.ndarray:
    """Reads an image file, with every band at its full depth.

    An ordinary picture looks as in a viewer: orientation tags apply, palettes and CMYK become
    RGB, and transparency shows white. A TIFF's bands and pages are measurements, and stay as they
    are stored.

    Args:
        path: A JPEG, PNG, TIFF, BMP, WebP, GIF, PGM or PPM file.
        axes: "CYX" or "YXC", for a TIFF whose third axis is not marked as its bands. "ZYX" reads
            a TIFF stack or a NIfTI file as a volume `[D, H, W, C]`, in its own voxels.
        read_as: "bands" or "picture", to overrule what a TIFF's content suggests.
        nodata: The value that marks missing pixels, "auto" for the usual ones, or "none".

    Returns:
        `[H, W, C]` of uint8, uint16 or float32. If values are missing, it is float32 with NaN.

    Raises:
        ValueError: If the file is damaged, too large, or could mean several things.
    """
    image = decode(path, Reading(axes, read_as, str(nodata)))
    return np.ma.filled(image.astype(np.float32), np.nan) if np.ma.is_masked(image) else image
