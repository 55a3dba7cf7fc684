"""Equivariance under turns that leave the pixel grid, measured on smooth disks.

Pixels cannot be turned exactly, so the input is a formula that can: a plane wave that fades to
zero at the inscribed circle. Nor is an output map interpolated. Both maps are read through small
round Gaussians, at points that turn with the input. An output without pixels is averaged over the
waves of each direction, which keeps its dependence on direction and evens out aliasing.

The error is the root mean square of the difference, over that of the response to the disks. The
response to a blank input is first taken off, so that a bias neither hides an error nor adds one.
"""

import math
from collections.abc import Callable, Iterable, Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array

from gequiv_jax.diagnostics.moves import Layout
from gequiv_jax.groups import Group

# Above the errors of our own nets, which sampling, ReLU, pooling and moments cause.
MAP_TOLERANCE, VECTOR_TOLERANCE = 0.2, 0.35
# Below those of plain nets, for groups that have no quarter turn to catch them on the grid.
STRICT_VECTOR_TOLERANCE = 0.25
# Shorter waves alias, and under longer ones every small kernel acts like a round one.
WAVELENGTHS = np.geomspace(4, 8, 12)
# Neither lies along the grid. Half an eighth of a turn apart (modulo quarter turns), they cannot
# both miss a response that repeats every quarter turn.
DIRECTIONS = 11, 124
MAX_TURNS, MAX_POINTS = 4, 256
# A map is read within this share of its inscribed circle, away from the padding.
READ_WITHIN = 0.7
# A response below this share of the output may be rounding alone.
FLOOR = 1e-3

# Named outputs, each with one batch axis. Those with four axes or more are maps `[N, H, W, ...]`.
Outputs = Mapping[str, np.ndarray]


def tolerance_for(group: Group, is_map: bool, given: float | None) -> float:
    """The tolerance that was given, or else the usual one for this kind of output."""
    if given is not None:
        return given
    if is_map:
        return MAP_TOLERANCE
    return STRICT_VECTOR_TOLERANCE if group.rotations % 4 else VECTOR_TOLERANCE


def turns(group: Group) -> list[int]:
    """The turns to try: a few of those below the group's first turn on the grid.

    Every other element off the grid is a turn in that range followed by a grid symmetry.
    """
    last = group.order // len(group.grid_elements) - 1
    return [int(g) for g in np.linspace(1, last, min(last, MAX_TURNS)).round()]


def _positions(height: int, width: int) -> np.ndarray:
    """Each pixel as a complex number about the middle, with the imaginary axis pointing up."""
    return np.arange(width) - (width - 1) / 2 - 1j * (np.arange(height)[:, None] - (height - 1) / 2)


def _disks(
    x: np.ndarray, layout: Layout, direction: float, element: int, group: Group
) -> np.ndarray:
    """Enough inputs of the shape and strength of `x` to hold every wavelength, turned exactly."""
    if not layout.has_pixels:
        return x[None]
    height, width, *channels = x.shape[-layout.rank :]
    batch = math.prod(x.shape[: -layout.rank])
    count = math.ceil(len(WAVELENGTHS) / batch) * batch
    places = _positions(height, width)
    window = np.cos(np.pi * np.minimum(np.abs(places) / (min(height, width) + 1), 0.5)) ** 2
    along = (places * np.exp(-1j * np.deg2rad(direction + group.decompose(element)[1]))).real
    cycles = along / np.resize(WAVELENGTHS, count)[:, None, None]
    phases = np.random.default_rng(0).random((count, 1, 1, math.prod(channels)))
    waves = window[..., None] * np.cos(2 * np.pi * (cycles[..., None] + phases))
    waves = (2 * (_rms(x) or 1) * waves).reshape(-1, *x.shape)
    return layout.move_channels(waves, element, group)


def _read(maps: np.ndarray, degrees: float) -> np.ndarray:
    """Gaussian means of `[N, H, W, ...]` about some turned points, as `[N, points, 1, ...]`."""
    height, width = maps.shape[1:3]
    places = _positions(height, width).ravel()
    points = places[np.abs(places) <= max(READ_WITHIN * (min(height, width) - 1) / 2, 0.75)]
    points = points[:: math.ceil(len(points) / MAX_POINTS)] * np.exp(1j * np.deg2rad(degrees))

    def taps(offsets: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        centres = offsets[:, None] + (size - 1) / 2
        index = centres.round().astype(int) + np.arange(-3, 4)
        weights = np.exp(-0.5 * (index - centres) ** 2) * ((index >= 0) & (index < size))
        return index.clip(0, size - 1), weights / weights.sum(1, keepdims=True)

    (rows, down), (columns, across) = taps(-points.imag, height), taps(points.real, width)
    lines = (
        np.einsum("npc...,pc->np...", maps[:, row[:, None], columns], across * weight[:, None])
        for row, weight in zip(rows.T, down.T, strict=True)
    )
    return np.expand_dims(sum(lines), 2)


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(np.abs(values).astype(np.float64)).mean()))


def errors(
    run: Callable[[Array], Outputs],
    x: np.ndarray,
    layout: Layout,
    group: Group,
    expectations: Callable[[str, np.ndarray, int], Iterable[np.ndarray]],
) -> dict[int, dict[str, float]]:
    """The error of each output of `run`, for each of the `turns`.

    `expectations(name, y, element)` gives the ways in which that output's channels may move.
    """
    if not turns(group):
        return {}
    dtype = jnp.result_type(x, float)

    def outputs(x: np.ndarray) -> Outputs:
        found = run(jnp.asarray(x.astype(dtype)))
        return {n: y.astype(jnp.promote_types(y.dtype, np.float32)) for n, y in found.items()}

    blank = {n: np.nan_to_num(y, posinf=0, neginf=0) for n, y in outputs(np.zeros_like(x)).items()}

    def respond(element: int) -> dict[str, tuple[np.ndarray, float]]:
        """What is compared of each output, and the size of the response."""
        degrees = group.decompose(element)[1]
        values: dict[str, list[np.ndarray]] = {name: [] for name in blank}
        squares: dict[str, list[float]] = {name: [] for name in blank}
        for direction in DIRECTIONS:
            for disks in _disks(x, layout, direction, element, group):
                for name, y in outputs(disks).items():
                    y = y - blank[name]
                    energy = np.square(np.abs(y).astype(np.float64))
                    if y.ndim >= 4:
                        energy = energy.mean((0, *range(3, y.ndim)))[None]
                        y, energy = _read(y, degrees), _read(energy, degrees)
                    values[name].append(y)
                    squares[name].append(energy.mean())
        found = {}
        for name, parts in values.items():
            y = np.concatenate(parts)
            if y.ndim < 4:
                y = y.reshape(len(DIRECTIONS), -1, *y.shape[1:]).mean(1)
            found[name] = y, max(np.mean(squares[name]) ** 0.5, FLOOR * _rms(blank[name]), 1e-300)
        return found

    upright = respond(0)
    table: dict[int, dict[str, float]] = {element: {} for element in turns(group)}
    for element, row in table.items():
        for name, (actual, size) in respond(element).items():
            y, upright_size = upright[name]
            difference = min(_rms(actual - moved) for moved in expectations(name, y, element))
            error = float(difference / max(size, upright_size))
            row[name] = error if math.isfinite(error) else math.inf
    return table
