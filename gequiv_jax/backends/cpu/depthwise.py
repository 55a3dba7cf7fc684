"""Convolutions of each channel by itself, as sums of shifted slices.

XLA's own is some twenty times slower on a CPU.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gequiv_jax.backends.convolution import Axes
from gequiv_jax.backends.cpu import fences, windows
from gequiv_jax.backends.cpu.windows import Windows

# The side of the blocks of the output's gradient. Each of a block's pixels is a term to compile.
BLOCK = 7


def _slide(x: Array, kernel: Array) -> Array:
    """`[N, H, W, C]` with `[1 or N, h, w, C]`, unpadded, in one fused pass."""
    taps = kernel.shape[1:3]
    height, width = (size - n + 1 for size, n in zip(x.shape[1:3], taps, strict=True))
    terms = (
        x[:, i : i + height, j : j + width] * kernel[:, i : i + 1, j : j + 1]
        for i, j in np.ndindex(taps)
    )
    return functools.reduce(jnp.add, terms)


@jax.jit(static_argnames="axes")
def convolve(x: Array, kernel: Array, axes: Axes) -> Array:
    """`[N, H, W, C]` with `[kh, kw, 1, C]`, at a stride of 1."""
    pads = (0, 0, 0), *((axis.before, axis.after, 0) for axis in axes), (0, 0, 0)
    x, kernel = fences.apart(lambda: (lax.pad(x, x.dtype.type(0), pads), kernel[None, :, :, 0]))
    return fences.apart(lambda: _slide(x, kernel))


@jax.jit(static_argnames="axes")
def kernel_gradient(x: Array, dy: Array, axes: Axes) -> Array:
    """The sum over blocks of `dy` of each block slid over the input that it read."""
    sides = [min(BLOCK, axis.outputs) for axis in axes]
    filled = [
        Windows(np.arange(side), side, math.ceil(axis.outputs / side))
        for axis, side in zip(axes, sides, strict=True)
    ]
    read = [
        w._replace(offsets=np.arange(w.step + axis.taps - 1) - axis.before)
        for axis, w in zip(axes, filled, strict=True)
    ]

    def add(total: Array, strip: Array) -> tuple[Array, None]:
        patches, blocks = (
            windows.gather(values, (rows, columns), strip[None]).reshape(
                columns.number, len(rows.offsets), len(columns.offsets), -1
            )
            for values, (rows, columns) in ((x, read), (dy, filled))
        )
        return total + fences.apart(lambda: _slide(patches, blocks)), None

    zeros = jnp.zeros((filled[1].number, axes[0].taps, axes[1].taps, x.shape[3]), x.dtype)
    strips = jnp.arange(len(x) * filled[0].number, dtype=jnp.int32)
    return lax.scan(add, zeros, strips)[0].sum(0)[:, :, None]
