"""How arrays should move under a group element, in NumPy, which needs nothing compiled."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from gequiv_jax import shapes
from gequiv_jax.groups.group import MAX_ROTATIONS, Group

Kind = Literal["image", "features", "invariant"]
# How many axes follow the batch, in an array of each kind that has pixels.
RANKS = {"image": 3, "features": 4}


def check_kind(x: np.ndarray, kind: Kind, group: Group) -> None:
    """Refuses an unknown kind, and an array that cannot be of its kind."""
    if kind == "features":
        shapes.check_features(x, group.order)
    elif kind == "image":
        shapes.check(x, (..., None, None, None), "images [..., H, W, C]")
    elif kind != "invariant":
        raise ValueError(f"Expected a kind among image, features, invariant, got {kind!r}.")


def move_pixels(x: np.ndarray, element: int, group: Group, rows: int) -> np.ndarray:
    """Moves the axes `rows` and `rows + 1` by an element that stays on the grid."""
    mirrored, degrees = group.decompose(element)
    return np.rot90(np.flip(x, rows + 1) if mirrored else x, int(degrees // 90), (rows, rows + 1))


def move_orientations(x: np.ndarray, element: int, group: Group) -> np.ndarray:
    """Moves entry `h` of `[..., G, C]` to `element * h`."""
    return np.take(x, group.table[group.inverses[element]], -2)


def move(x: np.ndarray, element: int, group: Group, kind: Kind) -> np.ndarray:
    """Moves an array of a known kind by an element that stays on the grid."""
    if kind == "invariant":
        return x
    x = move_pixels(x, element, group, -RANKS[kind])
    return move_orientations(x, element, group) if kind == "features" else x


def channel_moves(y: np.ndarray, element: int, group: Group) -> Iterator[np.ndarray]:
    """Each way in which the channels of an equivariant batch of unknown kind could move.

    They may stay. Or there is a group axis, which may be merged into the channels, and may belong
    to a larger or smaller group.
    """
    yield y
    if y.ndim < 2:
        return
    order = y.shape[-2] if y.ndim in (3, 5) else group.order
    if y.ndim not in (3, 5) and y.shape[-1] % order:
        return
    fields = y if y.ndim in (3, 5) else y.reshape(*y.shape[:-1], order, y.shape[-1] // order)
    mirrored, turn = divmod(element, group.rotations)
    for mirror in (True,) if mirrored else (False, True):
        rotations, left = divmod(order, 1 + mirror)
        steps, between = divmod(turn * rotations, group.rotations)
        if not left and not between and 0 < rotations <= MAX_ROTATIONS:
            owner = Group(rotations, mirror)
            yield move_orientations(fields, mirrored * rotations + steps, owner).reshape(y.shape)


def describe(group: Group, turns: list[float], tolerances: str) -> str:
    """What a check tried, as a phrase: the grid symmetries, and some `turns` off the grid."""

    def listed(angles: list[float]) -> str:
        return ", ".join(f"{angle:.4g}" for angle in angles) + " degrees"

    exact = [f"turns by {listed(angles)}"] if (angles := grid_angles(group)) else []
    exact += ["mirrors"] * group.mirror
    parts = [f"{' and '.join(exact)} on the grid"] if exact else []
    if turns:
        parts.append(f"turns by {listed(turns)} on a smooth disk, to {tolerances}")
    return "; ".join(parts) or f"nothing, as {group} has no symmetry"


def grid_angles(group: Group) -> list[float]:
    """The angles of the turns that move pixels onto pixels."""
    return [group.decompose(g)[1] for g in group.grid_elements[1:] if g < group.rotations]
