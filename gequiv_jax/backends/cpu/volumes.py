"""A convolution of volumes as one of images, with the depth taps folded into the channels."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from gequiv_jax.backends.convolution import Convolution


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
