"""The one batched path through a model, for validation, evaluation and prediction alike."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gequiv_jax import backends
from gequiv_jax.data import Preprocessing
from gequiv_jax.inference import tiles
from gequiv_jax.inference.preparing import staged

# On a CPU, a device takes batches of about this many pixels, as padding the last one costs time.
# But it takes at least 8 images of up to 512x512, as each batch reads all the kernels.
_CPU_PIXELS, _MOST_PIXELS, _LEAST_IMAGES = 2**16, 2**21, 8


@dataclasses.dataclass
class Weights:
    """A model's variables, and what was prepared from them for the latest shape of batch."""

    variables: Any
    latest: tuple[Any, Any] = None, None


class Batcher:
    """Runs conformed images through a model on this host's devices, at the highest precision.

    Batches are padded to a power of two, so that few shapes are ever compiled. Given a `size`,
    they are all padded to that. A segmenter's images go through in tiles.
    """

    def __init__(self, model: nn.Module, preprocessing: Preprocessing, size: int = 0) -> None:
        self.devices, self._model, self._preprocessing = jax.local_devices(), model, preprocessing
        self._programs: dict[Any, tuple[Callable[..., Any], Callable[..., Any]]] = {}
        pixels = math.prod(preprocessing.shape[:-1])
        most = max(1, _MOST_PIXELS // pixels)
        if jax.default_backend() == "cpu":
            most = min(most, max(_LEAST_IMAGES, _CPU_PIXELS // pixels))
        self._window = preprocessing.window if preprocessing.fit == "tiles" else None
        size = len(self.devices) if self._window and jax.default_backend() == "cpu" else size
        self._fixed = -(-size // len(self.devices))
        self.size = len(self.devices) * (self._fixed or 2 ** int(math.log2(most)))

    def _everywhere(self, values: Any) -> Any:
        """On every device, which saves a copy in each call."""
        return jax.device_put(values, NamedSharding(Mesh(self.devices, "devices"), PartitionSpec()))

    def _run(self, weights: Weights, images: np.ndarray) -> Array:
        """The outputs for `[devices, n, H, W, C]`."""
        key, normalize = (images.shape[1:], backends.is_tuned()), self._preprocessing.normalize
        # An accelerator's default precision would cost the invariance three digits.
        with jax.default_matmul_precision("highest"):
            if key not in self._programs:
                like = jax.eval_shape(normalize, images[0])
                first, second = staged(self._model, weights.variables, like)
                mapped = jax.pmap(
                    lambda w, x: second(w, normalize(x)), in_axes=(None, 0), devices=self.devices
                )
                self._programs[key] = first, mapped
            (first, mapped), (made_for, prepared) = self._programs[key], weights.latest
            if made_for != key:
                prepared = self._everywhere(first(weights.variables))
                weights.latest = key, prepared
            return mapped(prepared, images)

    def __call__(self, weights: Weights, images: np.ndarray) -> np.ndarray:
        """The outputs for conformed images `[N, H, W, C]`, in their order."""
        if self._window is None:
            return self.whole(weights, images)
        run, size = functools.partial(self.whole, weights), images.shape[1:-1]
        reads = (lambda start, stop, x=x: x[start:stop] for x in images)
        strips = (tiles.blended(run, read, size, self._window(size)) for read in reads)
        return np.stack([np.concatenate(list(some)) for some in strips])

    def whole(self, weights: Weights, images: np.ndarray) -> np.ndarray:
        """The same, with no image cut into tiles."""
        devices, images, found = len(self.devices), np.asarray(images), []
        needed = 2 ** ((len(images) - 1) // devices).bit_length()
        size = self._fixed or min(self.size // devices, needed)
        for start in range(0, len(images), devices * size):
            rows = start + np.arange(devices * size).reshape(devices, size)
            found.append(self._run(weights, images.take(rows, axis=0, mode="wrap")))
        outputs = np.concatenate(found)
        outputs = outputs.reshape(-1, *outputs.shape[2:])[: len(images)]
        if not np.isfinite(outputs).all():
            raise FloatingPointError(
                "The model's outputs are NaN or infinite. In training, try a lower learning_rate."
            )
        return outputs
