"""`moments`: a table of the objects in label images. It needs no run."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gequiv_jax import orim
from gequiv_jax.data import masks, read_image
from gequiv_jax.data.pairs import paired
from gequiv_jax.data.pixels import Axes
from gequiv_jax.inference.inputs import image_files
from gequiv_jax.orim.families import FamilyName
from gequiv_jax.runs import writing
from gequiv_jax.runs.folder import check_output, write_output
from gequiv_jax.runs.writing import PathLike

_KIND = "table of moments"


def _label_images(name: PathLike) -> dict[Path, Path | None]:
    """Each mask, with its image if that lies beside it. With no such pairs, all files are masks."""
    path, files = Path(name).expanduser(), list(image_files(name, masks=True))
    pairs = paired(path, files).pairs() if path.is_dir() else {}
    others = (file for file in files if not file.stem.endswith("_overlay"))
    return {mask: image for image, mask in pairs.items()} or dict.fromkeys(others)


def measure_objects(
    inputs: Sequence[PathLike] | PathLike,
    output: PathLike,
    *,
    family: FamilyName = "zernike",
    order: int = 9,
    intensity: bool = False,
    image: PathLike | None = None,
    axes: Axes | None = None,
) -> int:
    """Writes `orim.object_invariants` of label images to a CSV, with a row for each object.

    Args:
        inputs: Label images, or folders of them. In a folder of images and their masks, the masks
            are taken. One with a single value besides 0 has its separate pieces for objects.
        output: The CSV: `file`, `object`, `area`, `row`, `column`, and each `FAMILY_P_Q`.
        family: As in `orim.moments`, and so is `order`.
        intensity: Takes the moments of each mask's image, band by band, and not of the shapes.
        image: The image for that, if there is one label image.
        axes: As in `read_image`.

    Returns:
        The number of objects.
    """
    from skimage import measure

    names = [inputs] if isinstance(inputs, str) or not isinstance(inputs, Sequence) else inputs
    files = {mask: own for name in names for mask, own in _label_images(name).items()}
    if image and len(files) > 1:
        raise ValueError("--image goes with one label image. For a folder, pass --intensity.")
    heads = [f"{family}_{p}_{q}" for p, q in orim.indices(family, order)]
    check_output(output, _KIND)
    rows, bands = [], set()
    for file, own in files.items():
        if intensity and not (image or own):
            raise ValueError(f"{file} has no image beside it. Name one with --image.")
        labels = masks.numbered(masks.read_mask(file).values)
        numbers, ranks = np.unique(np.r_[0, labels.ravel()], return_inverse=True)
        source = image or (own if intensity else None)
        pixels = read_image(source, axes=axes) if source else np.ones((*labels.shape, 1), "u1")
        bands.add(pixels.shape[2])
        if pixels.shape[:2] != labels.shape or len(bands) > 1:
            raise ValueError(
                f"{source} lacks the size of {file}, or the bands of the other images."
            )
        found = orim.object_invariants(labels, pixels, family, order)
        regions = measure.regionprops(ranks[1:].reshape(labels.shape))
        for number, region, values in zip(numbers[1:], regions, found, strict=True):
            middle = np.round(region.centroid, 3)
            rows.append((str(file), number, int(region.area), *middle, *values.ravel()))
    if (count := max(bands, default=1)) > 1:
        heads = [f"band{band}_{head}" for band in range(count) for head in heads]
    table = writing.as_csv(("file", "object", "area", "row", "column", *heads), rows)
    write_output(output, table, _KIND)
    return len(rows)
