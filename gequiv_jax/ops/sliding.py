"""Turns a layer's strides and padding into the one ordinary convolution that a backend computes."""

import dataclasses
import functools
import math

import jax.numpy as jnp
from jax import Array, lax

from gequiv_jax import backends, shapes
from gequiv_jax.backends import Axis, Convolution
from gequiv_jax.groups import Group
from gequiv_jax.ops.kernels import expand_kernel
from gequiv_jax.ops.pool import neighbour_mean, subsample
from gequiv_jax.ops.sampling import Padding, Sampling, Size, sample

_EXTENSIONS = {"CIRCULAR": "wrap", "REFLECT": "reflect"}


def swap_blocks(array: Array, outer: int, inner: int) -> Array:
    """Reorders channels `[outer, inner, rest]` as `[inner, outer, rest]`."""
    if 1 in (outer, inner):
        return array
    blocks = array.reshape(*array.shape[:-1], outer, inner, array.shape[-1] // (outer * inner))
    return blocks.swapaxes(-3, -2).reshape(array.shape)


@dataclasses.dataclass(frozen=True)
class Stack:
    """A base kernel to its stack, with the outputs of each of `sets` sets of fields together."""

    group: Group
    sets: int = 1

    def __call__(self, kernel: Array) -> Array:
        return swap_blocks(expand_kernel(kernel, self.group), self.group.order, self.sets)


def _operands(x: Array, kernel: Array, sets: int, dims: int) -> tuple[Array, Array]:
    """Checks an image against its kernel, and gives both one float type and `x` one batch axis."""
    channels, rank = math.prod(kernel.shape[dims:-1]) * sets, dims + 1
    expected = f"channels last, [..., {shapes.spatial(dims)}, C={channels}]"
    shapes.check(x, (..., *[None] * dims, channels), expected)
    dtype = jnp.result_type(x, kernel, float)
    flat = jnp.asarray(x, dtype).reshape(math.prod(x.shape[:-rank]), *x.shape[-rank:])
    return flat, jnp.asarray(kernel, dtype)


def _zeros(x: Array, kernel: Array, stack: Stack | None, sizes: list[int]) -> Array:
    """The result for an input that has no values."""
    channels = kernel.shape[-1] * (stack.group.order if stack else 1)
    return jnp.zeros((*x.shape[: -len(sizes) - 1], *sizes, channels), kernel.dtype)


def _extend(
    x: Array, samplings: list[Sampling], windows: list[int], mode: str, centered: bool
) -> tuple[Array, list[Sampling]]:
    """Fills what "SAME" would pad with the image's own pixels, and gives what is left to crop."""
    if not centered:  # Flax pads these by the window alone, whatever the stride
        samplings = [
            s._replace(before=(w - 1) // 2, after=s.before + s.after - (w - 1) // 2)
            for s, w in zip(samplings, windows, strict=True)
        ]
    pads = [(max(s.before, 0), max(s.after, 0)) for s in samplings]
    crops = [s._replace(before=min(s.before, 0), after=min(s.after, 0)) for s in samplings]
    return jnp.pad(x, [(0, 0), *pads, (0, 0)], mode), crops


def slide(
    x: Array,
    kernel: Array,
    stack: Stack | None,
    strides: Size,
    padding: Padding,
    dilation: Size,
    sets: int,
    centered: bool,
    precision: lax.PrecisionLike,
) -> Array:
    """`ops.conv`, with the kernel or, if there is a `stack`, with its stack."""
    dims = stack.group.dims if stack else kernel.ndim - 2
    flat, kernel = _operands(x, kernel, sets, dims)
    strides = shapes.each(strides, "strides", dims)
    dilation = shapes.each(dilation, "dilation", dims)
    windows = [(k - 1) * d + 1 for k, d in zip(kernel.shape[:dims], dilation, strict=True)]
    mode = _EXTENSIONS.get(padding) if isinstance(padding, str) else None
    samplings = sample(flat.shape[1:-1], windows, strides, "SAME" if mode else padding, centered)
    if 0 in x.shape:
        return _zeros(x, kernel, stack, [s.outputs for s in samplings])
    if mode:
        flat, samplings = _extend(flat, samplings, windows, mode, centered)
    if max(windows) == 1 and max(strides) > 1:
        flat = backends.apart(functools.partial(subsample, flat, samplings, strides))
        strides = (1,) * dims
        samplings = [Sampling(s.outputs, 0, 0, False) for s in samplings]
    flat = neighbour_mean(flat, [(s.before, s.after) if s.widened else None for s in samplings])
    axes = tuple(
        Axis(size, s.outputs, taps, 0 if s.widened else s.before, stride, gap)
        for size, s, taps, stride, gap in zip(
            flat.shape[1:-1], samplings, kernel.shape[:dims], strides, dilation, strict=True
        )
    )
    square = (dims, kernel.ndim, sets) == (2, 5, 1) and kernel.shape[0] == kernel.shape[1]
    group = stack.group if stack and square and (stack.group.on_grid or len(kernel) == 1) else None
    y = backends.convolve(flat, kernel, Convolution(axes, sets, precision, stack, group))
    return y.reshape(*x.shape[: -dims - 1], *y.shape[1:])


def spread(
    x: Array,
    kernel: Array,
    stack: Stack | None,
    strides: Size,
    output_size: Size | None,
    precision: lax.PrecisionLike,
) -> Array:
    """`ops.conv_transpose`, with the kernel or, if there is a `stack`, with its stack."""
    dims = stack.group.dims if stack else kernel.ndim - 2
    flat, kernel = _operands(x, kernel, 1, dims)
    strides, sizes = shapes.each(strides, "strides", dims), flat.shape[1:-1]
    outputs = [size * stride for size, stride in zip(sizes, strides, strict=True)]
    if output_size is not None:
        outputs = list(shapes.each(output_size, "output_size", dims))
    if 0 in x.shape:
        return _zeros(x, kernel, stack, outputs)
    axes, pads = [], []
    for size, wanted, taps, stride in zip(
        sizes, outputs, kernel.shape[:dims], strides, strict=True
    ):
        before, odd = divmod(wanted + taps - 2 - (size - 1) * stride, 2)
        axes.append(Axis(size, wanted + odd, taps, before + odd, spread=stride))
        pads.append((0, 0) if odd else None)
    y = backends.convolve(flat, kernel, Convolution(tuple(axes), 1, precision, stack))
    y = neighbour_mean(y, pads)
    return y.reshape(*x.shape[: -dims - 1], *y.shape[1:])
