"""What stored values mean: which axis holds the bands, and which values are missing.

An image inside this package is `[H, W, C]` of uint8, uint16 or float32, and a volume is
`[D, H, W, C]`. If some of its values are missing it is a masked array, which keeps its type.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from gequiv_jax import shapes

Axes = Literal["YXC", "CYX", "ZYX"]
ReadAs = Literal["auto", "bands", "picture"]

# An axis of at most this length, with no label, is taken for bands.
FEW_BANDS = 4
# Signed and float data mark missing values with these by convention, often with no tag.
_SENTINELS, _HUGE = (-9999, -32768), 1e30
# The share of a volume's values, in percent, that do not pass its peak.
PEAK_PERCENTILE = 99


@dataclasses.dataclass(frozen=True)
class Reading:
    """Answers to what a file can leave open. They are the flags of the same names.

    Attributes:
        axes: Where the bands of a three-dimensional array lie, if its file does not say.
            "stored" takes a TIFF's pages, and an array's last axis. "ZYX" says that the data are
            volumes.
        read_as: "bands" takes a TIFF's samples as they are stored. "picture" shows any file as a
            viewer does, with its transparency and look-up table. "auto" tells by the file.
        nodata: The value that marks missing pixels, as text. "auto" stands for the file's own
            tag, NaN, -9999, -32768 and magnitudes past 1e30; "none" for NaN alone.
        relative: Whether each volume is divided by its own `peak`. None leaves it to the data.
        cubes: Whether voxels are made cubes, or only square in a slice. The group decides, or else
            the data.
        spacing: The voxel's sides in millimetres that volumes are resampled to. It is empty if the
            training files gave none, and None before those are seen.
    """

    axes: Axes | Literal["stored"] | None = None
    read_as: ReadAs = "auto"
    nodata: str = "auto"
    relative: bool | None = None
    cubes: bool | None = None
    spacing: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        try:
            float("nan" if self.nodata in ("auto", "none") else self.nodata)
        except ValueError:
            raise ValueError(
                f"Expected nodata to be auto, none or a number, got {self.nodata!r}."
            ) from None


@contextlib.contextmanager
def naming(file: object) -> Iterator[None]:
    """Decoders raise many types of error, and none names the file."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"Cannot read the image {file}: {error}.") from error


def peak(volume: np.ndarray) -> float:
    """The magnitude that few of the values pass, among those that are not zero or missing."""
    sizes = np.abs(np.ma.filled(volume, 0))
    return float(np.percentile(sizes[sizes > 0], PEAK_PERCENTILE)) if sizes.any() else 0.0


def relative(volume: np.ndarray) -> np.ndarray:
    """A volume over its own `peak`, in float32."""
    return (volume / (peak(volume) or 1)).astype(np.float32)


def bands_may_lead(shape: tuple[int, ...]) -> bool:
    """Whether three unlabelled axes could as well be `[C, H, W]`, or a volume, as `[H, W, C]`."""
    first, middle, last = shape
    return last > FEW_BANDS and (middle == last or 2 * first <= min(middle, last))


def ambiguous(shape: tuple[int, ...]) -> ValueError:
    """The refusal of three axes of which any could hold the bands."""
    return ValueError(
        f"its axes of {shapes.as_text(shape)} could be a volume, or have the channels first or "
        "last. If they are the bands of one image, say where with --axes=CYX or --axes=YXC. For a "
        "volume, pass --axes=ZYX"
    )


def _missing(values: np.ndarray, nodata: str, tagged: float | None) -> np.ndarray | bool:
    marker = tagged if nodata == "auto" else None if nodata == "none" else float(nodata)
    if values.dtype.kind in "bu":
        # A dark pixel can have a true zero in one band, so the marker must be in all.
        return marker is not None and (values == marker).all(-1, keepdims=True)
    found: np.ndarray | bool = marker is not None and values == marker
    if not _SENTINELS[0] < float(values.min()) <= float(values.max()) < _HUGE:
        found = found | ~np.isfinite(values)
        if nodata == "auto":
            found = found | np.isin(values, _SENTINELS) | (np.abs(values) > np.float64(_HUGE))
    return found


def standard(values: np.ndarray, nodata: str = "auto", tagged: float | None = None) -> np.ndarray:
    """The same values `[..., C]` as uint8, uint16 or float32, masked if any are missing.

    `tagged` is the value that their file declares missing.
    """
    if values.dtype.kind not in "biuf":
        raise ValueError(f"its pixels are {values.dtype}, not real numbers")
    data, small = np.ma.getdata(values), values.dtype.kind == "u" and values.itemsize <= 2
    with np.errstate(over="ignore"):
        missing = _missing(data, nodata, tagged) | np.ma.getmask(values)
        data = data.astype(f"u{values.itemsize}" if small else np.float32, copy=False)
    if not np.any(missing):
        return data
    return np.ma.masked_array(data, np.broadcast_to(missing, data.shape))


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Arrays joined along their first axis, and masked only if one of them is."""
    join: Any = np.ma.concatenate if any(map(np.ma.is_masked, parts)) else np.concatenate
    return join(parts) if len(parts) > 1 else parts[0]


def on_white(pixels: np.ndarray) -> np.ndarray:
    """Lays colour and a last, alpha, channel over a white page."""
    white = np.iinfo(pixels.dtype).max
    alpha = pixels[..., -1:] / np.float32(white)
    return np.rint(pixels[..., :-1] * alpha + white * (1 - alpha)).astype(pixels.dtype)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Applies an EXIF or TIFF orientation tag."""
    if 5 <= orientation <= 8:
        pixels = pixels.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::rows, ::columns]
