"""A trained model with its preprocessing, as loaded from a run folder."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal

import flax.linen as nn
import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from gequiv_jax import models, shapes, tasks
from gequiv_jax.data import Preprocessing
from gequiv_jax.data.arrays import as_images
from gequiv_jax.data.brightness import levels
from gequiv_jax.data.pixels import FEW_BANDS
from gequiv_jax.inference.batches import Batcher, Weights
from gequiv_jax.inference.preparing import chunked
from gequiv_jax.runs.checkpoints import Checkpoints
from gequiv_jax.runs.folder import RunFolder
from gequiv_jax.runs.writing import PathLike

Views = Literal["all", "canonical"]


@dataclasses.dataclass(frozen=True, eq=False)
class Predictor:
    """A trained model that takes raw images. Call it for logits.

    Attributes:
        model: The Linen model, which takes normalised images.
        variables: Its weights and statistics.
        preprocessing: What the run's images went through, and so what every image goes through.
        classes: `classes[i]` is the user's own label for logit `i`.
    """

    model: nn.Module
    variables: dict[str, Any]
    preprocessing: Preprocessing
    classes: Sequence[Any]

    @functools.cached_property
    def _apply(self) -> Callable[..., Array]:
        return jax.jit(chunked(self.model))

    @functools.cached_property
    def _batcher(self) -> Batcher:
        return Batcher(self.model, self.preprocessing)

    @functools.cached_property
    def _weights(self) -> Weights:
        return Weights(self.variables)

    @property
    def batch_size(self) -> int:
        """How many images go through the model at once."""
        return self._batcher.size

    def logits(self, x: Array) -> Array:
        """The model alone, on normalised images. It can be traced and differentiated."""
        with jax.default_matmul_precision("highest"):
            return self._apply(self.variables, x)

    def run(self, conformed: np.ndarray) -> np.ndarray:
        """Logits for images `[N, H, W, C]` that have been through `conform`."""
        return self._batcher(self._weights, conformed)

    def run_whole(self, conformed: np.ndarray) -> np.ndarray:
        """As `run`, but a segmenter does not cut the images into tiles."""
        return self._batcher.whole(self._weights, conformed)

    def masks(self, images: ArrayLike, *, scale: float | None = None) -> np.ndarray:
        """A segmenter's `[N, H, W]`: numbered objects, or for each pixel its place in `classes`."""
        if self.preprocessing.fit != "tiles":
            raise ValueError("Only a segmentation run gives masks.")
        task = tasks.Segment(self.classes)
        return np.stack(
            [task.mask([logits], logits.shape[:-1]) for logits in self(images, scale=scale)]
        )

    def conform(
        self, images: ArrayLike, *, scale: float | None = None, resize: bool = False
    ) -> np.ndarray:
        """A batch in the size, channels, type and scale of the training images."""
        x, wanted = np.asanyarray(images), self.preprocessing
        channels, space, dims = wanted.shape[-1], shapes.spatial(wanted.dims), wanted.dims
        one_image = x.ndim == dims + 1 and (x.shape[-1] <= FEW_BANDS or x.shape[-1] == channels)
        if (one_image and x.shape[1:] != wanted.shape[:-1]) or x.ndim == dims == 3:
            raise ValueError(
                f"Expected a batch [N, {space}, C] or [N, {space}], got shape {x.shape}, which "
                "looks like one image. Pass image[None]."
            )
        if x.ndim == dims + 2 and x.shape[-1] not in (1, 3, channels):
            raise ValueError(
                f"Expected channels last, [N, {space}, C={channels}], got shape {x.shape}."
            )
        x = as_images(x, dataclasses.replace(wanted.reading, axes="YXC" if dims == 2 else "ZYX"))
        if not resize:
            wanted.check_size(x.shape[1:], flag="resize=True")
        gain = checked_scale(scale) or wanted.gain(x.dtype.name, levels(x))
        return x if wanted.conforms(x, gain) else np.stack([wanted.conform(i, gain) for i in x])

    def __call__(
        self, images: ArrayLike, *, scale: float | None = None, resize: bool = False
    ) -> np.ndarray:
        """Applies the run's preprocessing, then the model.

        Args:
            images: Raw pixels `[N, H, W, C]`, or grey `[N, H, W]`. NaN marks missing values.
                Volumes have a depth axis too, and the voxel size of the run.
            scale: The factor that brings their values to the training images' scale. By default
                it follows from their type, and a batch that is far off is refused.
            resize: Accepts images three or more times larger or smaller than training's.

        Returns:
            Logits `[N, classes]`; a regression's numbers; or a segmenter's `[N, H, W, classes]`.
        """
        return self.run(self.conform(images, scale=scale, resize=resize))


def checked_scale(scale: float | None) -> float | None:
    """Refuses a factor that is not a positive number."""
    if scale is not None and not 0 < scale < np.inf:
        raise ValueError(f"Expected a positive scale, got {scale}.")
    return scale


def open_run(folder: RunFolder, unfinished: bool, views: Views = "all") -> Predictor:
    """The model of a finished run, or if `unfinished` of any run's latest checkpoint."""
    described = folder.description()
    if not (folder.finished or unfinished):
        raise ValueError(
            f"{folder.path} is an unfinished run. Train again to finish it, or use its latest "
            "checkpoint with --unfinished (in Python, unfinished=True)."
        )
    if (found := Checkpoints(folder, read_only=True).latest()) is None:
        raise FileNotFoundError(f"{folder.path} has no checkpoint yet.")
    model, variables = models.create(**described.model), jax.device_put(found.variables)
    if views != "all":
        if not (isinstance(model, models.Pretrained) and model.averages_views):
            raise ValueError("Only a pretrained run with the usual head can take one view.")
        spec: dict[str, Any] = described.model | {"views": views}
        model = models.create(**spec)
    return Predictor(model, variables, described.preprocessing, described.classes)


def load(workdir: PathLike, *, unfinished: bool = False, views: Views = "all") -> Predictor:
    """Opens a run folder, in float32. Nothing is unpickled, and nothing is downloaded.

    Args:
        workdir: The folder, of this or any earlier format.
        unfinished: Takes the latest checkpoint of a run that has not reached its end. Such a run
            of format 1 opens without it, with a warning.
        views: "canonical" runs a pretrained backbone on one view of each image, and not on all.
            That is as exactly invariant and several times as fast, with one view's accuracy.

    Raises:
        ValueError: If the run is unfinished, or its last checkpoint is missing or damaged.
    """
    folder = RunFolder(workdir)
    if not (unfinished or folder.finished) and folder.description().first_format == 1:
        warnings.warn(f"{folder.path} is an unfinished run.", stacklevel=2)
        unfinished = True
    return open_run(folder, unfinished, views)
