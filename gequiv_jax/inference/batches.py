"""The one batched path through a model, for validation, evaluation and prediction alike."""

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

# On a CPU, a device takes batches of about this many pixels, as padding the last one costs time.
# But it takes at least 8 images of up to 512x512, as each batch transforms the kernels.
_CPU_PIXELS, _MOST_PIXELS, _LEAST_IMAGES = 2**16, 2**21, 8


def chunked(model: nn.Module) -> Callable[[Any, Array], Array]:
    """`model.apply` for inference, which on a CPU takes a large batch a few images at a time.

    The outputs are the same. The temporaries stay in cache, which makes small nets up to twice
    as fast under `jax.jit`.

    Args:
        model: Any Linen model that treats each image by itself.

    Returns:
        `apply(variables, images)`, for images `[N, H, W, C]`.

    >>> import jax, gequiv_jax as gx
    >>> apply = jax.jit(gx.inference.chunked(gx.models.create("gcnn")))
    """

    def apply(variables: Any, images: Array) -> Array:
        def whole(x: Array, **options: Any) -> Any:
            return model.apply(variables, x, **options)

        count = images.shape[0]
        known = isinstance(count, int) and images.ndim == 4 and backends.is_local(images)
        if not (known and count > 1 and backends.is_tuned()):
            return whole(images)
        maps = jax.eval_shape(lambda x: whole(x, capture_intermediates=True)[1], images[:1])
        weights = sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
        largest = max(leaf.size for leaf in jax.tree.leaves(maps))
        size = backends.chunk_size(count, largest, weights * getattr(model, "orientations", 1))
        return whole(images) if size == count else backends.in_chunks(whole, images, size)

    return apply


class Batcher:
    """Runs conformed images through a model on this host's devices, at the highest precision.

    Batches are padded to a power of two, so that few shapes are ever compiled. Given a `size`,
    they are all padded to that. A segmenter's images go through in tiles.
    """

    def __init__(self, model: nn.Module, preprocessing: Preprocessing, size: int = 0) -> None:
        apply, self.devices = chunked(model), jax.local_devices()

        def outputs(variables: Any, images: Array) -> Array:
            # An accelerator's default precision would cost the invariance three digits.
            with jax.default_matmul_precision("highest"):
                return apply(variables, preprocessing.normalize(images))

        self._mapped = jax.pmap(outputs, in_axes=(None, 0), devices=self.devices)
        pixels = math.prod(preprocessing.shape[:2])
        most = max(1, _MOST_PIXELS // pixels)
        if jax.default_backend() == "cpu":
            most = min(most, max(_LEAST_IMAGES, _CPU_PIXELS // pixels))
        self._window = preprocessing.window if preprocessing.fit == "tiles" else None
        size = len(self.devices) if self._window and jax.default_backend() == "cpu" else size
        self._fixed = -(-size // len(self.devices))
        self.size = len(self.devices) * (self._fixed or 2 ** int(math.log2(most)))

    def placed(self, variables: Any) -> Any:
        """The variables on every device, which saves a copy in each call."""
        everywhere = NamedSharding(Mesh(self.devices, "devices"), PartitionSpec())
        return jax.device_put(variables, everywhere)

    def __call__(self, variables: Any, images: np.ndarray) -> np.ndarray:
        """The outputs for conformed images `[N, H, W, C]`, in their order."""
        if self._window is None:
            return self.whole(variables, images)
        run, size = functools.partial(self.whole, variables), images.shape[1:3]
        reads = (lambda start, stop, x=x: x[start:stop] for x in images)
        strips = (tiles.blended(run, read, size, self._window(size)) for read in reads)
        return np.stack([np.concatenate(list(some)) for some in strips])

    def whole(self, variables: Any, images: np.ndarray) -> np.ndarray:
        """The same, with no image cut into tiles."""
        devices, images, found = len(self.devices), np.asarray(images), []
        needed = 2 ** ((len(images) - 1) // devices).bit_length()
        size = self._fixed or min(self.size // devices, needed)
        for start in range(0, len(images), devices * size):
            rows = start + np.arange(devices * size).reshape(devices, size)
            found.append(self._mapped(variables, images.take(rows, axis=0, mode="wrap")))
        outputs = np.concatenate(found)
        outputs = outputs.reshape(-1, *outputs.shape[2:])[: len(images)]
        if not np.isfinite(outputs).all():
            raise FloatingPointError(
                "The model's outputs are NaN or infinite. In training, try a lower learning_rate."
            )
        return outputs
