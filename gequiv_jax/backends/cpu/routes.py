"""The ways to compute one chunk of a convolution, and of its kernel's gradient."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gequiv_jax.backends import fourier
from gequiv_jax.backends.cpu import fences, transforms, windows
from gequiv_jax.backends.cpu.plans import SHORT_PIXEL, Plan
from gequiv_jax.backends.cpu.transforms import Points
from gequiv_jax.backends.irreps import blocks, turned_taps

# An output, and the gradient of a kernel or of what was prepared from it.
Found = tuple[Array | None, Any]
_matmul = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)


def _outer_sum(tiles: Array, dy: Array) -> Array:
    return jnp.einsum("...ti,...to->...io", tiles, dy, precision="highest")


@dataclasses.dataclass
class Route(abc.ABC):
    """`chunk(strips, prepare(plan, kernel))` gives those strips of the output, `[rows, width, Co]`.

    With a `cotangent` it also gives their share of the prepared kernel's gradient. Both come from
    the same tiles of `x`. `kept` is called on each temporary.
    """

    plan: Plan
    x: Array
    cotangent: Array | None
    output: bool
    width: int
    kept: Callable[[Array], Array]

    @staticmethod
    @abc.abstractmethod
    def prepare(plan: Plan, kernel: Array) -> Any:
        """What all chunks need of the kernel."""

    @abc.abstractmethod
    def chunk(self, strips: Array, prepared: Any) -> Found:
        """The output and the gradient, where they are wanted."""


@dataclasses.dataclass
class Patches(Route):
    """Each patch of the input times one matrix."""

    def __post_init__(self) -> None:
        self.grid = self.plan.grids[0]
        if self.plan.fan_in < SHORT_PIXEL:
            self.x, self.grid = windows.padded(self.x, self.grid)

    @staticmethod
    def prepare(plan: Plan, kernel: Array) -> Array:
        """The kernel as `[patch * Ci, tile * Co]`."""
        if plan.tile > 1 or plan.patch != kernel.shape[0] * kernel.shape[1]:
            rows, columns = (
                np.einsum("rp,rk,tr->ptk", a.encode, a.kernel, a.decode).astype(kernel.dtype)
                for a in (plan.rows, plan.columns)
            )
            kernel = jnp.einsum("ptk,qul,klio->pqituo", rows, columns, kernel, precision="highest")
        return kernel.reshape(-1, plan.tile * kernel.shape[-1])

    def chunk(self, strips: Array, prepared: Array) -> Found:
        plan, y, change = self.plan, None, None
        patches = windows.gather(self.x, self.grid, strips)
        if self.output:
            y = _matmul(patches, prepared)
            y = y.reshape(len(strips), plan.tiles[1], plan.rows.tile, -1).swapaxes(1, 2)
            y = y.reshape(len(strips) * plan.rows.tile, plan.tiles[1] * plan.columns.tile, -1)
            y = y[:, : self.width]
        if self.cotangent is not None:
            change = _outer_sum(patches, windows.gather(self.cotangent, plan.grids[1], strips))
        return y, change


class Fourier(Route):
    """Each patch, transformed over the group, times a matrix for each representation."""

    @staticmethod
    def prepare(plan: Plan, kernel: Array) -> list[Array]:
        """The spectrum of the base kernel."""
        assert plan.group
        return fourier.spectrum(kernel, plan.group, plan.adjoint)

    def chunk(self, strips: Array, prepared: list[Array]) -> Found:
        group, y, change = self.plan.group, None, None
        assert group

        def encode(x: Array, grid: windows.Grid) -> list[Array]:
            pixels, taps = len(strips) * self.width, turned_taps(group, len(grid[0].offsets))
            as_it_lies = all(w.step == 1 and list(w.offsets) == [0] for w in grid)
            if not (as_it_lies and x.shape[:3] == (len(strips) / grid[0].number, *self.plan.tiles)):
                x = self.kept(windows.gather(x, grid, strips, taps))
            x = x.reshape(pixels, group.order, -1)
            return [self.kept(fourier.encode(x, block, fences.apart)) for block in blocks(group)]

        parts = encode(self.x, self.plan.grids[0])
        if self.output:
            products = list(map(self.kept, map(_matmul, parts, prepared, strict=True)))
            y = fences.apart(lambda: fourier.decode(products, group))
            y = y.reshape(len(strips), self.width, -1)
        if self.cotangent is not None:
            change = map(_outer_sum, parts, encode(self.cotangent, self.plan.grids[1]), strict=True)
        return y, change and list(map(self.kept, change))


class Tiles(Route):
    """A fast algorithm: one matrix product for each point of the transformed tiles."""

    @staticmethod
    def prepare(plan: Plan, kernel: Array) -> Array:
        """The kernel as `[points, Ci, Co]`."""
        matrix = np.kron(plan.rows.kernel, plan.columns.kernel).astype(kernel.dtype)
        return _matmul(matrix, kernel.reshape(matrix.shape[1], -1)).reshape(-1, *kernel.shape[2:])

    def chunk(self, strips: Array, prepared: Array) -> Found:
        half, change = self._multiply(strips, np.arange(self.plan.rows.rank), prepared)
        return self._finish(strips, half), change

    def _multiply(self, strips: Array, points: Points, prepared: Array) -> Found:
        """The work on these of the rows' points, with the output decoded along its columns."""
        rows, columns, half, change = self.plan.rows, self.plan.columns, None, None
        read, filled = self.plan.grids

        def encode(x: Array, grid: windows.Grid, down: np.ndarray, across: np.ndarray) -> Array:
            x = self.kept(transforms.encode_rows(x, grid[0], down, strips, points))
            return self.kept(transforms.encode_columns(x, grid[1], across))

        tiles = encode(self.x, read, rows.encode, columns.encode)
        if self.output:
            products = self.kept(_matmul(tiles, prepared))
            half = self.kept(transforms.decode_columns(products, columns.decode, self.width))
        if self.cotangent is not None:
            dy = encode(self.cotangent, filled, rows.decode.T, columns.decode.T)
            change = self.kept(_outer_sum(tiles, dy))
        return half, change

    def _finish(self, strips: Array, half: Array | None) -> Array | None:
        decode = self.plan.rows.decode
        return None if half is None else transforms.decode_rows(half, decode, len(strips))


class WideTiles(Tiles):
    """The same, a row of points at a time: all of a wide kernel's would not fit the cache."""

    @staticmethod
    def prepare(plan: Plan, kernel: Array) -> Array:
        return kernel

    def _transform(self, points: Array, kernel: Array) -> Array:
        rows, columns = (
            jnp.asarray(a.kernel, kernel.dtype) for a in (self.plan.rows, self.plan.columns)
        )
        row = _matmul(rows[points], kernel.reshape(len(kernel), -1))
        return _matmul(columns, row.reshape(kernel.shape[1], -1)).reshape(-1, *kernel.shape[2:])

    def chunk(self, strips: Array, prepared: Array) -> Found:
        run = len(strips) * prepared.shape[-1]

        def add(point: Array, totals: tuple) -> Found:
            points, (half, change) = jnp.int32(point)[None], totals
            some, pull_back = jax.vjp(functools.partial(self._transform, points), prepared)
            part, more = self._multiply(strips, points, some)
            if part is not None:
                half = lax.dynamic_update_slice_in_dim(half, part, point * run, 1)
            return half, None if more is None else change + pull_back(more)[0]

        shape = self.width, self.plan.rows.rank * run
        half = jnp.zeros(shape, prepared.dtype) if self.output else None
        change = None if self.cotangent is None else jnp.zeros_like(prepared)
        half, change = lax.fori_loop(0, self.plan.rows.rank, add, (half, change))
        return self._finish(strips, half), change


def of(plan: Plan) -> type[Route]:
    """The route that carries a plan out."""
    if plan.transformed:
        return WideTiles if plan.wide else Tiles
    return Fourier if plan.group else Patches
