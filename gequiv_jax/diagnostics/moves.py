"""How arrays should move under a group element, in NumPy, which needs nothing compiled."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

import numpy as np

from gequiv_jax import shapes
from gequiv_jax.groups import AxialGroup, CubeGroup
from gequiv_jax.groups.group import MAX_ROTATIONS, Group
from gequiv_jax.ops.vectors import VectorKind, representation

Kind = Literal["image", "features", "vectors", "axes", "invariant"]


class Layout(NamedTuple):
    """An array's kind, how many axes follow its batch, and whether those start with pixels."""

    kind: Kind
    rank: int
    has_pixels: bool

    @classmethod
    def of(cls, x: np.ndarray, kind: Kind, group: Group, batch: int | None = None) -> Layout:
        """Refuses an array that cannot be of its kind. An input has no known `batch` rank."""
        dims = group.dims
        if kind not in get_args(Kind):
            raise ValueError(f"Expected a kind among {', '.join(get_args(Kind))}, got {kind!r}.")
        if kind == "invariant":
            return cls(kind, x.ndim, False)
        if kind == "image":
            shapes.check_pixels(x, dims)
            return cls(kind, dims + 1, True)
        if kind == "features":
            shapes.check_features(x, group.order, dims)
            return cls(kind, dims + 2, True)
        several = x.ndim > dims + 1 and x.shape[-2] == dims
        rank = dims + 1 + several if batch is None else x.ndim - batch
        if rank > x.ndim or _component_axis(x, rank, dims) is None:
            raise ValueError(
                f"Expected {kind} [..., {dims}] or [..., {dims}, C], for each pixel or of an "
                f"output for each image, got shape {x.shape}."
            )
        return cls(kind, rank, rank > dims)

    def move_channels(self, x: np.ndarray, element: int, group: Group) -> np.ndarray:
        """Moves the orientations or the components, and leaves any pixels where they are."""
        if self.kind == "vectors" or self.kind == "axes":
            axis = _component_axis(x, self.rank, group.dims)
            assert axis
            turned = np.moveaxis(x, axis, -1) @ representation(group, self.kind)[element].T
            return np.moveaxis(turned, -1, axis)
        return group.move_orientations(x, element) if self.kind == "features" else x

    def move(self, x: np.ndarray, element: int, group: Group) -> np.ndarray:
        """Moves the whole array by an element that stays on the grid."""
        x = group.move_pixels(x, element, -self.rank) if self.has_pixels else x
        return self.move_channels(x, element, group)


def _component_axis(x: np.ndarray, rank: int, dims: int) -> int | None:
    """Where the components of vectors lie, if anywhere: of `[d]`, `[d, C]` or else `[C, d]`."""
    channel_axes = rank - dims * (rank > dims)
    places = {1: (-1,), 2: (-2, -1)}.get(channel_axes, ())
    return next((axis for axis in places if x.shape[axis] == dims), None)


def _owners(order: int, group: Group) -> Iterator[Group]:
    """The groups of this order, on as many axes."""
    for mirror in False, True:
        rotations, left = divmod(order, 1 + mirror)
        if left or not 0 < rotations <= MAX_ROTATIONS:
            continue
        if group.dims == 2:
            yield Group(rotations, mirror)
        elif rotations in (1, 2, 4, 24):
            yield CubeGroup(mirror) if rotations == 24 else AxialGroup(rotations, mirror)


def channel_moves(
    y: np.ndarray, element: int, group: Group, orientations: bool = True
) -> Iterator[np.ndarray]:
    """Each way in which the channels of an equivariant batch of unknown kind could move.

    They may stay, or be the components of vectors or axes. Or there is a group axis, which may be
    merged into the channels, and may belong to a larger or smaller group.
    """
    yield y
    rank = y.ndim - 1
    kinds: list[VectorKind] = ["vectors", "axes"] if group.dims == 2 else ["vectors"]
    for kind in kinds if _component_axis(y, rank, group.dims) else ():
        yield Layout(kind, rank, False).move_channels(y, element, group)
    merged = rank not in (2, group.dims + 2) or y.shape[-2] == 1
    if not (orientations and rank) or (merged and y.shape[-1] % group.order):
        return
    fields = y.reshape(*y.shape[:-1], group.order, -1) if merged else y
    for owner in _owners(fields.shape[-2], group):
        if (same := int(owner.numbers(group.matrices[element]))) >= 0:
            yield owner.move_orientations(fields, same).reshape(y.shape)


def describe(group: Group, turns: list[float], tolerances: str) -> str:
    """What a check tried, as a phrase: the grid symmetries, and some `turns` off the grid."""

    def listed(angles: list[float]) -> str:
        return ", ".join(f"{angle:.4g}" for angle in angles) + " degrees"

    exact = [f"turns by {listed(angles)}"] if (angles := grid_angles(group)) else []
    exact = [f"all the cube's {turn}" for turn in exact] if group.mixed_axes == 3 else exact
    exact += ["mirrors"] * group.mirror
    parts = [f"{' and '.join(exact)} on the grid"] if exact else []
    if turns:
        parts.append(f"turns by {listed(turns)} on a smooth disk, to {tolerances}")
    return "; ".join(parts) or f"nothing, as {group} has no symmetry"


def grid_angles(group: Group) -> list[float]:
    """The angles of the turns that move pixels onto pixels."""
    return sorted({group.decompose(g)[1] for g in group.grid_elements[1:] if g < group.rotations})
