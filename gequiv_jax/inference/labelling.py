"""`predict`: from image files to tables, maps and masks."""

import dataclasses
from collections.abc import Sequence

from gequiv_jax import tasks
from gequiv_jax.data.decoding import decode
from gequiv_jax.data.pixels import Axes
from gequiv_jax.inference import heatmaps as heat
from gequiv_jax.inference import mapping
from gequiv_jax.inference.inputs import Inputs, image_files, in_order, output_paths
from gequiv_jax.inference.predictor import Views, open_run
from gequiv_jax.runs import writing
from gequiv_jax.runs.folder import RunFolder
from gequiv_jax.runs.writing import PathLike


def predict_files(
    workdir: PathLike,
    inputs: Sequence[PathLike] | PathLike,
    output: PathLike,
    *,
    tile: bool = False,
    probabilities: bool = False,
    heatmaps: PathLike | None = None,
    scale: float | None = None,
    resize: bool = False,
    axes: Axes | None = None,
    unfinished: bool = False,
    views: Views = "all",
) -> int:
    """Writes a run's predictions for image files.

    Every output replaces our own earlier one if that is unchanged, and no other file.

    Args:
        workdir: The run folder.
        inputs: Image files, and folders whose images at any depth are taken.
        output: A CSV with a row for each image. For a segmentation run it is a folder, which gets
            `NAME_masks.tif` and `NAME_overlay.png` for each image, and `counts.csv`.
        tile: Takes each file for a scene. The CSV has a row for each tile, and a classifier's map
            `NAME_classes.tif` goes beside it. A segmentation run always tiles.
        probabilities: Adds a column for each class.
        heatmaps: A folder for pictures `NAME_heatmap.png` of what each prediction rests on.
        scale: As in calling a `Predictor`. So is `resize`.
        axes: As in `read_image`, if not as in training.
        unfinished: As in `load`. So is `views`.

    Returns:
        The number of images.
    """
    named, folder = image_files(inputs, masks=True), RunFolder(workdir)
    task, predictor = folder.description().task(), open_run(folder, unfinished, views)
    reading = predictor.preprocessing.reading
    reading = dataclasses.replace(reading, axes=axes or reading.axes)
    if heatmaps and (tile or task.dense or views != "all"):
        raise ValueError("Heat maps are of whole images with all views, and not of tiles or masks.")
    if (heatmaps or (tile and not task.dense)) and predictor.preprocessing.dims == 3:
        raise ValueError("Heat maps and tables of tiles are for flat images, and not for volumes.")
    if isinstance(task, tasks.Segment):
        if probabilities:
            raise ValueError("A segmentation run writes masks. gx.load gives each pixel's logits.")
        return mapping.write_masks(predictor, task, image_files(inputs), output, reading, scale)
    if tile:
        return mapping.write_tiles(predictor, task, named, output, reading, scale, probabilities)
    files, pictures = list(named), output_paths(named, heatmaps, "_heatmap.png") if heatmaps else {}
    folder.check_output(output, mapping.TABLE)
    for path in pictures.values():
        folder.check_output(path, "heat map")
    images, found = Inputs(lambda row: decode(files[row], reading), files, scale, resize), []
    for rows, batch in images.conformed(predictor.preprocessing, 8 * predictor.batch_size):
        found.append((rows, predictor.run(batch)))
    columns = task.table(in_order(found), probabilities)
    table = writing.as_table({"file": list(map(str, files))}, columns)
    folder.write_output(output, table, mapping.TABLE)
    for rows, batch in images.conformed(predictor.preprocessing, 8) if pictures else ():
        for row, picture in zip(rows, heat.pictures(predictor, batch), strict=True):
            folder.write_output(pictures[files[row]], writing.as_picture(picture), "heat map")
    return len(files)
