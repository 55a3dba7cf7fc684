"""What the machine offers, and where an array lies."""

import os

import jax
from jax import Array


def cores() -> int:
    """The number of cores that this process may use. It does not start JAX's runtime."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_local(array: Array) -> bool:
    """Whether an array's type carries no sharding, which a loop over its parts would not keep."""
    kind = jax.typeof(array)
    return not kind.manual_axis_type.varying and not any(kind.sharding.spec)
