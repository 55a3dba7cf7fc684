"""Convolution on a GPU or TPU: XLA's own, or for a wide 1x1 layer the group's Fourier transform."""

import jax.numpy as jnp
from jax import Array

from gequiv_jax.backends import fourier, xla
from gequiv_jax.backends.convolution import Convolution
from gequiv_jax.backends.irreps import MAX_ORDER, blocks

# The transforms triple a layer's memory traffic. They repay it where a plain layer does this many
# multiply-adds for each value that it reads or writes.
LEAST_INTENSITY = 700


def by_fourier(x: Array, kernel: Array, conv: Convolution) -> Array:
    """A 1x1 group convolution as a smaller matrix product for each representation."""
    assert conv.group
    pixels, spectrum = x.reshape(-1, *kernel.shape[2:4]), fourier.spectrum(kernel, conv.group)
    products = [
        jnp.matmul(fourier.encode(pixels, block, xla.apart), part, precision=conv.precision)
        for block, part in zip(blocks(conv.group), spectrum, strict=True)
    ]
    return fourier.decode(products, conv.group).reshape(*x.shape[:-1], -1)


def convolve(x: Array, kernel: Array, conv: Convolution) -> Array:
    """The convolution, by the route that its shapes suit."""
    if conv.group and 1 < conv.group.order <= MAX_ORDER and conv.pointwise and x.size != 0:
        order, fan_in, fan_out = kernel.shape[2:]
        if order * fan_in * fan_out >= LEAST_INTENSITY * (fan_in + fan_out):
            return by_fourier(x, kernel, conv)
    return xla.convolve(x, kernel, conv)
