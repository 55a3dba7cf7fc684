"""Images of any size, read some rows at a time, and where they lie on the map."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from gequiv_jax.data import formats, limits, tiff
from gequiv_jax.data.decoding import decode
from gequiv_jax.data.pixels import Reading, joined, naming

# A TIFF of more bytes than this is never held whole. Its blocks have at least so many rows.
WHOLE_BYTES, _BLOCK_ROWS = 2**26, 256
_SCALE, _TIEPOINT, _MATRIX = 33550, 33922, 34264
_GEO_TAGS = _SCALE, _TIEPOINT, _MATRIX, 34735, 34736, 34737
_PIXEL_IS_POINT = 2


def _page_rows(page: Any, rows: range) -> np.ndarray:
    """`[planes, rows, W, samples]` of a page, for rows that start with a strip or a tile."""
    key, handle = page.keyframe, page.parent.filehandle
    planes, _, height, width, samples = key.shaped
    found = np.full((planes, len(rows), width, samples), key.nodata, key.dtype)
    if key.is_final:  # stored plainly, in one piece
        for plane, values in enumerate(found):
            handle.seek(page.dataoffsets[0] + (plane * height + rows.start) * values[0].nbytes)
            stored = handle.read_array(page.parent.byteorder + key.dtype.char, values.size)
            values[:] = stored.reshape(values.shape)
        return found
    tall, wide = key.tilelength or key.rowsperstrip, key.tilewidth or width
    down, across = math.ceil(height / tall), math.ceil(width / wide)
    for plane, top, column in itertools.product(range(planes), rows[::tall], range(across)):
        index = (plane * down + top // tall) * across + column
        if page.databytecounts[index]:
            handle.seek(page.dataoffsets[index])
            data = handle.read(page.databytecounts[index])
            segment = key.decode(data, index, jpegtables=page.jpegtables)[0][0]
            target = found[plane, top - rows.start :][:tall, column * wide : (column + 1) * wide]
            target[:] = segment[: target.shape[0], : target.shape[1]]
    return found


class Scene:
    """An image file of any size. Open one with `opened`.

    Attributes:
        size: `(H, W)`. A volume has `(D, H, W)`, and its slices count as rows.
        tags: Its GeoTIFF tags, as `tifffile` writes them.
    """

    def __init__(
        self,
        size: tuple[int, ...],
        read: Callable[[range], np.ndarray],
        tall: int,
        file: tifffile.TiffFile | None = None,
    ) -> None:
        self.size, self._tall = size, tall
        self._block = functools.lru_cache(2)(lambda top: read(range(size[0])[top : top + tall]))
        tags = file.series[0].keyframe.tags.values() if file else ()
        self.tags = [(t.code, t.dtype, t.count, t.value, True) for t in tags if t.code in _GEO_TAGS]
        keys = (file and self.tags and file.geotiff_metadata) or {}
        self._corner = -0.5 * (keys.get("GTRasterTypeGeoKey") == _PIXEL_IS_POINT)

    def rows(self, start: int, stop: int) -> np.ndarray:
        """Those rows `[stop - start, W, C]`, as `pixels.standard` gives them."""
        tops = range(start - start % self._tall, stop, self._tall)
        return joined([self._block(top)[max(0, start - top) : stop - top] for top in tops])

    def blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        """All its rows, a block at a time, each with the number of its first."""
        return ((top, self._block(top)) for top in range(0, self.size[0], self._tall))

    def located(self, rows: np.ndarray, columns: np.ndarray) -> dict[str, np.ndarray]:
        """The map's "x" and "y" of points, counted from the image's corner. Empty with no map."""
        tags = {code: value for code, _, _, value, _ in self.tags}
        i, j = columns + self._corner, rows + self._corner
        if _MATRIX in tags:
            m = tags[_MATRIX]
            return {"x": m[0] * i + m[1] * j + m[3], "y": m[4] * i + m[5] * j + m[7]}
        if _SCALE in tags and _TIEPOINT in tags:
            (i0, j0, _, x, y, *_), (dx, dy, *_) = tags[_TIEPOINT], tags[_SCALE]
            return {"x": x + (i - i0) * dx, "y": y - (j - j0) * dy}
        return {}


def _in_blocks(file: tifffile.TiffFile, reading: Reading, path: Path) -> Scene:
    images, shape, order = tiff.layout(file, reading.axes)
    size, key = (shape[order[0]], shape[order[1]]), images[0].keyframe
    pages = [page for series in images for page in series.pages]
    rows_are_pages = size != (key.imagelength, key.imagewidth)
    stored = [p.keyframe for p in (key, *tiff.mask_pages(file)) if not p.keyframe.is_final]
    tall = math.lcm(*(p.tilelength or p.rowsperstrip for p in stored if not rows_are_pages))
    tall = min(size[0], tall * math.ceil(_BLOCK_ROWS / tall))
    limits.check_scene(*size, math.prod(shape) // size[0] * tall * key.dtype.itemsize)

    @naming(path)
    def read(rows: range) -> np.ndarray:
        if rows_are_pages:
            values = np.stack([pages[row].asarray() for row in rows])
        else:
            values = np.stack([_page_rows(page, rows) for page in pages])
        values = tiff.arranged(
            values, [-1 if i == order[0] else n for i, n in enumerate(shape)], order
        )
        return tiff.measured(values, file, reading, lambda page: _page_rows(page, rows)[0], True)

    return Scene(size, read, tall, file)


@contextlib.contextmanager
def opened(path: Path, reading: Reading) -> Iterator[Scene]:
    """The image at a path. It has the values that `decode` would give."""
    with contextlib.ExitStack() as stack:
        file = None
        if formats.suffix(path) in formats.TIFF and reading.axes != "ZYX":
            with contextlib.suppress(tifffile.TiffFileError):  # `decode` says what is wrong
                file = stack.enter_context(tifffile.TiffFile(path))
        if file and file.series and file.series[0].keyframe.tags.valueof("Orientation", 1) == 1:
            if sum(series.nbytes for series in file.series) > WHOLE_BYTES:
                with naming(path):
                    scene = _in_blocks(file, reading, path)
                yield scene
                return
        else:
            file = None
        image = decode(path, reading)
        yield Scene(image.shape[:-1], lambda _: image, len(image), file)
