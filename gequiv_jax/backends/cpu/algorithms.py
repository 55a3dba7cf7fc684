"""One-dimensional bilinear algorithms for a tile of a convolution, built in float64 NumPy."""

import functools
from typing import NamedTuple

import numpy as np

from gequiv_jax.backends.convolution import Axis
from gequiv_jax.backends.cpu.windows import Windows

# Rounding error grows quickly with the number of interpolation points, so long kernels are cut.
MAX_POINTS = 7


class Algorithm(NamedTuple):
    """Tile `t` of the output is `decode @ ((kernel @ w) * (encode @ x[t * step + offsets]))`."""

    offsets: np.ndarray
    step: int
    encode: np.ndarray
    kernel: np.ndarray
    decode: np.ndarray

    @property
    def rank(self) -> int:
        """Multiplications for each tile."""
        return len(self.encode)

    @property
    def tile(self) -> int:
        """Outputs for each tile."""
        return len(self.decode)

    def windows(self, tiles: int) -> tuple[Windows, Windows]:
        """The windows of the input that these tiles read, and of the output that they fill."""
        read = Windows(self.offsets, self.step, tiles)
        return read, Windows(np.arange(self.tile), self.tile, tiles)


def toom_cook(outputs: int, taps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Winograd's minimal filter F(outputs, taps), as `(encode, kernel, decode)`."""
    size = outputs + taps - 1
    if taps == 1:
        return np.eye(size), np.ones((size, 1)), np.eye(size)
    if outputs == 1:
        return np.eye(size), np.eye(size), np.ones((1, size))
    # Points spread evenly over the projective line and drawn a little towards +-1 round
    # several times less than the usual small integers.
    angles = np.pi * np.arange(size) / size
    top, bottom = (
        np.sign(v) * np.abs(v.round(12)) ** 0.8 for v in (np.sin(angles), np.cos(angles))
    )

    def evaluate(length: int) -> np.ndarray:
        return top[:, None] ** np.arange(length) * bottom[:, None] ** np.arange(length)[::-1]

    return np.linalg.inv(evaluate(size)).T, evaluate(taps), evaluate(outputs).T


@functools.lru_cache(maxsize=1024)
def algorithm(axis: Axis, run: int) -> Algorithm:
    """Splits an axis into unit-stride phases and filters `run` outputs of each at once.

    Needs a stride or a spread of 1, and `run == 1` if the kernel is dilated.
    """
    phases = []
    for first in range(axis.spread):
        reach = first * axis.stride + np.arange(axis.taps) * axis.dilation - axis.before
        live = np.flatnonzero(reach % axis.spread == 0)
        for phase in (live[start :: axis.stride] for start in range(min(axis.stride, len(live)))):
            for taps in np.array_split(phase, -(-len(phase) // (MAX_POINTS + 1 - run))):
                samples = reach[taps] // axis.spread
                samples = np.append(samples, samples[-1] + axis.stride * np.arange(1, run))
                phases.append((first, taps, samples))
    offsets = np.unique(np.concatenate([samples for _, _, samples in phases]))
    encodes, kernels, decodes = [], [], []
    for first, taps, samples in phases:
        encode, kernel, decode = toom_cook(run, len(taps))
        encodes.append(encode @ (samples[:, None] == offsets))
        kernels.append(kernel @ np.eye(axis.taps)[taps])
        decodes.append(np.eye(run * axis.spread)[:, first :: axis.spread] @ decode)
    return Algorithm(
        offsets, run * axis.stride, np.vstack(encodes), np.vstack(kernels), np.hstack(decodes)
    )
