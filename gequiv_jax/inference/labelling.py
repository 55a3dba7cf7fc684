"""Labels image files, into a CSV."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from gequiv_jax import tasks
from gequiv_jax.data.decoding import decode
from gequiv_jax.data.folders import list_files
from gequiv_jax.data.pixels import Axes
from gequiv_jax.inference.inputs import Inputs, in_order
from gequiv_jax.inference.predictor import Views, open_run
from gequiv_jax.runs import writing
from gequiv_jax.runs.folder import RunFolder
from gequiv_jax.runs.writing import PathLike

_KIND = "table of predictions"


def _files(inputs: Sequence[PathLike]) -> list[Path]:
    files = []
    for path in (Path(name).expanduser() for name in inputs):
        if not path.exists():
            raise FileNotFoundError(f"The input {path} does not exist.")
        if not (found := list_files(path).images if path.is_dir() else [path]):
            raise ValueError(f"The folder {path} holds no images.")
        files += found
    return files


def predict_files(
    workdir: PathLike,
    inputs: Sequence[PathLike] | PathLike,
    output: PathLike,
    *,
    scale: float | None = None,
    resize: bool = False,
    axes: Axes | None = None,
    unfinished: bool = False,
    views: Views = "all",
) -> int:
    """Writes a CSV with the label and its probability for each image.

    Args:
        workdir: The run folder.
        inputs: Image files, and folders whose images at any depth are taken.
        output: The CSV. It replaces our own earlier predictions if they are unchanged, and no
            other file.
        scale: As in calling a `Predictor`. So is `resize`.
        axes: As in `read_image`, if not as in training.
        unfinished: As in `load`. So is `views`.

    Returns:
        The number of images.
    """
    files = _files(
        inputs if isinstance(inputs, Sequence) and not isinstance(inputs, str) else [inputs]
    )
    folder = RunFolder(workdir)
    task = tasks.get(folder.description().config.task)
    folder.check_output(output, _KIND)
    predictor = open_run(folder, unfinished, views)
    reading = predictor.preprocessing.reading
    reading = dataclasses.replace(reading, axes=axes or reading.axes)
    images = Inputs(lambda row: decode(files[row], reading), files, scale, resize)
    batches = images.conformed(predictor.preprocessing, 8 * predictor.batch_size)
    outputs = in_order((rows, predictor.run(batch)) for rows, batch in batches)
    rows = (
        (str(f), *row) for f, row in zip(files, task.rows(outputs, predictor.classes), strict=True)
    )
    folder.write_output(output, writing.as_csv(("file", *task.columns), rows), _KIND)
    return len(files)
