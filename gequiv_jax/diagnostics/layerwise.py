"""The audit: where in a model equivariance breaks, and how its output drifts with angle."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gequiv_jax import groups, ops, shapes
from gequiv_jax.diagnostics.checks import relative_error
from gequiv_jax.diagnostics.tracing import INPUT_SUFFIX, OUTPUT, trace
from gequiv_jax.groups import Group, GroupLike


class LayerError(NamedTuple):
    """A layer's worst relative error over the grid symmetries of the group."""

    name: str
    shape: tuple[int, ...]
    error: float


@dataclasses.dataclass(frozen=True)
class Audit:
    """The errors of a model's layers, in the order computed. Print it for a table."""

    group: Group
    layers: tuple[LayerError, ...]
    tolerance: float

    @property
    def first_broken(self) -> str | None:
        """The first layer whose error exceeds the tolerance."""
        return next((layer.name for layer in self.layers if layer.error > self.tolerance), None)

    def __str__(self) -> str:
        broken = self.first_broken
        shown = [row for row in self.layers if row.name == broken or INPUT_SUFFIX not in row.name]
        width = max(len(row.name) for row in shown)
        rows = [f"{n:{width}}  {'x'.join(map(str, s[1:])):>14}  {e:8.1e}" for n, s, e in shown]
        if broken is None:
            verdict = f"Every layer is equivariant under {self.group}, to {self.tolerance:g}."
        else:
            verdict = f"First layer that breaks {self.group} equivariance: {broken}"
        return "\n".join([f"{'layer':{width}}  {'shape':>14}  {'error':>8}", *rows, verdict])


def _expectations(y: np.ndarray, element: int, group: Group) -> Iterator[np.ndarray]:
    """Each way in which an equivariant array of this shape could move.

    A group axis may be merged into the channels, and may belong to a larger or smaller group.
    """
    mirrored, degrees = group.decompose(element)
    if y.ndim >= 4:
        y = np.rot90(y[:, :, ::-1] if mirrored else y, int(degrees // 90), (1, 2))
    yield y
    if y.ndim < 2:
        return
    order = y.shape[-2] if y.ndim in (3, 5) else group.order
    owners = [Group(order)] + [Group(order // 2, True)] * (order % 2 == 0)
    fields = y if y.ndim in (3, 5) else None
    if fields is None and y.shape[-1] % order == 0:
        fields = y.reshape(*y.shape[:-1], order, -1)
    for owner in owners if fields is not None else ():
        for g in owner.grid_elements:
            if owner.decompose(g) == (mirrored, degrees):
                yield np.take(fields, owner.table[owner.inverses[g]], -2).reshape(y.shape)  # type: ignore[arg-type]


def audit(
    model: nn.Module,
    variables: Mapping[str, Any],
    images: Array,
    group: GroupLike = "p4",
    *,
    tolerance: float = 1e-4,
    **kwargs: Any,
) -> Audit:
    """Measures every layer of a Linen model under the grid symmetries of a group.

    It runs at the highest precision on `images` `[N, H, W, C]`. `kwargs` go to the model.
    """
    group = groups.get(group)
    shapes.check(images, (None,) * 4, "a batch of images [N, H, W, C]")
    run = jax.jit(lambda variables, x: trace(model, variables, x, **kwargs))
    with jax.default_matmul_precision("highest"):
        upright = jax.device_get(run(variables, images))
        errors = dict.fromkeys(upright, 0.0)
        for g in group.grid_elements[1:]:
            for name, actual in run(variables, groups.act_on_image(images, g, group)).items():
                expected = list(_expectations(upright[name], g, group))
                if name.startswith(OUTPUT) and actual.ndim == 2:
                    expected = expected[:1]  # logits must stay as they are
                errors[name] = max(errors[name], min(relative_error(actual, e) for e in expected))
    layers = tuple(LayerError(name, upright[name].shape, error) for name, error in errors.items())
    return Audit(group, layers, tolerance)


def angle_drift(
    function: Callable[[Array], Array], images: Array, angles: Sequence[float] | np.ndarray
) -> np.ndarray:
    """The relative change of the output, in the Euclidean norm, as images turn by each angle.

    Only the inscribed disk of an image can turn, so the rest is masked. Dense outputs
    `[N, H, W, C]` are compared with the turned output, inside the disk.
    """
    images = ops.disk_mask(jnp.asarray(images), softness=2)
    with jax.default_matmul_precision("highest"):
        upright, drifts = function(images), []
        if upright.ndim > 4:
            raise ValueError(f"Expected logits or a dense image, got shape {upright.shape}.")
        for angle in map(float, angles):
            actual, expected = function(groups.rotate(images, angle)), upright
            if upright.ndim == 4:
                actual, expected = (
                    ops.disk_mask(y, 2) for y in (actual, groups.rotate(upright, angle))
                )
            a, b = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
            drifts.append(np.linalg.norm(a - b) / max(float(np.linalg.norm(b)), 1e-300))
    return np.array(drifts)
