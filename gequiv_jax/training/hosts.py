"""How a global batch is shared among hosts and their devices."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from gequiv_jax.data import Split
from gequiv_jax.inference.batches import Batcher, Weights
from gequiv_jax.tasks import Task


@dataclasses.dataclass(frozen=True)
class Layout:
    """The devices that share batches of `batch_size`. None stands for all, on several hosts."""

    batch_size: int
    devices: Sequence[Any] | None

    @classmethod
    def for_batch(cls, batch_size: int) -> Layout:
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


def outputs_on_all_hosts(batcher: Batcher, variables: Any, split: Split, task: Task) -> np.ndarray:
    """Gives every host what the task keeps of each example's output. Each computes a share."""
    each = -(-len(split) // jax.process_count())
    share = split.subset((jax.process_index() * each + np.arange(each)) % len(split))
    weights = Weights(jax.device_get(variables))
    batches = enumerate(share.batches(1 if task.dense else 8 * batcher.size))
    found = np.concatenate(
        [task.kept(batcher(weights, x), map(share.mask, [i])) for i, (x, _) in batches]
    )
    if jax.process_count() > 1:
        found = multihost_utils.process_allgather(found, tiled=True)
    return found[: len(split)]
