"""How a global batch is shared among hosts and their devices."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from gequiv_jax.data import Split
from gequiv_jax.training.step import AXIS


@dataclasses.dataclass(frozen=True)
class Layout:
    """The devices that share batches of `batch_size`. None stands for all, on several hosts."""

    batch_size: int
    devices: Sequence[Any] | None

    @classmethod
    def for_batch(cls, batch_size: int) -> "Layout":
        """All devices; but of a single host's CPU devices, as many as divide the batch."""
        count = jax.device_count()
        if jax.process_count() == 1 and jax.default_backend() == "cpu":
            count = max(n for n in range(1, count + 1) if batch_size % n == 0)
        if batch_size % count:
            raise ValueError(
                f"Expected a batch_size divisible by the {count} devices, got {batch_size}."
            )
        return cls(batch_size, jax.devices()[:count] if jax.process_count() == 1 else None)

    @property
    def local_devices(self) -> int:
        return len(self.devices or jax.local_devices())

    @property
    def share(self) -> slice:
        """This host's part of a global batch."""
        size = self.batch_size // jax.process_count()
        return slice(jax.process_index() * size, (jax.process_index() + 1) * size)

    def shard(self, array: np.ndarray) -> np.ndarray:
        """This host's share, with a leading axis of its devices."""
        return array.reshape(self.local_devices, -1, *array.shape[1:])

    def inference(self, apply: Callable[[Any, Array], Any]) -> Callable[[Any, Split], np.ndarray]:
        """A function that gives every host `apply(variables, images)` for each example, once."""

        def gathered(variables: Any, images: Array) -> Array:
            return lax.all_gather(apply(variables, images), AXIS, tiled=True)

        mapped = jax.pmap(gathered, AXIS, in_axes=(None, 0), out_axes=None, devices=self.devices)

        def indices(step: int, count: int) -> np.ndarray:
            return (step * self.batch_size + np.arange(self.batch_size))[self.share] % count

        def run(variables: Any, split: Split) -> np.ndarray:
            batches = split.read(
                lambda step: indices(step, len(split)), range(-(-len(split) // self.batch_size))
            )
            outputs = [np.asarray(mapped(variables, self.shard(images))) for images, _ in batches]
            return np.concatenate(outputs)[: len(split)]

        return run
