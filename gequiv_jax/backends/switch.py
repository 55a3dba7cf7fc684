"""The choice between the tuned backend and the plain one."""

import os
from contextlib import AbstractContextManager
from typing import Literal, get_args

import jax

Backend = Literal["auto", "xla"]
VARIABLE = "GEQUIV_BACKEND"

_chosen = jax.make_user_context(None)


def _checked(name: str, source: str) -> str:
    if name not in get_args(Backend):
        raise ValueError(f"Expected {source} to be 'auto' or 'xla', got {name!r}.")
    return name


def backend(name: Backend) -> AbstractContextManager[None]:
    """A context that chooses how layers are computed. Results agree up to rounding.

    It holds for the current thread, and also for functions that are already jitted, which are
    traced again. Outside any such context the environment variable `GEQUIV_BACKEND` decides;
    set it before the first layer runs.

    Args:
        name: "auto", the default, uses tuned code where JAX's default device is a CPU, and
            elsewhere the group's Fourier transform for very wide 1x1 layers. "xla" uses only JAX's
            own operations, with no custom primitive, fence or loop, so that other tools can read
            the program.

    Example:
        >>> import jax, numpy as np, gequiv_jax as gx
        >>> x, kernel = np.ones((1, 8, 8, 2)), np.ones((3, 3, 2, 2))
        >>> with gx.backend("xla"):
        ...     "conv_general_dilated" in str(jax.make_jaxpr(gx.ops.conv)(x, kernel))
        True
    """
    return _chosen(_checked(name, "the backend"))


def is_auto() -> bool:
    """Whether the choice is "auto"."""
    return (_chosen.value or _checked(os.environ.get(VARIABLE) or "auto", VARIABLE)) == "auto"


def is_tuned() -> bool:
    """Whether the tuned backend is in use: the choice is "auto" and the default device a CPU."""
    return is_auto() and jax.default_backend() == "cpu"
