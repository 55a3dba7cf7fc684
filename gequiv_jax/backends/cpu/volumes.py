"""A convolution of volumes as convolutions of images, in two ways.

`by_slices` folds the depth taps into the channels. `correlate` runs a fast algorithm along the
depth, each of whose points is a convolution of images.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gequiv_jax.backends.convolution import Axes, Convolution
from gequiv_jax.backends.cpu import plans, tiled, transforms
from gequiv_jax.backends.cpu.windows import Windows


@dataclasses.dataclass(frozen=True)
class _Folded:
    """A convolution's ordinary kernel `[kd, kh, kw, Ci, Co]`, as `[kh, kw, kd * Ci, Co]`."""

    conv: Convolution

    def __call__(self, kernel: Array) -> Array:
        return lax.collapse(jnp.moveaxis(self.conv.expand(kernel), 0, 2), 2, 4)


def by_slices(convolve: Callable[..., Array], x: Array, kernel: Array, conv: Convolution) -> Array:
    """`conv` of `[N, D, H, W, Ci]`, by a function that convolves images."""
    depth, *plane = conv.axes
    pads = [(0, 0, 0), (depth.before, depth.after, depth.spread - 1), *[(0, 0, 0)] * 3]
    x, span = lax.pad(x, x.dtype.type(0), pads), (depth.outputs - 1) * depth.stride + 1
    starts = range(0, depth.window, depth.dilation)
    taps = jnp.concatenate([lax.slice_in_dim(x, i, i + span, depth.stride, 1) for i in starts], -1)
    flat = Convolution(tuple(plane), precision=conv.precision, stack=_Folded(conv))
    y = convolve(lax.collapse(taps, 0, 2), kernel, flat)
    return y.reshape(x.shape[0], depth.outputs, *y.shape[1:])


def correlate(
    x: Array, kernel: Array, cotangent: Array | None, ready: Array, axes: Axes, output: bool = True
) -> tuple[Any, Any]:
    """`tiled.correlate` for volumes."""
    depth, slabs, _ = plans.along_depth(axes, len(x), *kernel.shape[3:])
    sizes = axes[1:], len(x) * slabs, *kernel.shape[3:], None
    (read, filled), (rows, *row) = depth.windows(slabs), tiled.output_shape(sizes)

    def prepare(kernel: Array) -> Any:
        points = jnp.tensordot(depth.kernel.astype(x.dtype), kernel, 1, precision="highest")
        return jax.vmap(tiled.preparer(sizes))(points)

    def encode(volumes: Array, windows: Windows, matrix: np.ndarray, point: Array) -> Array:
        flat, strips = lax.collapse(volumes, 2, 4), jnp.arange(len(x) * slabs, dtype=jnp.int32)
        slices = transforms.encode_rows(flat, windows, matrix, strips, point[None])
        return slices.reshape(-1, *volumes.shape[2:])

    def at_point(y: Array | None, work: tuple[Array, Any]) -> Any:
        point, prepared = work
        dy = None if cotangent is None else encode(cotangent, filled, depth.decode.T, point)
        slices = encode(x, read, depth.encode, point)
        return tiled.in_rounds(slices, prepared, dy, ready, sizes, output, y, point * rows)

    def run(prepared: Any) -> Any:
        y = jnp.full((depth.rank * rows, *row), ready) if output else None
        return lax.scan(at_point, y, (jnp.arange(depth.rank, dtype=jnp.int32), prepared))

    y, change = tiled.with_prepared(run, prepare, kernel, cotangent is not None)
    if y is not None:
        firsts = np.arange(len(x) * slabs).reshape(-1, slabs) * plans.choose(*sizes).height
        y = transforms.decode_depth(y, depth.decode, firsts, axes[0].outputs, axes[1].outputs)
    return y, change
