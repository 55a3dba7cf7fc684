"""What the primitives become: tuned code on a CPU, and the reference on any other platform."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from gequiv_jax.backends import xla
from gequiv_jax.backends.convolution import Axes, Convolution
from gequiv_jax.backends.cpu import depthwise, fences, plans, tiled, volumes

# The gradients of the input and of the kernel, where they are wanted.
Gradients = tuple[Array | None, Array | None]


class Layer(NamedTuple):
    """A convolution, with the shapes that its pullback cannot tell from its operands."""

    conv: Convolution
    kernel_shape: tuple[int, ...]
    fan_in: int
    fan_out: int

    @classmethod
    def of(cls, x: Array, kernel: Array, conv: Convolution) -> Layer | None:
        """The layer of these operands, if it is of a kind that the tuned code covers."""
        symbolic = any(map(jax.export.is_symbolic_dim, (*x.shape, *kernel.shape)))
        if symbolic or x.dtype not in (jnp.float32, jnp.float64):
            return None
        y = jax.eval_shape(functools.partial(xla.convolve, conv=conv), x, kernel)
        fans = x.shape[-1], y.shape[-1]
        return cls(conv, kernel.shape, *fans) if plans.covers(conv, *fans) else None

    def makes_stack(self, batch: int) -> bool:
        """Whether its route needs the ordinary kernel."""
        sizes, group = (batch, self.fan_in, self.fan_out), self.conv.group
        return not (group and all(sizes) and plans.choose(self.conv.axes, *sizes, group).group)

    def folds_depth(self, batch: int) -> bool:
        """Whether it is a layer of volumes that is best computed as one of images."""
        axes, fans = self.conv.axes, (self.fan_in, self.fan_out)
        if len(axes) == 2:
            return False
        return not self.can_tile(batch) or plans.folds_depth(axes, batch, *fans)

    def input_shape(self, batch: int) -> tuple[int, ...]:
        return batch, *(axis.inputs for axis in self.conv.axes), self.fan_in

    def output_shape(self, batch: int) -> tuple[int, ...]:
        return batch, *(axis.outputs for axis in self.conv.axes), self.fan_out

    @property
    def adjoint(self) -> Axes:
        """The axes of the convolution that gives the input's gradient."""
        return tuple(axis.adjoint() for axis in self.conv.axes)

    def can_tile(self, batch: int) -> bool:
        """Whether the loops can index a batch of this size."""
        sizes = map(math.prod, (self.input_shape(batch), self.output_shape(batch)))
        known = not jax.export.is_symbolic_dim(batch)
        # A volume's output is held at each point of its depth's algorithm, in whole tiles.
        copies = plans.MAX_RUN * self.conv.axes[0].taps if len(self.conv.axes) == 3 else 1
        return known and all(0 < copies * size < plans.MAX_VALUES for size in sizes)


def plain(x: Array, kernel: Array, layer: Layer) -> Array:
    """The convolution by the reference."""
    return xla.convolve(x, kernel, layer.conv)


def plain_pullback(dy: Array, x: Array | None, kernel: Array | None, layer: Layer) -> Gradients:
    """By the reference: the input's gradient if given a `kernel`, and the kernel's if given `x`."""
    dx = dw = None
    if kernel is not None:
        like = jax.ShapeDtypeStruct(layer.input_shape(dy.shape[0]), dy.dtype)
        (dx,) = jax.linear_transpose(lambda x: plain(x, kernel, layer), like)(dy)
    if x is not None:
        like = jax.ShapeDtypeStruct(layer.kernel_shape, dy.dtype)
        (dw,) = jax.linear_transpose(lambda k: plain(x, k, layer), like)(dy)
    return dx, dw


def _ready(x: Array) -> Array:
    """A zero that exists only once `x` does.

    What depends on a kernel alone, XLA would make at the start of a step, for all layers at once.
    Added to the kernel, this delays that work until its result can stay in cache.
    """
    # Given the whole array, XLA may compute it a second time for the fence.
    return fences.zero_after([x[(0,) * x.ndim]]).astype(x.dtype)


def _stack(kernel: Array, ready: ArrayLike, conv: Convolution, plan: plans.Plan | None) -> Array:
    """The ordinary kernel, after `ready` if anything is made of it outside a loop."""
    as_given = conv.stack is None and (plan is None or plan.wide)
    return kernel if as_given else conv.expand(kernel + ready)


def _flip(kernel: Array) -> Array:
    return lax.rev(kernel, range(kernel.ndim - 2)).swapaxes(-2, -1)


def tuned(x: Array, kernel: Array, layer: Layer, delay: bool = True) -> Array:
    """The convolution by the fastest known route. Work on the kernel may `delay` for the input."""
    if not layer.can_tile(x.shape[0]):
        return plain(x, kernel, layer)
    conv, sizes = layer.conv, (len(x), layer.fan_in, layer.fan_out)
    if conv.groups > 1:
        return depthwise.convolve(x, conv.expand(kernel), conv.axes)
    ready = _ready(x)
    late = ready if delay else np.zeros((), x.dtype)
    if len(conv.axes) == 3:
        return volumes.correlate(x, conv.expand(kernel + late), None, ready, conv.axes)[0]
    in_tiles = not (conv.pointwise or plans.xla_is_faster(conv.axes, *sizes))
    plan = plans.choose(conv.axes, *sizes, conv.group)
    if plan.group:
        return tiled.correlate(x, kernel + late, None, ready, conv.axes, group=plan.group)[0]
    stack = _stack(kernel, late, conv, plan if in_tiles else None)
    if in_tiles:
        return tiled.correlate(x, stack, None, ready, conv.axes)[0]
    if conv.pointwise:
        return jnp.matmul(x, stack[0, 0], precision=conv.precision)
    return xla.convolve(x, stack, conv._replace(stack=None, group=None))


def _tiled_pullback(dy: Array, x: Array | None, kernel: Array | None, layer: Layer) -> Gradients:
    """The gradients of the input and of the stack. The first is the adjoint convolution."""
    axes, fans = layer.conv.axes, (layer.fan_in, layer.fan_out)
    adjoint, backwards = layer.adjoint, (len(dy), *fans[::-1])
    ready, dx, dw = _ready(dy), None, None
    correlate = volumes.correlate if len(axes) == 3 else tiled.correlate
    if kernel is not None:
        flipped = _flip(layer.conv.expand(kernel + ready))
        if x is not None and plans.gradients_share_tiles(*fans):
            dx, dw = correlate(dy, flipped, x, ready, adjoint)
            # Without the barrier, XLA defers work on each kernel gradient and keeps its buffers.
            return lax.optimization_barrier((dx, _flip(dw)))
        if plans.xla_is_faster_backwards(axes, *fans) or plans.xla_is_faster(adjoint, *backwards):
            dx = xla.convolve(dy, flipped, Convolution(adjoint, precision=layer.conv.precision))
        else:
            dx = correlate(dy, flipped, None, ready, adjoint)[0]
    if x is not None:
        unread = jnp.zeros((*(axis.taps for axis in axes), *fans), dy.dtype)
        dw = correlate(x, unread, dy, ready, axes, output=False)[1]
    return dx, dw


def _fourier_pullback(
    dy: Array, x: Array | None, kernel: Array | None, layer: Layer
) -> Gradients | None:
    """The gradients, if the Fourier route suits the adjoint or at least the layer itself."""
    axes, fans, group = layer.conv.axes, (layer.fan_in, layer.fan_out), layer.conv.group
    if kernel is not None and plans.choose(layer.adjoint, len(dy), *fans[::-1], group).group:
        ready = _ready(dy)
        found = tiled.correlate(
            dy, kernel + ready, x, ready, layer.adjoint, group=group, adjoint=True
        )
        return lax.optimization_barrier(found)
    if x is not None and plans.choose(axes, len(dy), *fans, group).group:
        unread = jnp.zeros(layer.kernel_shape, dy.dtype)
        dx = None if kernel is None else tuned_pullback(dy, None, kernel, layer)[0]
        return dx, tiled.correlate(x, unread, dy, _ready(dy), axes, False, group)[1]
    return None


def tuned_pullback(dy: Array, x: Array | None, kernel: Array | None, layer: Layer) -> Gradients:
    """`plain_pullback` by the fastest known route."""
    conv, dx, dw = layer.conv, None, None
    if not layer.can_tile(dy.shape[0]):
        return plain_pullback(dy, x, kernel, layer)
    if conv.group and (found := _fourier_pullback(dy, x, kernel, layer)):
        return found
    if conv.groups > 1:
        if kernel is not None:
            dx = depthwise.convolve(dy, conv.expand(kernel)[::-1, ::-1], layer.adjoint)
        dw = None if x is None else depthwise.kernel_gradient(x, dy, conv.axes)
    elif conv.pointwise:
        if kernel is not None:
            matrix = _stack(kernel, _ready(dy), conv, None)[0, 0]
            dx = jnp.tensordot(dy, matrix, (3, 1), precision=conv.precision)
        if x is not None:
            pixels = 0, 1, 2
            dw = jnp.tensordot(dy, x, (pixels, pixels), precision=conv.precision).T[None, None]
    else:
        dx, dw = _tiled_pullback(dy, x, kernel, layer)
    if dw is not None:
        like = jax.ShapeDtypeStruct(layer.kernel_shape, dy.dtype)
        (dw,) = jax.linear_transpose(conv.expand, like)(dw)
    return dx, dw
