"""Predictions for image files, as a CSV."""

import csv
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath
from scipy import special

from gequiv_jax.data import read_image
from gequiv_jax.data.folders import image_files
from gequiv_jax.training.predictor import load
from gequiv_jax.training.run_folder import PathLike, write_atomically

_HEADER = "file", "label", "probability"


def _as_text(value: Any) -> Any:
    """Keeps a spreadsheet from running a name as a formula."""
    risky = isinstance(value, str) and value.lstrip(" ").startswith(
        ("=", "+", "-", "@", "\t", "\r")
    )
    return f"'{value}" if risky else value


def _files(inputs: Sequence[PathLike]) -> list[Path]:
    files = []
    for path in (Path(name).expanduser() for name in inputs):
        if not path.exists():
            raise FileNotFoundError(f"The input {path} does not exist.")
        if not (found := image_files(path) if path.is_dir() else [path]):
            raise ValueError(f"The folder {path} holds no images.")
        files += found
    return files


def predict_files(workdir: PathLike, inputs: Sequence[PathLike], output: PathLike) -> int:
    """Writes the label and its probability for each image file, or each image below a folder.

    Returns the number of images. It replaces earlier predictions, and no other kind of file.
    """
    files, target = _files(inputs), epath.Path(output).expanduser()
    if target.exists() and not ",".join(_HEADER).encode().startswith(target.read_bytes()[:22]):
        raise ValueError(f"{target} exists and does not hold predictions. Choose another output.")
    predictor, text = load(workdir), io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_HEADER)

    def read(path: Path) -> np.ndarray:
        image = read_image(path)
        try:
            return predictor.conform(image[None])[0]
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    block = 8 * predictor.batch_size
    with ThreadPoolExecutor(4) as pool:
        for start in range(0, len(files), block):
            paths = files[start : start + block]
            probabilities = special.softmax(
                predictor(np.stack(list(pool.map(read, paths)))), axis=1
            )
            for path, row in zip(paths, probabilities, strict=True):
                label = predictor.classes[row.argmax()]
                writer.writerow([_as_text(str(path)), _as_text(label), f"{row.max():.6f}"])
    target.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(target, text.getvalue().encode(errors="surrogateescape"))
    return len(files)
