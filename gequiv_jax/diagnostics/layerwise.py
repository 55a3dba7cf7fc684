"""The audit: where in a model equivariance breaks, and how its output drifts with angle."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gequiv_jax import groups, ops, shapes
from gequiv_jax.diagnostics import disks, moves
from gequiv_jax.diagnostics.checks import relative_error
from gequiv_jax.diagnostics.moves import Kind, Layout
from gequiv_jax.diagnostics.tracing import INPUT_SUFFIX, OUTPUT, trace
from gequiv_jax.groups import Group, GroupLike


class LayerError(NamedTuple):
    """How far one layer's output is from equivariant.

    Attributes:
        name: The layer's name in `trace`.
        shape: The shape of its output.
        error: Its worst `relative_error` under the grid symmetries of the group.
        off_grid_error: Its worst error on smooth disks, or None if the group stays on the grid.
    """

    name: str
    shape: tuple[int, ...]
    error: float
    off_grid_error: float | None = None


@dataclasses.dataclass(frozen=True)
class Audit:
    """The result of `audit`. Print it for a table and a verdict.

    Attributes:
        group: The group of the audit.
        layers: A `LayerError` for each layer, in the order computed.
        tolerance: The error allowed on the grid.
        off_grid_tolerance: The error allowed off it, or None for the defaults.
    """

    group: Group
    layers: tuple[LayerError, ...]
    tolerance: float
    off_grid_tolerance: float | None = None

    @property
    def _turns(self) -> list[float]:
        return [self.group.decompose(g)[1] for g in disks.turns(self.group)]

    @property
    def angles(self) -> list[float]:
        """The angles of the turns that were tried, in degrees."""
        return sorted(self._turns + moves.grid_angles(self.group))

    @property
    def tried(self) -> str:
        """The moves that were tried, as a phrase."""
        maps, others = (
            disks.tolerance_for(self.group, m, self.off_grid_tolerance) for m in (True, False)
        )
        limits = f"{maps:g}" + f" ({others:g} for outputs without pixels)" * (maps != others)
        return moves.describe(self.group, self._turns, limits)

    @property
    def first_broken(self) -> str | None:
        """The first layer past the tolerance on the grid, or else the first past that off it."""
        broken = [row for row in self.layers if row.error > self.tolerance] or [
            row
            for row in self.layers
            if (row.off_grid_error or 0)
            > disks.tolerance_for(self.group, len(row.shape) >= 4, self.off_grid_tolerance)
        ]
        return broken[0].name if broken else None

    def __str__(self) -> str:
        broken, on_grid = self.first_broken, len(self.group.grid_elements) > 1
        shown = [row for row in self.layers if row.name == broken or INPUT_SUFFIX not in row.name]
        width = max(len(row.name) for row in shown)

        def line(name: str, shape: str, exact: str, off_grid: str) -> str:
            errors = [exact] * on_grid + [off_grid] * bool(self._turns)
            return "  ".join([f"{name:{width}}", f"{shape:>14}", *(f"{e:>8}" for e in errors)])

        rows = [
            line(name, "x".join(map(str, shape[1:])), f"{exact:.1e}", f"{off_grid or 0:.3f}")
            for name, shape, exact, off_grid in shown
        ]
        if broken is not None:
            verdict = f"First layer that breaks {self.group} equivariance: {broken}"
        elif self._turns:
            limit = f", to {self.tolerance:g} on the grid" * on_grid
            verdict = f"Every layer is equivariant under those moves of {self.group}{limit}."
        else:
            verdict = f"Every layer is equivariant under {self.group}, to {self.tolerance:g}."
        head = line("layer", "shape", "error", "off grid")
        return "\n".join([head, *rows, f"Tried {self.tried}.", verdict])


def audit(
    model: nn.Module,
    variables: Mapping[str, Any],
    images: Array,
    group: GroupLike = "p4",
    *,
    tolerance: float = 1e-4,
    off_grid_tolerance: float | None = None,
    outputs: Kind | None = None,
    **model_kwargs: object,
) -> Audit:
    """Measures the equivariance of every layer of a model, to find where it breaks.

    It tries the moves that `assert_equivariant` does. A layer may move as an image, as vectors or
    axes, or as a feature map, also on a larger group or with its group axis among the channels.
    Outputs `[N, K]` must stay, or turn as one vector or axis.

    Args:
        model: Any Linen model.
        variables: Its variables.
        images: A few typical inputs `[N, H, W, C]`.
        group: A `Group` or its name.
        tolerance: The largest `relative_error` allowed on the grid.
        off_grid_tolerance: The largest error allowed on smooth disks. The defaults are those of
            `assert_equivariant`, with any output that has no pixels judged as an invariant.
        outputs: If given, the model's outputs must move as this kind, such as "vectors".
        **model_kwargs: Passed on to the model, such as `train=False`.

    Returns:
        An `Audit`. A broken layer raises nothing: see its `first_broken`.
    """
    found = groups.get(group)
    rank = found.dims + 2
    shapes.check(images, (None,) * rank, f"a batch of images [N, {shapes.spatial(found.dims)}, C]")
    traced = jax.jit(lambda variables, x: trace(model, variables, x, **model_kwargs))

    def run(x: Array | np.ndarray) -> dict[str, np.ndarray]:
        with jax.default_matmul_precision("highest"):
            return {name: np.atleast_1d(y) for name, y in traced(variables, x).items()}

    def expected(name: str, y: np.ndarray, element: int) -> Iterable[np.ndarray]:
        last = name.split("#")[0] == OUTPUT
        if last and outputs:
            return [Layout.of(upright[name], outputs, found, 1).move_channels(y, element, found)]
        return moves.channel_moves(y, element, found, orientations=not (last and y.ndim == 2))

    x = np.asarray(images)
    given = Layout.of(x, "image", found)
    upright = run(x)
    errors = dict.fromkeys(upright, 0.0)
    for g in found.grid_elements[1:]:
        for name, actual in run(given.move(x, g, found)).items():
            y = upright[name]
            ways = expected(name, found.move_pixels(y, g, 1) if y.ndim >= rank else y, g)
            errors[name] = max(errors[name], min(relative_error(actual, way) for way in ways))
    turned = disks.errors(run, x, given, found, expected).values()
    layers = tuple(
        LayerError(name, y.shape, errors[name], max((row[name] for row in turned), default=None))
        for name, y in upright.items()
    )
    return Audit(found, layers, tolerance, off_grid_tolerance)


def angle_drift(
    function: Callable[[Array], Array], images: Array, angles: Sequence[float] | np.ndarray
) -> np.ndarray:
    """How much a function's output changes as real images turn, by bicubic interpolation.

    Only the inscribed disk of an image can turn, so the rest is masked.

    Args:
        function: From images to logits `[N, K]`, or to a dense image `[N, h, w, K]`, which is
            compared with the turned output inside the disk.
        images: `[N, H, W, C]`. Volumes `[N, D, H, W, C]` turn about their depth axis.
        angles: `[A]`, in degrees.

    Returns:
        `[A]`: the Euclidean norm of the change, over that of the upright output.
    """
    images = ops.disk_mask(jnp.asarray(images), softness=2)
    with jax.default_matmul_precision("highest"):
        upright, drifts = function(images), []
        if upright.ndim > images.ndim:
            raise ValueError(f"Expected logits or a dense image, got shape {upright.shape}.")
        for angle in map(float, angles):
            actual, expected = function(groups.rotate(images, angle)), upright
            if upright.ndim == images.ndim:
                actual, expected = (
                    ops.disk_mask(y, 2) for y in (actual, groups.rotate(upright, angle))
                )
            a, b = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
            drifts.append(np.linalg.norm(a - b) / max(float(np.linalg.norm(b)), 1e-300))
    return np.array(drifts)
