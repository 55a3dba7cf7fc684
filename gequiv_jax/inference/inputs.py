"""The images that a command is given: their files, their scale, and conformed batches."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from etils import epath

from gequiv_jax.data import Preprocessing, formats, scenes
from gequiv_jax.data.brightness import levels
from gequiv_jax.data.folders import list_files
from gequiv_jax.data.pairs import paired
from gequiv_jax.data.pixels import Reading
from gequiv_jax.inference.predictor import checked_scale
from gequiv_jax.runs.writing import PathLike

# The places of some images in their set, and those images, conformed.
Batch = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Images by number, and what a message calls each. `scale` and `resize` are the flags."""

    read: Callable[[int], np.ndarray]
    names: Sequence[object]
    scale: float | None = None
    resize: bool = False

    def conformed(self, preprocessing: Preprocessing, size: int) -> Iterator[Batch]:
        """Every image once, in batches of one shape and at most `size`, in no fixed order.

        The scale is judged on all images of a type together, so a refusal can come last. Images
        of the training type are read once; others wait for that judgement, and are read again.
        """
        scale = checked_scale(self.scale)
        found: dict[str, dict[int, np.ndarray]] = collections.defaultdict(dict)
        gains: dict[str, float] = {preprocessing.dtype: 1.0}

        def prepare(row: int) -> np.ndarray | None:
            image = self.read(row)
            if not self.resize:
                preprocessing.check_size(image.shape, str(self.names[row]))
            found[image.dtype.name][row] = levels(image[None])[0]
            gain = scale or gains.get(image.dtype.name)
            try:
                return None if gain is None else preprocessing.conform(image, gain)
            except ValueError as error:
                raise ValueError(f"{self.names[row]}: {error}") from None

        yield from _batches(prepare, range(len(self.names)), size)
        waiting = [] if scale else [row for t in found if t not in gains for row in found[t]]
        for dtype, seen in () if scale else found.items():
            what = f"Images such as {self.names[min(seen)]}"
            gains[dtype] = preprocessing.gain(dtype, np.array(list(seen.values())), what)
        yield from _batches(prepare, sorted(waiting), size)


def _batches(
    prepare: Callable[[int], np.ndarray | None], rows: Sequence[int], size: int
) -> Iterator[Batch]:
    pending: dict[tuple[int, ...], dict[int, np.ndarray]] = collections.defaultdict(dict)

    def emptied(shape: tuple[int, ...]) -> Batch:
        images = pending.pop(shape)
        return np.array(list(images)), np.stack(list(images.values()))

    with ThreadPoolExecutor(4) as pool:
        for start in range(0, len(rows), size):
            some = rows[start : start + size]
            for row, image in zip(some, pool.map(prepare, some), strict=True):
                if image is not None:
                    pending[image.shape][row] = image
                    if len(pending[image.shape]) == size:
                        yield emptied(image.shape)
    yield from map(emptied, list(pending))


def in_order(results: Iterable[Batch]) -> np.ndarray:
    """The results for such batches, in the order of their set."""
    rows, values = map(np.concatenate, zip(*results, strict=True))
    return values[np.argsort(rows)]


def image_files(inputs: Sequence[PathLike] | PathLike, masks: bool = False) -> dict[Path, Path]:
    """Files, and the images at any depth in folders, each with its path below what was named.

    A folder's masks are left out, unless `masks` is set.
    """
    found = {}
    several = isinstance(inputs, Sequence) and not isinstance(inputs, str)
    for path in (Path(name).expanduser() for name in (inputs if several else [inputs])):  # type: ignore[arg-type, union-attr]
        if not path.exists():
            raise FileNotFoundError(f"The input {path} does not exist.")
        if not path.is_dir():
            found[path] = Path(path.name)
            continue
        if not (files := list_files(path).images):
            raise ValueError(f"The folder {path} holds no images.")
        files = files if masks else paired(path, files).images
        found |= {file: file.relative_to(path) for file in files}
    return found


def output_paths(files: dict[Path, Path], folder: PathLike, ending: str) -> dict[Path, epath.Path]:
    """Where each of the `image_files` gets a file of its own. Refuses two that would share one."""
    owners: dict[str, Path] = {}
    found = {}
    for file, below in files.items():
        name = f"{below.parent / formats.stem(below)}{ending}"
        if owners.setdefault(name.casefold(), file) != file:
            other = owners[name.casefold()]
            raise ValueError(f"Both {other} and {file} would be written to {name}. Rename one.")
        found[file] = epath.Path(folder).expanduser() / name
    return found


def scene_gains(
    files: Iterable[Path], reading: Reading, preprocessing: Preprocessing, scale: float | None
) -> Callable[[np.ndarray], float]:
    """The factor for pixels of these files, which may be of any size. It reads them all."""
    if factor := checked_scale(scale):
        return lambda _: factor
    found: dict[str, tuple[Path, list[np.ndarray]]] = {}
    for file in files:
        with scenes.opened(file, reading) as scene:
            for _, block in scene.blocks():
                found.setdefault(block.dtype.name, (file, []))[1].append(levels(block[None])[0])
    gains = {
        dtype: preprocessing.gain(dtype, np.array(seen), f"Images such as {file}")
        for dtype, (file, seen) in found.items()
    }
    return lambda pixels: gains[pixels.dtype.name]
