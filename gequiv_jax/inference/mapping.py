"""Predictions that are maps: a segmenter's masks, and the tiles of a scene."""

import collections
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath

from gequiv_jax import tasks
from gequiv_jax.data import formats, resizing, scenes, volumes
from gequiv_jax.data.pixels import Reading
from gequiv_jax.data.tiff import GDAL_NODATA
from gequiv_jax.diagnostics import overlays
from gequiv_jax.inference import tiles
from gequiv_jax.inference.inputs import output_paths, scene_gains
from gequiv_jax.inference.predictor import Predictor
from gequiv_jax.runs import writing
from gequiv_jax.runs.folder import check_output, write_output
from gequiv_jax.runs.writing import PathLike

TABLE = "table of predictions"
# An overlay of a larger image takes a sparser grid of its pixels.
OVERLAY_SIDE = 2048
Gain = Callable[[np.ndarray], float]


def _segmented(
    predictor: Predictor, task: tasks.Segment, scene: scenes.Scene, gain: Gain
) -> tuple[np.ndarray, np.ndarray]:
    """A scene's mask, in which missing pixels are of the first class, and its overlay."""
    preprocessing = predictor.preprocessing

    def read(start: int, stop: int) -> np.ndarray:
        return preprocessing.conform(rows := scene.rows(start, stop), gain(rows))

    window, step = preprocessing.window(scene.size), math.ceil(max(scene.size) / OVERLAY_SIDE)
    strips = tiles.blended(predictor.run_whole, read, scene.size, window)
    mask, sample = task.mask(strips, scene.size), []
    for top, block in scene.blocks():
        if np.ma.is_masked(block):
            mask[top : top + len(block)][np.ma.getmaskarray(block).all(-1)] = 0
        sample.append(block[-top % step :: step, ::step].copy())
    return mask, overlays.outlined(np.ma.concatenate(sample), mask[::step, ::step])


def _values(classes: Any, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Class numbers as the training masks had them: their own values, or with their colours."""
    if not isinstance(classes[0], str):
        return np.array(classes, np.min_scalar_type(max(classes)))[mask], None
    palette = np.zeros((3, 256), np.uint16)
    palette[:, : len(classes)] = 257 * np.transpose([list(bytes.fromhex(c[1:])) for c in classes])
    return mask, palette


def write_masks(
    predictor: Predictor,
    task: tasks.Segment,
    files: dict[Path, Path],
    output: PathLike,
    reading: Reading,
    scale: float | None,
) -> int:
    """Writes each file's mask and overlay, and a table of counts, into a folder."""
    if epath.Path(output).suffix.lower() in (".csv", ".tif", ".tiff", ".png"):
        raise ValueError(f"Expected a folder for a segmentation run's masks, got {output}.")
    files = {
        f: below
        for f, below in files.items()
        if not formats.stem(f).endswith(("_masks", "_overlay"))
    }
    if not files:
        raise ValueError("Expected images, got only files that are named as masks or overlays.")
    masks, pictures = (output_paths(files, output, end) for end in ("_masks.tif", "_overlay.png"))
    masks |= {
        f: masks[f].with_suffix(".nii.gz") for f in files if formats.suffix(f) in formats.NIFTI
    }
    table = epath.Path(output).expanduser() / "counts.csv"
    rows: list[tuple[Any, ...]] = []
    for kind, paths in ("mask", masks.values()), ("overlay", pictures.values()), (TABLE, [table]):
        for path in paths:
            check_output(path, kind)
    gain = scene_gains(files, reading, predictor.preprocessing, scale)
    for file in files:
        with scenes.opened(file, reading) as scene:
            (mask, picture), palette = _segmented(predictor, task, scene, gain), None
        if mask.ndim == 3:
            mask = resizing.nearest(mask, volumes.geometry(file).size)
        most = int(mask.max()) + 1 if task.has_objects else len(task.classes)
        strips = np.array_split(mask, 1 + mask.size // 2**23)
        areas = np.sum([np.bincount(strip.ravel(), minlength=most) for strip in strips], 0)
        if task.has_objects:
            rows.append((str(file), np.count_nonzero(areas[1:]), areas[1:].sum()))
            small = most <= 2**16 and len(strips) == 1  # a scene is not copied
            mask = mask.astype(np.uint16) if small else mask.view(np.uint32)
        else:
            rows.append((str(file), *areas))
            mask, palette = _values(task.classes, mask)
        stored = (
            volumes.as_file(mask, file, palette)
            if mask.ndim == 3
            else writing.as_tiff(mask, scene.tags, palette)
        )
        write_output(masks[file], stored, "mask")
        write_output(pictures[file], writing.as_picture(picture), "overlay")
        del mask, strips, stored  # before the next scene's are made
    counted = ("objects", "pixels") if task.has_objects else [f"pixels_{c}" for c in task.classes]
    write_output(table, writing.as_csv(("file", *counted), rows), TABLE)
    return len(files)


def _class_map(
    logits: np.ndarray, present: np.ndarray, starts: list[list[int]], tile: tuple[int, ...]
) -> np.ndarray:
    """Each pixel's class by the mean logits of its tiles. The type's last value is for none."""
    covers, widths = [], []
    for first, side in zip(map(np.array, starts), tile, strict=True):
        cuts = np.union1d(first, first + side)
        covers.append((first <= cuts[:-1, None]) & (cuts[:-1, None] < first + side))
        widths.append(np.diff(cuts))
    sums = np.einsum("ai,ijk,bj->abk", covers[0], logits, covers[1], optimize=True)
    cells = sums.argmax(-1).astype(np.min_scalar_type(logits.shape[-1]))
    cells[~(covers[0] @ present @ covers[1].T)] = np.iinfo(cells.dtype).max
    return cells.repeat(widths[1], 1).repeat(widths[0], 0)


def _tile_outputs(
    predictor: Predictor, scene: scenes.Scene, starts: list[list[int]], tile: Any, gain: Gain
) -> tuple[np.ndarray, np.ndarray]:
    """Outputs `[down, across, K]`, and whether each tile has any pixel. Those without get zeros."""
    present = np.zeros((len(starts[0]), len(starts[1])), bool)
    outputs = np.zeros((*present.shape, len(predictor.classes)), np.float32)
    for i, top in enumerate(starts[0]):
        rows = scene.rows(top, top + tile[0])
        cut = [rows[:, left : left + tile[1]] for left in starts[1]]
        present[i] = [np.ma.count(x) > 0 for x in cut]
        batch = [predictor.preprocessing.conform(x, gain(x)) for x in cut if np.ma.count(x)]
        if batch:
            outputs[i, present[i]] = predictor.run(np.stack(batch))
    return outputs, present


def write_tiles(
    predictor: Predictor,
    task: tasks.Task,
    files: dict[Path, Path],
    output: PathLike,
    reading: Reading,
    scale: float | None,
    probabilities: bool,
) -> int:
    """Writes a table of the scenes' tiles, and for a classifier each scene's map beside it."""
    table, found = epath.Path(output).expanduser(), predictor.preprocessing
    table = table if table.suffix else table / "tiles.csv"
    classifies = isinstance(task, tasks.Classify)
    maps = output_paths(files, table.parent, "_classes.tif") if classifies else {}
    check_output(table, TABLE)
    for path in maps.values():
        check_output(path, "class map")
    tile = found.native or ((round(np.mean(found.sides)),) * 2 if found.sides else found.shape[:2])
    tile = found.shape[:2] if found.fit == "cover" else tile
    gain, results = scene_gains(files, reading, found, scale), []
    places: dict[str, list[Any]] = collections.defaultdict(list)
    for file in files:
        with scenes.opened(file, reading) as scene:
            if np.less(scene.size, tile).any():
                raise ValueError(f"{file} is smaller than a tile, of {tile[0]}x{tile[1]}.")
            starts = list(map(tiles.offsets, scene.size, tile, strict=True))
            outputs, present = _tile_outputs(predictor, scene, starts, tile, gain)
        top, left = (x[present] for x in np.meshgrid(*starts, indexing="ij"))
        located = scene.located(top + tile[0] / 2, left + tile[1] / 2)
        own = {"file": str(file), "row": top, "column": left, "height": tile[0], "width": tile[1]}
        for name, values in (own | {"x": "", "y": ""} | located).items():
            places[name] += np.broadcast_to(values, len(top)).tolist()
        results.append(outputs[present])
        if classifies:
            classes = _class_map(outputs, present, starts, tile)
            tags = [*scene.tags, (GDAL_NODATA, "s", 0, str(np.iinfo(classes.dtype).max), True)]
            write_output(maps[file], writing.as_tiff(classes, tags), "class map")
    every = np.concatenate(results)
    numbers = {"class_number": every.argmax(1).tolist()} if classifies else {}
    write_output(table, writing.as_table(places, task.table(every, probabilities), numbers), TABLE)
    return len(files)
