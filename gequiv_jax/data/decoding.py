"""Image files to arrays, as a viewer shows them and at their full depth."""

import os
import warnings
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageOps

from gequiv_jax.data import limits

SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".tif",
    ".tiff",
    ".bmp",
    ".webp",
    ".gif",
    ".pgm",
    ".ppm",
}
_PNG_DEPTH_BYTE = 24


def _on_white(pixels: np.ndarray) -> np.ndarray:
    """Lays colour and a last, alpha, channel over a white page."""
    white = np.iinfo(pixels.dtype).max
    alpha = pixels[..., -1:] / np.float32(white)
    return np.rint(pixels[..., :-1] * alpha + white * (1 - alpha)).astype(pixels.dtype)


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Applies an EXIF or TIFF orientation tag."""
    if 5 <= orientation <= 8:
        pixels = pixels.swapaxes(0, 1)
    rows, columns = (
        -1 if orientation in (3, 4, 7, 8) else 1,
        -1 if orientation in (2, 3, 6, 7) else 1,
    )
    return pixels[::rows, ::columns]


def _read_picture(path: Path) -> np.ndarray:
    """What Pillow reads, and 16-bit PNG, whose colour it would cut to 8 bits."""
    with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
        limits.check_image(image.height, image.width)
        if image.format == "PNG" and (content := path.read_bytes())[_PNG_DEPTH_BYTE] == 16:
            pixels = np.atleast_3d(imagecodecs.png_decode(content))
            pixels = _upright(pixels, image.getexif().get(ExifTags.Base.Orientation, 1))
            return _on_white(pixels) if pixels.shape[2] in (2, 4) else pixels
        shown = ImageOps.exif_transpose(image)
        if shown.mode == "F" or shown.mode.startswith("I"):
            return np.atleast_3d(np.asarray(shown))
        mode = "L" if shown.mode in ("1", "L", "LA") else "RGB"
        if shown.has_transparency_data:
            return _on_white(np.asarray(shown.convert(mode + "A")))
        return np.atleast_3d(np.asarray(shown.convert(mode)))


def _read_tiff(path: Path) -> np.ndarray:
    """Measurements keep every band and bit. Ordinary 8-bit pictures go to Pillow."""
    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        page, axes = series.keyframe, series.axes
        limits.check_image(page.imagelength, page.imagewidth, series.nbytes)
        grey = page.photometric == tifffile.PHOTOMETRIC.MINISBLACK
        bands = any(kind == tifffile.EXTRASAMPLE.UNSPECIFIED for kind in page.extrasamples)
        if (
            page.bitspersample <= 8
            and axes in ("YX", "YXS")
            and not bands
            and not (grey and axes == "YX")
        ):
            return _read_picture(path)
        if len(axes) > 3 or set(axes) & set("ZT"):
            raise ValueError(f"it is a stack with axes {axes}; save one plane, with its channels")
        pixels = np.moveaxis(series.asarray(), (axes.index("Y"), axes.index("X")), (0, 1))
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
            pixels = (2**page.bitspersample - 1) - pixels
        if pixels.dtype == bool:
            pixels = pixels * np.uint8(255)
        return _upright(np.atleast_3d(pixels), page.tags.valueof("Orientation", 1))


def standard_type(pixels: np.ndarray) -> np.ndarray:
    """The same values as uint8, uint16 or float32. Refuses NaN and infinity."""
    if pixels.dtype.kind not in "biuf":
        raise ValueError(f"its pixels are {pixels.dtype}, not real numbers")
    if pixels.dtype.kind == "u" and pixels.itemsize <= 2:
        return pixels.astype(f"u{pixels.itemsize}", copy=False)
    pixels = pixels.astype(np.float32, copy=False)
    if not np.isfinite(pixels).all():
        raise ValueError("its pixels include NaN or infinity")
    return pixels


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """An image file as `[H, W, C]` of uint8, uint16 or float32.

    Orientation tags are applied, palettes and CMYK become RGB, and transparency shows white.
    """
    path = Path(path)
    try:
        tiff = path.suffix.lower() in (".tif", ".tiff")
        return standard_type(_read_tiff(path) if tiff else _read_picture(path))
    except Exception as error:  # decoders raise many types, and none names the file
        raise ValueError(f"Cannot read the image {path}: {error}") from error
