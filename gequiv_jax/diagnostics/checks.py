"""Transform-then-apply against apply-then-transform."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from gequiv_jax import groups
from gequiv_jax.groups import GroupLike

_ACTIONS: dict[str, Callable[[Array, int, GroupLike], Array]] = {
    "image": groups.act_on_image,
    "features": groups.act_on_features,
    "invariant": lambda x, element, group: x,
}


def relative_error(actual: ArrayLike, expected: ArrayLike) -> float:
    """The largest difference over the largest magnitude; infinite if shapes differ or on NaN."""
    a, b = np.asarray(actual), np.asarray(expected)
    if a.shape != b.shape:
        return np.inf
    a, b = (v.astype(np.complex128 if np.iscomplexobj(v) else np.float64) for v in (a, b))
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        return np.inf
    return float(np.abs(a - b).max() / max(np.abs(a).max(), np.abs(b).max(), 1e-300))


def _errors(
    function: Callable[[Array], Any], x: Array, group: GroupLike, inputs: str, outputs: str
) -> dict[int, float]:
    for kind in inputs, outputs:
        if kind not in _ACTIONS:
            raise ValueError(f"Expected a kind among {', '.join(_ACTIONS)}, got {kind!r}.")
    with jax.default_matmul_precision("highest"):
        y = function(x)
        return {
            g: relative_error(
                function(_ACTIONS[inputs](x, g, group)), _ACTIONS[outputs](y, g, group)
            )
            for g in groups.get(group).grid_elements[1:]
        }


def equivariance_error(
    function: Callable[[Array], Any],
    x: Array,
    group: GroupLike,
    *,
    inputs: str = "image",
    outputs: str = "features",
) -> float:
    """The worst `relative_error` over the grid symmetries of a group.

    `inputs` and `outputs` say how each side moves: as an "image" `[..., H, W, C]`, as
    "features" `[..., H, W, G, C]`, or not at all if "invariant".
    """
    return max(_errors(function, x, group, inputs, outputs).values(), default=0.0)


def _name(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    owner = getattr(function, "__self__", function)
    return getattr(owner, "name", None) or getattr(owner, "__name__", type(owner).__name__)


def assert_equivariant(
    function: Callable[[Array], Any],
    x: Array,
    group: GroupLike,
    *,
    inputs: str = "image",
    outputs: str = "features",
    tolerance: float = 1e-5,
) -> None:
    """Raises AssertionError, naming the function or module, past an `equivariance_error`."""
    for element, error in _errors(function, x, group, inputs, outputs).items():
        if error > tolerance:
            mirrored, degrees = groups.get(group).decompose(element)
            raise AssertionError(
                f"{_name(function)} is not {'in' if outputs == 'invariant' else 'equi'}variant "
                f"under {group}: {'a mirror and ' * mirrored}a turn by {degrees:g} degrees gives "
                f"a relative error of {error:.2g}, above {tolerance:g}."
            )
