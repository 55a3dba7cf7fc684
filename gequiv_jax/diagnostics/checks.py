"""Transform-then-apply against apply-then-transform."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from gequiv_jax import groups
from gequiv_jax.diagnostics import disks, moves
from gequiv_jax.diagnostics.moves import Kind, Layout
from gequiv_jax.groups import Group, GroupLike


@dataclasses.dataclass(frozen=True)
class Report:
    """What `assert_equivariant` tried, and the worst errors that it found. It can be printed.

    Attributes:
        group: The group of the check.
        tried: The moves that were tried, as a phrase.
        angles: The angles of those turns, in degrees.
        error: The worst `relative_error` under the grid symmetries.
        off_grid_error: The worst error on smooth disks, or None if the group stays on the grid.
    """

    group: Group
    tried: str
    angles: list[float]
    error: float
    off_grid_error: float | None

    def __str__(self) -> str:
        errors = [f"{self.error:.2g} on the grid"] * (len(self.group.grid_elements) > 1)
        if self.off_grid_error is not None:
            errors.append(f"{self.off_grid_error:.2g} off the grid")
        return f"Tried {self.tried}." + f" Worst error: {' and '.join(errors)}." * bool(errors)


def relative_error(actual: ArrayLike, expected: ArrayLike) -> float:
    """`max(abs(actual - expected))` over the largest magnitude in either, in double precision.

    Args:
        actual: An array of any shape, real or complex.
        expected: Another.

    Returns:
        A number from 0 to 2, or infinity if the shapes differ or a value is not finite.

    Example:
        >>> import gequiv_jax as gx
        >>> gx.diagnostics.relative_error([1, 4], [2, 4])
        0.25
    """
    a, b = np.asarray(actual), np.asarray(expected)
    if a.shape != b.shape:
        return np.inf
    a, b = (v.astype(np.complex128 if np.iscomplexobj(v) else np.float64) for v in (a, b))
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        return np.inf
    return float(np.abs(a - b).max(initial=0) / np.abs([a, b]).max(initial=1e-300))


def _errors(
    function: Callable[[Array], Any], x: ArrayLike, group: Group, inputs: Kind, outputs: Kind
) -> tuple[dict[int, float], dict[int, float], bool]:
    """The errors under the grid symmetries and under turns off it, and whether they are a map's."""
    x = np.asarray(x)
    given = Layout.of(x, inputs, group)
    if x.size == 0:
        raise ValueError(f"Expected an input with values to check on, got shape {x.shape}.")
    batch = x.shape[: -given.rank]

    def call(x: ArrayLike) -> np.ndarray:
        with jax.default_matmul_precision("highest"):
            return np.asarray(function(jnp.asarray(x)))

    y = call(x)
    found = Layout.of(y, outputs, group, len(batch))

    def batched(x: Array) -> disks.Outputs:
        y = call(x)
        if outputs != "invariant":
            return {"": y.reshape(-1, *y.shape[-found.rank :])}
        return {"": y.reshape(math.prod(batch) if y.shape[: len(batch)] == batch else 1, -1)}

    exact = {
        g: relative_error(call(given.move(x, g, group)), found.move(y, g, group))
        for g in group.grid_elements[1:]
    }
    table = disks.errors(
        batched, x, given, group, lambda _, y, g: [found.move_channels(y, g, group)]
    )
    return exact, {g: row[""] for g, row in table.items()}, found.has_pixels


def equivariance_error(
    function: Callable[[Array], Any],
    x: ArrayLike,
    group: GroupLike,
    *,
    inputs: Kind = "image",
    outputs: Kind = "features",
    off_grid_tolerance: float | None = None,
) -> float:
    """The error that `assert_equivariant` judges. It is at most 1e-5 exactly when that passes.

    Args:
        function: As in `assert_equivariant`, like the remaining arguments.
        x: A typical input.
        group: A `Group` or its name.
        inputs: How `x` moves.
        outputs: How the result should move.
        off_grid_tolerance: The error that turns off the grid may have.

    Returns:
        The worst `relative_error` under the group's grid symmetries. A turn off the grid counts
        too, with its own error, if that exceeds its tolerance.
    """
    found = groups.get(group)
    exact, off_grid, is_map = _errors(function, x, found, inputs, outputs)
    limit = disks.tolerance_for(found, is_map, off_grid_tolerance)
    return max([0.0, *exact.values(), *(e for e in off_grid.values() if e > limit)])


def _name(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    owner = getattr(function, "__self__", function)
    return getattr(owner, "name", None) or getattr(owner, "__name__", type(owner).__name__)


def assert_equivariant(
    function: Callable[[Array], Any],
    x: ArrayLike,
    group: GroupLike,
    *,
    inputs: Kind = "image",
    outputs: Kind = "features",
    tolerance: float = 1e-5,
    off_grid_tolerance: float | None = None,
) -> Report:
    """Checks that `function(g x)` equals `g function(x)`, at the highest precision.

    The group's mirrors and quarter turns are tried on `x`, and must hold to rounding. If it has
    other turns, as c3 and c8 do, up to four are tried on smooth disks: signed floats of the shape
    and strength of `x`, which hold waves 4 to 8 pixels long. No sampled layer is exact there, so
    the error (a relative root mean square) has a tolerance of its own. That catches a function
    that ignores the turn. It may miss one that is nearly equivariant by accident, such as a shallow
    p4 net that ends in a mean, and may fail a net that aliases badly, as on a very small map.

    Args:
        function: From one array to one array, such as a bound module.
        x: A typical input; random values are best.
        group: A `Group` or its name.
        inputs: How `x` moves: as an "image" `[..., H, W, C]`, as "features"
            `[..., H, W, G, C]`, or as a field of "vectors" or "axes", `[..., H, W, d]` or
            `[..., H, W, d, C]`; see `ops.from_vectors`. A group of volumes adds a depth axis.
        outputs: How the result should move: as any of those, or not at all if "invariant". Vectors
            and axes may also be of whole images, `[..., d]` or `[..., d, C]`.
        tolerance: The largest `relative_error` allowed on the grid.
        off_grid_tolerance: The largest error allowed off it. By default 0.2 for a map. For an
            invariant it is 0.25, or 0.35 if the group has quarter turns, which catch plain nets by
            themselves. Pass `math.inf` to judge the grid symmetries alone.

    Returns:
        A `Report` of what was tried.

    Raises:
        AssertionError: Naming the function or module, the move that failed, and all that was tried.

    Example:
        >>> import numpy as np, gequiv_jax as gx
        >>> x = np.random.default_rng(0).normal(size=(12, 12, 1))
        >>> gx.assert_equivariant(np.tanh, x, "c8", outputs="image").angles
        [45.0, 90.0, 180.0, 270.0]
    """
    found = groups.get(group)
    exact, off_grid, is_map = _errors(function, x, found, inputs, outputs)
    limit = disks.tolerance_for(found, is_map, off_grid_tolerance)
    turns = [found.decompose(g)[1] for g in off_grid]
    tried = moves.describe(found, turns, f"{limit:g}")
    for errors, allowed in (exact, tolerance), (off_grid, limit):
        for element, error in errors.items():
            if error > allowed:
                mirrored, degrees = found.decompose(element)
                raise AssertionError(
                    f"{_name(function)} is not {'in' if outputs == 'invariant' else 'equi'}variant "
                    f"under {group}: {'a mirror and ' * mirrored}a turn by {degrees:.4g} degrees "
                    f"gives a relative error of {error:.2g}, above {allowed:g}. Tried {tried}."
                )
    angles = sorted(turns + moves.grid_angles(found))
    worst = max(exact.values(), default=0.0), max(off_grid.values(), default=None)
    return Report(found, tried, angles, *worst)
