"""A trained model with its preprocessing, as loaded from a run folder."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from gequiv_jax import models
from gequiv_jax.data import Preprocessing
from gequiv_jax.data.arrays import as_images
from gequiv_jax.training.checkpoints import Checkpoints
from gequiv_jax.training.run_folder import PathLike, RunFolder

# On a CPU, a device takes batches of about this many pixels, as padding the last one costs time.
# But it takes at least 8 images of up to 512x512, as each batch transforms the kernels.
_CPU_PIXELS, _MOST_PIXELS, _LEAST_IMAGES = 2**16, 2**21, 8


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
    def _on_every_device(self) -> Callable[[np.ndarray], Array]:
        def apply(variables: dict[str, Any], images: Array) -> Any:
            return self.model.apply(variables, self.preprocessing.normalize(images))

        devices = jax.local_devices()
        everywhere = NamedSharding(Mesh(devices, "devices"), PartitionSpec())
        mapped = jax.pmap(apply, in_axes=(None, 0), devices=devices)
        return functools.partial(mapped, jax.device_put(self.variables, everywhere))

    @functools.cached_property
    def batch_size(self) -> int:
        """How many images go through the model at once."""
        pixels = math.prod(self.preprocessing.shape[:2])
        count = max(1, _MOST_PIXELS // pixels)
        if jax.default_backend() == "cpu":
            count = min(count, max(_LEAST_IMAGES, _CPU_PIXELS // pixels))
        return jax.local_device_count() * 2 ** int(math.log2(count))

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
        devices = jax.local_device_count()
        size = min(self.batch_size // devices, 2 ** ((len(x) - 1) // devices).bit_length())
        for start in range(0, len(x), devices * size):
            rows = start + np.arange(devices * size).reshape(devices, size)
            found.append(self._on_every_device(x.take(rows, axis=0, mode="wrap")))
        return np.concatenate(found).reshape(-1, len(self.classes))[: len(x)]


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
