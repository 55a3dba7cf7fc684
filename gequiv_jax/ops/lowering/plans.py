"""Chooses, from shapes alone, how a convolution is cut into matrix products on a CPU."""

import functools
import math
import os
from typing import NamedTuple

import jax
import numpy as np

from gequiv_jax.ops.lowering.algorithms import Algorithm, Axis, algorithm
from gequiv_jax.ops.lowering.windows import Grid, Windows

Axes = tuple[Axis, Axis]

# The temporaries of one chunk of tiles should stay in cache.
CHUNK_VALUES = 400_000
# A chunk with fewer values than this does not repay a thread of its own.
LANE_VALUES = 100_000
# Each thread's chunk is compiled apart.
MAX_THREADS = 8
# Pixels with fewer channels than this are too short to copy one at a time.
SHORT_PIXEL = 16
# XLA's own convolution is at its best on long rows, and its worst on windows of few values.
LONG_ROW, SMALL_WINDOW = 64, 100
# What moving a value costs, in multiply-adds of a large matrix product.
GATHER_COST = 50
PASS_COST = 12
KERNEL_COST = 160


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads() -> int:
    """The cores for each CPU device."""
    return min(max(1, cores() // jax.local_device_count()), MAX_THREADS)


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

    @property
    def grids(self) -> tuple[Grid, Grid]:
        """The windows of the input that the tiles read, and of the output that they fill."""
        axes = list(zip((self.rows, self.columns), self.tiles, strict=True))
        read = [Windows(a.offsets, a.step, count) for a, count in axes]
        filled = [Windows(np.arange(a.tile), a.tile, count) for a, count in axes]
        return (read[0], read[1]), (filled[0], filled[1])

    def cost(self, batch: int, fan_in: int, fan_out: int) -> float:
        """Estimated time, in multiply-adds."""
        products = (self.rank if self.transformed else self.patch * self.tile) * fan_in * fan_out
        each = products + GATHER_COST * self.patch * fan_in + PASS_COST * self.tile * fan_out
        if self.transformed:
            each += self.rank * (self.patch + 2 * PASS_COST) * fan_in
            each += self.rank * (self.tile + 2 * PASS_COST) * fan_out
        transforms_kernel = self.transformed or self.tile > 1
        return batch * math.prod(self.tiles) * each + transforms_kernel * KERNEL_COST * products

    def chunks(self, batch: int, fan_in: int, fan_out: int, lanes: int) -> tuple[int, int, int]:
        """The number of rounds, the chunks side by side in each, and their rows of tiles."""
        if self.transformed:
            values = self.rank * max(fan_in, fan_out)
        else:
            values = max(self.patch * fan_in, self.tile * fan_out)
        # Every chunk reads the whole kernel, so wide layers need more tiles than the cache holds.
        tiles = max(CHUNK_VALUES // values, min(fan_in, fan_out, 512))
        rows = batch * self.tiles[0]
        work = rows * self.tiles[1] * values
        lanes = max(1, min(lanes, rows, work // LANE_VALUES))
        least = math.ceil(rows / lanes / math.ceil(tiles / self.tiles[1]))
        count = next((n for n in range(least, 2 * least) if rows % (n * lanes) == 0), least)
        return count, lanes, math.ceil(rows / (count * lanes))


def xla_is_faster(axes: Axes, batch: int, fan_in: int, fan_out: int) -> bool:
    """Whether XLA's own forward pass wins: on few channels, where tiles are mostly copying."""
    window = fan_in * axes[0].taps * axes[1].taps
    if window < SMALL_WINDOW or any(a.spread > 1 or a.dilation > 1 for a in axes):
        return False
    direct = batch * window * fan_out * axes[0].outputs * axes[1].outputs
    cost = choose(axes, batch, fan_in, fan_out).cost(batch, fan_in, fan_out)
    return cost > (1.5 if axes[1].outputs >= LONG_ROW else 2.5) * direct


def gradients_share_tiles(fan_in: int, fan_out: int) -> bool:
    """Whether both gradients should come from tiles of the output's gradient.

    That saves a copy, unless the input has far fewer channels, and so far smaller tiles.
    """
    return fan_in >= SHORT_PIXEL or fan_out < 4 * fan_in


@functools.lru_cache(maxsize=1024)
def choose(axes: Axes, batch: int, fan_in: int, fan_out: int) -> Plan:
    """The plan of least estimated cost."""

    def plan(run: int, transformed: bool) -> Plan:
        rows, columns = (algorithm(axis, run) for axis in axes)
        tiles = math.ceil(axes[0].outputs / rows.tile), math.ceil(axes[1].outputs / columns.tile)
        return Plan(rows, columns, transformed, tiles)

    runs = (1,) if any(axis.dilation > 1 for axis in axes) else (1, 2, 3, 4)
    plans = [plan(run, transformed) for transformed in (False, True) for run in runs]
    return min(plans, key=lambda candidate: candidate.cost(batch, fan_in, fan_out))
