"""A group convolution as smaller matrix products, by the group's Fourier transform.

A 1x1 layer is `y[g] = sum_h x[h] K[inverse(g) h]`. For an irreducible representation `R`, the
matrices `X = sum_h x[h] R(h)` and `Y` likewise satisfy `Y = X sum_u K[u] R(u).T`. So the stack's
`G * G` products of fields shrink to 12 of 64 for p4m, and 6 of 16 for p4. A larger kernel is the
same on patches, if each orientation reads its patch at offsets that are turned as it is.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gequiv_jax.backends.irreps import Blocks, blocks, turned_taps
from gequiv_jax.groups import Group


@jax.jit(static_argnums=(1, 2))
def spectrum(kernel: Array, group: Group, adjoint: bool = False) -> list[Array]:
    """A base kernel `[k, k, G, Ci, Co]` as `[n, d * k * k * Ci, d * Co]` for each dimension.

    The `adjoint` is that of the transposed convolution, from `Co` fields to `Ci`.
    """
    size, order = len(kernel), group.order
    if adjoint:
        taps, turns = np.arange(size * size)[::-1], group.inverses[:, None]
    else:
        taps, turns = turned_taps(group, size), np.arange(order)[:, None]
    kernel = kernel.reshape(-1, *kernel.shape[3:])[taps * order + turns]
    rule = "nucb,usoi->nbsico" if adjoint else "nucb,usio->nbsico"
    found = (
        jnp.einsum(rule, b.matrices.astype(kernel.dtype), kernel, precision="highest")
        for b in blocks(group)
    )
    return [k.reshape(len(k), -1, k.shape[-2] * k.shape[-1]) for k in found]


def encode(x: Array, block: Blocks, apart: Callable[[Callable[[], Array]], Array]) -> Array:
    """`[P, G, C]` to `[n, rows * P, d * C]`, by sums of slices, which need no transpose.

    The sums run within the backend's `apart`.
    """

    def mixed(weights: np.ndarray) -> Array:
        terms = (float(w) * x[:, h] for h, w in enumerate(weights) if w)
        return functools.reduce(jnp.add, terms)

    rows = block.basis.reshape(-1, *block.basis.shape[2:])
    y = apart(lambda: jnp.stack([jnp.stack(list(map(mixed, row)), 1) for row in rows]))
    return y.reshape(len(block.basis), -1, y.shape[2] * y.shape[3])


def decode(parts: Sequence[Array], group: Group) -> Array:
    """The inverse of `encode`, from all its parts."""
    terms = []
    for y, (basis, _) in zip(parts, blocks(group), strict=True):
        basis = basis.reshape(-1, *basis.shape[2:]).astype(y.dtype)
        columns = jnp.split(y.reshape(len(basis), -1, y.shape[-1]), basis.shape[1], -1)
        for j, b in np.ndindex(basis.shape[:2]):
            terms.append(basis[j, b, :, None] * columns[b][j, :, None])
    return functools.reduce(jnp.add, terms)
