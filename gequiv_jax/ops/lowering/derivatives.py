"""Derivatives of the tiled convolution.

Autodiff would turn its gathers into slow scatters, and a custom VJP would forbid forward mode.
So the tangent is a primitive, whose transpose is another tiled convolution.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from gequiv_jax.ops.lowering.native import reference
from gequiv_jax.ops.lowering.plans import Axes, gradients_share_tiles, xla_is_faster
from gequiv_jax.ops.lowering.tiled import correlate

Moving = tuple[bool, bool]


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def tiled_conv(x: Array, kernel: Array, axes: Axes) -> Any:
    """`[N, H, W, Ci]` with `[kh, kw, Ci, Co]`, differentiable in both modes to any order."""
    if xla_is_faster(axes, len(x), *kernel.shape[2:]):
        return reference(x, kernel, axes)
    return correlate(x, kernel, None, axes)[0]


def _jvp(axes: Axes, primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> tuple[Any, Any]:
    moving = tuple(not isinstance(t, SymbolicZero) for t in tangents)
    given = [t for t in tangents if not isinstance(t, SymbolicZero)]
    return tiled_conv(*primals, axes), _tangent_p.bind(*primals, *given, axes=axes, moving=moving)


def _tangent(x: Array, kernel: Array, *tangents: Array, axes: Axes, moving: Moving) -> Array:
    pairs = [(tangents[0], kernel)] * moving[0] + [(x, tangents[-1])] * moving[1]
    return functools.reduce(jnp.add, (tiled_conv(*pair, axes) for pair in pairs))


def _shape(x: Any, kernel: Any, *_: Any, axes: Axes, moving: Moving) -> Any:
    shape = x.shape[0], axes[0].outputs, axes[1].outputs, kernel.shape[3]
    return x.update(shape=shape, weak_type=False)


def _transpose(dy: Any, x: Array, kernel: Array, *tangents: Any, axes: Axes, moving: Moving) -> Any:
    def flip(w: Array) -> Array:
        return w[::-1, ::-1].swapaxes(2, 3)

    dy = ad.instantiate_zeros(dy)
    adjoint = axes[0].adjoint(), axes[1].adjoint()
    if all(moving) and gradients_share_tiles(*kernel.shape[2:]):
        dx, dw = correlate(dy, flip(kernel), x, adjoint)
        # Without the barrier, XLA defers work on each kernel gradient and keeps its buffers.
        found = lax.optimization_barrier([dx, flip(dw)])
    else:
        found = [tiled_conv(dy, flip(kernel), adjoint)] if moving[0] else []
        found += [correlate(x, kernel, dy, axes, output=False)[1]] if moving[1] else []
    wanted = map(ad.is_undefined_primal, tangents)
    return [
        None,
        None,
        *(value if want else None for value, want in zip(found, wanted, strict=True)),
    ]


def _second_jvp(primals: Any, tangents: Any, **params: Any) -> Any:
    tangents = tuple(map(ad.instantiate_zeros, tangents))
    return jax.jvp(functools.partial(_tangent, **params), tuple(primals), tangents)


def _batch(args: Any, dims: Any, **params: Any) -> tuple[Array, int]:
    mapped = {i: jnp.moveaxis(args[i], dim, 0) for i, dim in enumerate(dims) if dim is not None}

    def one(slices: dict[int, Array]) -> Array:
        return _tangent_p.bind(*(slices.get(i, arg) for i, arg in enumerate(args)), **params)

    return lax.map(one, mapped), 0


tiled_conv.defjvp(_jvp, symbolic_zeros=True)
_tangent_p = Primitive("gequiv_conv_tangent")
_tangent_p.def_impl(_tangent)
_tangent_p.def_abstract_eval(_shape)
mlir.register_lowering(_tangent_p, mlir.lower_fun(_tangent, multiple_results=False))
ad.primitive_jvps[_tangent_p] = _second_jvp
ad.primitive_transposes[_tangent_p] = _transpose
batching.primitive_batchers[_tangent_p] = _batch
