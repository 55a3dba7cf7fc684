"""What the values in masks mean: classes, or numbered objects."""

import dataclasses
import zlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from PIL import Image

from gequiv_jax.data.dataset import Part, Source
from gequiv_jax.data.decoding import decode
from gequiv_jax.data.pixels import Reading
from gequiv_jax.data.targets import MaskKind

# What a model says of each pixel, where the masks number objects.
OBJECT_CLASSES = "background", "edge", "middle"
MAX_CLASSES = 255


class Mask(NamedTuple):
    """Whole numbers `[H, W]`. They are colours as 0xRRGGBB if `coloured`, or index a `palette`."""

    values: np.ndarray
    coloured: bool = False
    palette: np.ndarray | None = None

    def colours(self) -> np.ndarray:
        if self.palette is not None:
            return self.palette[self.values]
        return self.values if self.coloured else self.values * 0x010101


def _packed(rgb: np.ndarray) -> np.ndarray:
    return rgb.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)


def as_mask(values: np.ndarray, what: Any, dims: int = 2) -> Mask:
    """An array `[H, W]` or `[H, W, C]` of whole numbers or of colours, or a volume of such."""
    values = np.ma.filled(values, 0).reshape(*values.shape[:dims], -1)
    if values.shape[-1] == 4 and values.dtype == np.uint8:
        values = values[..., :3] * (values[..., 3:] > 0)
    if (values == values[..., :1]).all():
        values = values[..., 0]
    elif values.shape[-1] == 3 and values.dtype == np.uint8:
        return Mask(_packed(values), True)
    if values.ndim != dims or (values != np.rint(values)).any() or values.min() < 0:
        raise ValueError(
            f"Expected one whole number of 0 or more, or one colour, for each pixel of {what}."
        )
    return Mask(values.astype(np.int64 if values.max() >= 2**31 else np.int32))


def read_mask(path: Path) -> Mask:
    """A mask as it is stored, with no palette applied, and turned as its image would be."""
    if path.suffix.lower() in (".jpg", ".jpeg", ".jfif"):
        raise ValueError(f"The mask {path} is a JPEG, which blurs its values. Save it as a PNG.")
    stored = decode(path, Reading(read_as="bands", nodata="none"), raw=True)
    if path.suffix.lower() in (".tif", ".tiff"):
        with tifffile.TiffFile(path) as file:
            page = file.series[0].keyframe
            if page.bitspersample == 32 and stored.max() >= 2**24:
                raise ValueError(f"The mask {path} has numbers past 16,777,216. Renumber them.")
        return as_mask(stored, path)
    with Image.open(path) as image:
        palette = image.getpalette() if image.mode in ("P", "PA") else None
    if palette is None:
        return as_mask(stored, path)
    colours = np.zeros(256, np.int32)
    colours[: len(palette) // 3] = _packed(np.reshape(palette, (-1, 3)))
    return Mask(stored[..., 0].astype(np.int32), palette=colours)


def numbered(values: np.ndarray) -> np.ndarray:
    """A mask's objects: its own numbers, or if it has just one foreground value, its pieces."""
    from skimage import measure

    foreground = values[values > 0]
    return measure.label(values > 0) if len(foreground) and not np.ptp(foreground) else values


class _Seen(NamedTuple):
    """One mask's values and their colours, how many pixels each has, and in how many pieces."""

    size: tuple[int, ...]
    values: np.ndarray
    colours: np.ndarray
    areas: np.ndarray
    pieces: np.ndarray
    needs_colours: bool
    checksum: int


def _look(mask: Mask) -> _Seen:
    from skimage import measure

    values, areas = np.unique(mask.values, return_counts=True)
    regions, count = measure.label(mask.values, background=-1, return_num=True)
    of_region = np.zeros(count + 1, mask.values.dtype)
    of_region[regions] = mask.values
    pieces = np.unique(of_region[1:], return_counts=True)[1]
    colours = mask._replace(values=values).colours()
    checksum = zlib.crc32(np.ascontiguousarray(mask.values).data)
    return _Seen(mask.values.shape, values, colours, areas, pieces, mask.coloured, checksum)


def _by_colour(seen: Sequence[_Seen]) -> bool:
    """Whether only colours say the same in every mask: an editor gives each its own palette."""
    pairs = {pair for s in seen for pair in zip(s.values.tolist(), s.colours.tolist(), strict=True)}
    return any(s.needs_colours for s in seen) or len(pairs) > len({value for value, _ in pairs})


def _kind(seen: Sequence[_Seen], values: Sequence[np.ndarray], origin: Any) -> MaskKind:
    """Objects are one piece each, and their number varies. Classes recur in every mask."""
    own = [v[v > 0] for v in values]
    pieces = np.concatenate([s.pieces[v > 0] for s, v in zip(seen, values, strict=True)])
    most, total = max(map(len, own)), len(np.unique(np.concatenate(own)))
    counted = all((np.sort(v) == np.arange(1, len(v) + 1)).all() for v in own)
    varied = len(set(map(len, own)) - {0}) >= 3
    if most <= 1 or (pieces == 1).mean() < 0.8:
        if total <= 64:
            return "classes"
    elif most > 12 or total > 4 * most or (counted and varied and most > 3):
        if np.median(np.concatenate([s.areas for s in seen])) > 2:  # or it is a picture
            return "objects"
    elif not (counted and (varied or most > 3)):
        return "classes"
    raise ValueError(
        f"The masks of {origin} have {total:,} values besides 0, up to {most:,} in one mask. Say "
        "what those are, with --masks=classes or --masks=objects. Smoothed masks are neither."
    )


def with_masks(
    parts: Mapping[str, Part],
    masks: Mapping[str, Callable[[int], Mask]],
    kind: MaskKind | None,
    origin: Any,
) -> Source:
    """A source for segmentation, after one look at every mask.

    Its masks have class numbers, or objects' numbers. Its labels are each mask's size,
    its number of objects, and their median area.
    """
    with ThreadPoolExecutor(4) as pool:
        looks = {
            name: list(pool.map(lambda i, n=name: _look(masks[n](i)), range(len(part.labels))))
            for name, part in parts.items()
        }
    seen = [one for some in looks.values() for one in some]
    by_colour = _by_colour(seen)
    values = [s.colours if by_colour else s.values for s in seen]
    kind = kind or _kind(seen, values, origin)
    known = np.unique(np.concatenate(values))
    # A set whose masks were saved in two ways marks its foreground by 1 in some and 255 in others.
    binary = known.tolist() == [0, 1, 255] and max(map(len, values)) == 2
    known = known[[0, 2]] if binary else known
    if kind == "classes" and len(known) > MAX_CLASSES:
        raise ValueError(f"Expected at most {MAX_CLASSES} classes in {origin}, got {len(known):,}.")

    def part(name: str) -> Part:
        def read(row: int) -> np.ndarray:
            mask = masks[name](row)
            found = mask.colours() if by_colour else mask.values
            if kind == "objects":
                found = numbered(found)
                return np.searchsorted(np.union1d(found, 0), found).astype(np.int32)
            return np.searchsorted(known, found).astype(np.uint8)

        sizes = [s.areas[(s.colours if by_colour else s.values) > 0] for s in looks[name]]
        labels = [
            (*s.size, len(areas), np.median(areas) if len(areas) else 0)
            for s, areas in zip(looks[name], sizes, strict=True)
        ]
        checksum = zlib.crc32(repr([s.checksum for s in looks[name]]).encode())
        return dataclasses.replace(
            parts[name], labels=np.array(labels, int), masks=read, checksum=checksum
        )

    names = [f"#{value:06x}" if by_colour else value for value in known.tolist()]
    classes = OBJECT_CLASSES if kind == "objects" else tuple(names)
    return Source({name: part(name) for name in parts}, task="segment", names=classes)
