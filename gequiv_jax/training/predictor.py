"""A trained model with its preprocessing, as loaded from a run folder."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from gequiv_jax import models
from gequiv_jax.data import Preprocessing
from gequiv_jax.data.arrays import as_images
from gequiv_jax.training.checkpoints import Checkpoints
from gequiv_jax.training.run_folder import PathLike, RunFolder

# Pixels in a batch: few enough on a CPU for the feature maps to stay in cache.
_BATCH_PIXELS = {"cpu": 2**15}


@dataclasses.dataclass(frozen=True, eq=False)
class Predictor:
    """Call it on raw images for logits. `classes[i]` is the user's label for logit `i`."""

    model: models.Network
    variables: dict[str, Any]
    preprocessing: Preprocessing
    classes: Sequence[Any]

    @functools.cached_property
    def _apply(self) -> Callable[..., Array]:
        return jax.jit(self.model.apply)

    @functools.cached_property
    def batch_size(self) -> int:
        """How many images go through the model at once."""
        pixels = _BATCH_PIXELS.get(jax.default_backend(), 2**20)
        return 2 ** max(0, int(math.log2(pixels / math.prod(self.preprocessing.shape[:2]))))

    def logits(self, x: Array) -> Array:
        """The model alone, on normalised images. It can be traced and differentiated."""
        return self._apply(self.variables, x)

    def conform(self, images: ArrayLike) -> np.ndarray:
        """A batch in the size, channels and type of the training images."""
        x, wanted = as_images(np.asarray(images)), self.preprocessing
        if x.shape[1:3] != wanted.shape[:2] and np.shape(images) == wanted.shape:
            raise ValueError(
                f"Expected a batch [N, H, W, C], got one image of shape {wanted.shape}."
            )
        if (
            x.dtype.kind == "f"
            and wanted.dtype != "float32"
            and not 0 <= x.min() <= x.max() <= wanted.white
        ):  # type: ignore[operator]
            raise ValueError(
                f"Expected raw pixels from 0 to {wanted.white}, got {x.min():g} to {x.max():g}."
            )
        if x.dtype.kind == "f" and wanted.dtype != "float32" and 0 < x.max() <= 1:
            raise ValueError(
                f"Expected {wanted.dtype} images, as in training, got floats from 0 to 1."
            )
        if (x.shape[1:], x.dtype) == (wanted.shape, wanted.dtype):
            return x
        return np.stack([wanted.conform(image) for image in x])

    def __call__(self, images: ArrayLike) -> np.ndarray:
        """Logits `[N, classes]` for `[N, H, W, C]` or grey `[N, H, W]` images of any size."""
        x, found = self.conform(images), []
        # Batches are padded to a power of two, so that few shapes are ever compiled.
        size = min(self.batch_size, 2 ** math.ceil(math.log2(len(x))))
        for start in range(0, len(x), size):
            batch = x.take(range(start, start + size), axis=0, mode="wrap")
            found.append(self.logits(self.preprocessing.normalize(batch)))
        return np.concatenate(found)[: len(x)]


def load(workdir: PathLike) -> Predictor:
    """The model of a run folder's latest checkpoint, in float32. Nothing is unpickled."""
    folder = RunFolder(workdir)
    description = folder.description()
    if (found := Checkpoints(folder, read_only=True).read()) is None:
        raise FileNotFoundError(f"{folder.path} has no checkpoint yet.")
    variables = jax.device_put({name: found[0][name] for name in ("params", "batch_stats")})
    preprocessing = Preprocessing.from_json(description["preprocessing"])
    return Predictor(
        models.create(**description["model"]), variables, preprocessing, description["classes"]
    )
