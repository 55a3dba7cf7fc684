"""Chooses, from shapes alone, how a convolution is cut into matrix products on a CPU."""

import functools
import math
from typing import NamedTuple

import jax

from gequiv_jax.backends.convolution import Axes, Axis, Convolution
from gequiv_jax.backends.cpu.algorithms import Algorithm, algorithm
from gequiv_jax.backends.cpu.windows import Grid
from gequiv_jax.backends.irreps import MAX_ORDER, blocks
from gequiv_jax.backends.placement import cores
from gequiv_jax.groups import Group

# The tiled loops index their input, and the output's gradient, in 32 bits.
MAX_VALUES = 2**30
# The temporaries of one chunk of tiles should stay in cache.
CHUNK_VALUES = 400_000
# A chunk with fewer values than this does not repay a thread of its own.
LANE_VALUES = 100_000
# The most outputs that a tile has along one phase of an axis.
MAX_RUN = 4
# Each thread's chunk is compiled apart.
MAX_THREADS = 8
# A transformed kernel of more values than this is made in parts, each for about this many tiles.
WIDE_WEIGHTS, WIDE_TILES = 1_000_000, 512
# Pixels with fewer channels than this are too short to copy one at a time.
SHORT_PIXEL = 16
# XLA does not vectorise a weighted sum of runs that reads fewer values than this.
SHORT_SUM = 96
# What a value costs, in multiply-adds of a large matrix product. These are least-squares fits to
# the times of every plan on random shapes.
GATHER_COST, COPY_COST, PRODUCT_COST = 16, 18, 23
MIX_COST, SHORT_MIX_COST = 12, 45
POINT_COST, PATCH_WEIGHT_COST = 35, 120
# The same for the choice of the Fourier transform, set by hand from races on single layers.
STACK_COST, FOURIER_COST, SPECTRUM_COST = 60, 48, 150
# With fewer fields than this, the Fourier transform's runs are too short to vectorise.
LEAST_FIELDS = 12
# A depthwise layer has a term to compile for each tap.
MAX_DEPTHWISE_TAPS = 169


def _in_vectors(channels: int) -> int:
    return -(-channels // 16) * 16


def threads() -> int:
    """The cores for each CPU device."""
    return min(max(1, cores() // jax.local_device_count()), MAX_THREADS)


class Plan(NamedTuple):
    """A layer's sizes, and an algorithm for each axis. Untransformed, they reduce to patches.

    With a `group`, the patches go through its Fourier transform, and the kernel is a base kernel:
    if `adjoint`, that of the layer whose transpose this is.
    """

    rows: Algorithm
    columns: Algorithm
    transformed: bool
    tiles: tuple[int, int]
    batch: int
    fan_in: int
    fan_out: int
    group: Group | None = None
    adjoint: bool = False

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
    def height(self) -> int:
        """The rows of an image's output, in whole tiles."""
        return self.tiles[0] * self.rows.tile

    @property
    def weights(self) -> int:
        """The size of the prepared kernel, which is also the multiply-adds of a tile."""
        points = self.rank if self.transformed else self.patch * self.tile
        return points * self.fan_in * self.fan_out

    @property
    def wide(self) -> bool:
        """Whether the transformed kernel is too large to keep whole."""
        return self.transformed and self.weights > WIDE_WEIGHTS

    @property
    def grids(self) -> tuple[Grid, Grid]:
        """The windows of the input that the tiles read, and of the output that they fill."""
        rows, columns = self.rows.windows(self.tiles[0]), self.columns.windows(self.tiles[1])
        return (rows[0], columns[0]), (rows[1], columns[1])

    def chunks(self, threads: int) -> tuple[int, int, int]:
        """The number of rounds, the chunks side by side in each, and their strips.

        Threads share a chunk if its products are large, and otherwise take one each.
        """
        rows, fans = self.batch * self.tiles[0], (self.fan_in, self.fan_out)
        if self.transformed:
            values = self.rank * max(fans)
        elif self.tile == 1 and (self.patch == 1 or self.patch * self.fan_in <= self.fan_out):
            return 1, 1, rows  # the patches take no more room than a loop's copy of the output
        else:
            values = max(self.patch * self.fan_in, self.tile * self.fan_out)
        # Every chunk reads the whole kernel, so wide layers need more tiles than the cache holds.
        least = min(fans) // (self.group.order if self.group else 1)
        tiles = WIDE_TILES if self.wide else max(CHUNK_VALUES // values, min(least, WIDE_TILES))
        lanes = 1
        if self.group or (self.transformed and not self.wide):
            lanes = max(1, min(threads, rows, rows * self.tiles[1] * values // LANE_VALUES))
        elif not self.wide:
            tiles *= threads
        least = math.ceil(rows / lanes / math.ceil(tiles / self.tiles[1]))
        count = next((n for n in range(least, 2 * least) if rows % (n * lanes) == 0), least)
        return count, lanes, math.ceil(rows / (count * lanes))

    def cost(self) -> float:
        """Estimated time, in multiply-adds."""
        fan_in, fan_out, rounds = self.fan_in, self.fan_out, self.chunks(1)[0]
        weights = self.weights
        if self.group:
            order = self.group.order
            sizes = [block.basis.shape[:3] for block in blocks(self.group)]
            products = self.patch * fan_in // order
            products *= sum(n * r * d * _in_vectors(d * fan_out // order) for n, r, d in sizes)
            moves = FOURIER_COST * (self.patch * fan_in + fan_out)
            kernel, weights = SPECTRUM_COST, weights // order
        elif self.transformed:
            products = self.rank * fan_in * _in_vectors(fan_out)
            moves = self.rank * fan_out * PRODUCT_COST
            for fan, last, side in (
                (fan_in, self.rank, self.columns.step),
                (fan_out, self.tile, self.columns.tile),
            ):
                moves += MIX_COST * fan * (last + self.rows.rank * side)
                short = fan * self.columns.rank < SHORT_SUM
                moves += last * (SHORT_MIX_COST * fan if short else MIX_COST * max(0, 32 - fan))
            kernel = POINT_COST * (rounds if self.wide else 1)
        else:
            products = self.patch * fan_in * _in_vectors(self.tile * fan_out)
            moves = self.patch * fan_in * GATHER_COST
            moves += self.tile * fan_out * (PRODUCT_COST + COPY_COST * (rounds > 1))
            kernel = PATCH_WEIGHT_COST * (self.tile > 1)
        # A second thread halves the time of the products, and does little for the rest.
        tiles = self.batch * math.prod(self.tiles)
        return tiles * products + (tiles * moves + kernel * weights) * min(threads(), 2)


def covers(conv: Convolution, fan_in: int, fan_out: int) -> bool:
    """Whether any tuned route computes this. Of grouped layers, only plain depthwise ones."""
    steps = [sum(n > 1 for n in (a.stride, a.dilation, a.spread)) for a in conv.axes]
    if conv.groups == 1:
        return max(steps) <= 1
    small = math.prod(axis.taps for axis in conv.axes) <= MAX_DEPTHWISE_TAPS
    return len(steps) == 2 and small and not any(steps) and conv.groups == fan_in == fan_out


def xla_is_faster(axes: Axes, batch: int, fan_in: int, fan_out: int) -> bool:
    """Whether XLA's own forward pass wins: on few channels or with strides, where tiles save least.

    The limits come from races on random shapes.
    """
    window = fan_in * axes[0].taps * axes[1].taps
    patches = batch * axes[0].outputs * axes[1].outputs * window
    if len(axes) == 3 or any(a.spread > 1 or a.dilation > 1 or a.inputs < a.taps for a in axes):
        return False
    cost = choose(axes, batch, fan_in, fan_out).cost()
    if min(fan_in, fan_out) > 32:
        strided = any(a.stride > 1 for a in axes)
        return strided and threads() > 1 and cost > 1.35 * patches * _in_vectors(fan_out)
    if fan_in == 1 or window <= min(fan_out, 50):  # one small product
        return False
    if threads() == 1 and (fan_in < 12 or window < 100 or (fan_out >= 64 and patches > 2**23)):
        return False
    share = cost / (patches * (_in_vectors(fan_out) + 12))
    return fan_out < 8 or share > (0.85 if fan_out > 16 or threads() == 1 else 0.5)


def gradients_share_tiles(fan_in: int, fan_out: int) -> bool:
    """Whether both gradients should come from tiles of the output's gradient.

    That saves a copy, unless the input has far fewer channels, and so far smaller tiles.
    """
    return fan_in >= 64 or fan_out < 4 * fan_in


def xla_is_faster_backwards(axes: Axes, fan_in: int, fan_out: int) -> bool:
    """Whether XLA's own gradient of the input wins: when many channels go back to few."""
    fits = len(axes) == 2 and all(a.inputs >= a.taps and a.dilation == 1 for a in axes)
    return fits and fan_out >= 32 and not gradients_share_tiles(fan_in, fan_out)


def _runs(*axes: Axis) -> range:
    """The lengths of tile that all these axes allow. A dilated kernel has no fast algorithm."""
    return range(1, 2 if any(axis.dilation > 1 for axis in axes) else MAX_RUN + 1)


def candidates(axes: Axes, batch: int, fan_in: int, fan_out: int) -> list[Plan]:
    """Every size of tile, with and without transforms."""
    found = []
    for run in _runs(*axes):
        rows, columns = (algorithm(axis, run) for axis in axes)
        tiles = math.ceil(axes[0].outputs / rows.tile), math.ceil(axes[1].outputs / columns.tile)
        found += [Plan(rows, columns, t, tiles, batch, fan_in, fan_out) for t in (False, True)]
    return found


@functools.lru_cache(maxsize=1024)
def choose(axes: Axes, batch: int, fan_in: int, fan_out: int, group: Group | None = None) -> Plan:
    """The plan of least estimated cost. Given a `Convolution`'s group, it may use that."""
    found = candidates(axes, batch, fan_in, fan_out)
    best = min(found, key=Plan.cost)
    if not (group and 1 < group.order <= MAX_ORDER) or any(axis.spread > 1 for axis in axes):
        return best
    fourier, stack = found[0]._replace(group=group), found[0].weights
    wide = min(fan_in, fan_out) >= LEAST_FIELDS * group.order
    return fourier if wide and fourier.cost() < best.cost() + STACK_COST * stack else best


@functools.lru_cache(maxsize=1024)
def along_depth(axes: Axes, batch: int, fan_in: int, fan_out: int) -> tuple[Algorithm, int, float]:
    """The best fast algorithm for the depth of volumes, its number of tiles, and the whole cost."""
    depth, *plane = axes
    inputs = fan_in * math.prod(axis.inputs for axis in plane)
    outputs = fan_out * math.prod(axis.outputs for axis in plane)
    found = []
    for run in _runs(depth):
        fast = algorithm(depth, run)
        slabs = math.ceil(depth.outputs / fast.tile)
        moves = fast.rank * (MIX_COST * inputs + COPY_COST * outputs)
        moves += fast.tile * MIX_COST * outputs
        products = fast.rank * choose(tuple(plane), batch * slabs, fan_in, fan_out).cost()
        found.append((fast, slabs, products + batch * slabs * moves * min(threads(), 2)))
    return min(found, key=lambda option: option[2])


def folds_depth(axes: Axes, batch: int, fan_in: int, fan_out: int) -> bool:
    """Whether folding a volume's depth taps into its channels costs less than `along_depth`."""
    depth, *plane = axes
    slices, channels = batch * depth.outputs, depth.taps * fan_in
    moves = COPY_COST * slices * channels * math.prod(axis.inputs for axis in plane)
    cost = choose(tuple(plane), slices, channels, fan_out).cost() + moves * min(threads(), 2)
    return depth.taps == 1 or cost < along_depth(axes, batch, fan_in, fan_out)[2]
