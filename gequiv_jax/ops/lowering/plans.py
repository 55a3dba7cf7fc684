"""Chooses, from shapes alone, how a convolution is cut into matrix products on a CPU."""

import functools
import math
from typing import NamedTuple

from gequiv_jax.ops.lowering.algorithms import Algorithm, Axis, algorithm

Axes = tuple[Axis, Axis]

# Rounding error grows quickly with the number of interpolation points.
MAX_POINTS = 7
# The temporaries of one chunk of tiles should stay in cache.
CHUNK_VALUES = 400_000
# What moving a value costs, in multiply-adds of a large matrix product.
GATHER_COST = 50
PASS_COST = 12
KERNEL_COST = 160


class Plan(NamedTuple):
    """The algorithms of both axes. Untransformed, they reduce to patches times a matrix."""

    rows: Algorithm
    columns: Algorithm
    transformed: bool
    tiles: tuple[int, int]

    @property
    def patch(self) -> int:
        return len(self.rows.offsets) * len(self.columns.offsets)

    @property
    def rank(self) -> int:
        return self.rows.rank * self.columns.rank

    @property
    def tile(self) -> int:
        return self.rows.tile * self.columns.tile

    def cost(self, batch: int, fan_in: int, fan_out: int) -> float:
        """Estimated time, in multiply-adds."""
        products = (self.rank if self.transformed else self.patch * self.tile) * fan_in * fan_out
        each = products + GATHER_COST * self.patch * fan_in + PASS_COST * self.tile * fan_out
        if self.transformed:
            each += self.rank * (self.patch + 2 * PASS_COST) * fan_in
            each += self.rank * (self.tile + 2 * PASS_COST) * fan_out
        transforms_kernel = self.transformed or self.tile > 1
        return batch * math.prod(self.tiles) * each + transforms_kernel * KERNEL_COST * products

    def chunks(self, batch: int, fan_in: int, fan_out: int) -> tuple[int, int]:
        """The number of chunks, and the rows of tiles in each."""
        if self.transformed:
            values = self.rank * max(fan_in, fan_out)
        else:
            values = max(self.patch * fan_in, self.tile * fan_out)
        # Every chunk reads the whole kernel, so wide layers need more tiles than the cache holds.
        tiles = max(CHUNK_VALUES // values, min(fan_in, fan_out, 512))
        rows = batch * self.tiles[0]
        least = math.ceil(rows / math.ceil(tiles / self.tiles[1]))
        count = next((n for n in range(least, 2 * least) if rows % n == 0), least)
        return count, math.ceil(rows / count)


@functools.lru_cache(maxsize=1024)
def choose(axes: Axes, batch: int, fan_in: int, fan_out: int) -> Plan:
    """The plan of least estimated cost."""

    def plan(run: int, transformed: bool) -> Plan:
        rows, columns = (algorithm(axis, run) for axis in axes)
        tiles = math.ceil(axes[0].outputs / rows.tile), math.ceil(axes[1].outputs / columns.tile)
        return Plan(rows, columns, transformed, tiles)

    taps = max(math.ceil(axis.taps / axis.stride / axis.spread) for axis in axes)
    dilated = any(axis.dilation > 1 for axis in axes)
    longest = 1 if dilated else max(1, min(4, MAX_POINTS + 1 - taps))
    plans = [plan(1, False), *(plan(run, True) for run in range(1, longest + 1))]
    return min(plans, key=lambda candidate: candidate.cost(batch, fan_in, fan_out))
