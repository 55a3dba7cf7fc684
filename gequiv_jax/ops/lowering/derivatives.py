"""The tiled convolution as a JAX primitive, with its derivatives and its rule for `vmap`.

Autodiff would turn its gathers into slow scatters, and a custom VJP would forbid forward mode.
So the tangent is a primitive too, whose transpose is another tiled convolution.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from gequiv_jax.ops.lowering import plans
from gequiv_jax.ops.lowering.native import reference
from gequiv_jax.ops.lowering.plans import Axes
from gequiv_jax.ops.lowering.tiled import correlate

Moving = tuple[bool, bool]


def tiled_conv(x: Array, kernel: Array, axes: Axes) -> Array:
    """`[N, H, W, Ci]` with `[kh, kw, Ci, Co]`, differentiable in both modes to any order."""
    return _conv_p.bind(x, kernel, axes=axes)


def _conv(x: Array, kernel: Array, *, axes: Axes) -> Any:
    if plans.xla_is_faster(axes, len(x), *kernel.shape[2:]):
        return reference(x, kernel, axes)
    return correlate(x, kernel, None, axes)[0]


def _jvp(primals: Any, tangents: Any, *, axes: Axes) -> tuple[Array, Array]:
    moving = tuple(not isinstance(t, ad.Zero) for t in tangents)
    given = [t for t in tangents if not isinstance(t, ad.Zero)]
    y = _conv_p.bind(*primals, axes=axes)
    return y, _tangent_p.bind(*primals, *given, axes=axes, moving=moving)


def _tangent(x: Array, kernel: Array, *tangents: Array, axes: Axes, moving: Moving) -> Array:
    pairs = [(tangents[0], kernel)] * moving[0] + [(x, tangents[-1])] * moving[1]
    return functools.reduce(jnp.add, (tiled_conv(*pair, axes) for pair in pairs))


def _second_jvp(primals: Any, tangents: Any, **params: Any) -> Any:
    tangents = tuple(map(ad.instantiate_zeros, tangents))
    return jax.jvp(functools.partial(_tangent, **params), tuple(primals), tangents)


def _transpose(dy: Any, x: Array, kernel: Array, *tangents: Any, axes: Axes, moving: Moving) -> Any:
    def flip(w: Array) -> Array:
        return w[::-1, ::-1].swapaxes(2, 3)

    dy = ad.instantiate_zeros(dy)
    adjoint = axes[0].adjoint(), axes[1].adjoint()
    if all(moving) and plans.gradients_share_tiles(*kernel.shape[2:]):
        dx, dw = correlate(dy, flip(kernel), x, adjoint)
        # Without the barrier, XLA defers work on each kernel gradient and keeps its buffers.
        found = lax.optimization_barrier([dx, flip(dw)])
    else:
        native = plans.xla_is_faster_backwards(axes, *kernel.shape[2:])
        back: Callable[..., Array] = reference if native else tiled_conv
        found = [back(dy, flip(kernel), adjoint)] if moving[0] else []
        found += [correlate(x, kernel, dy, axes, output=False)[1]] if moving[1] else []
    wanted = map(ad.is_undefined_primal, tangents)
    return [
        None,
        None,
        *(value if want else None for value, want in zip(found, wanted, strict=True)),
    ]


def _shape(x: Any, kernel: Any, *_: Any, axes: Axes, **__: Any) -> Any:
    shape = x.shape[0], axes[0].outputs, axes[1].outputs, kernel.shape[3]
    return x.update(shape=shape, weak_type=False)


def _batch(primitive: Primitive, args: Any, dims: Any, **params: Any) -> tuple[Array, int]:
    mapped = {i: jnp.moveaxis(args[i], dim, 0) for i, dim in enumerate(dims) if dim is not None}

    def one(slices: dict[int, Array]) -> Array:
        return primitive.bind(*(slices.get(i, arg) for i, arg in enumerate(args)), **params)

    images = {0, 2} if params.get("moving", [False])[0] else {0}
    if set(mapped) != images:
        return lax.map(one, mapped), 0
    (rows, columns), (count, batch) = params["axes"], mapped[0].shape[:2]
    outputs = count * batch * rows.outputs * columns.outputs * args[1].shape[3]
    if max(mapped[0].size, outputs) >= plans.MAX_VALUES:
        return lax.map(one, mapped), 0
    y = one({i: lax.collapse(x, 0, 2) for i, x in mapped.items()})
    return y.reshape(count, batch, *y.shape[1:]), 0


def _primitive(name: str, function: Callable[..., Array], jvp: Callable[..., Any]) -> Primitive:
    primitive = Primitive(name)
    primitive.def_impl(function)
    primitive.def_abstract_eval(_shape)
    mlir.register_lowering(primitive, mlir.lower_fun(function, multiple_results=False))
    ad.primitive_jvps[primitive] = jvp
    batching.primitive_batchers[primitive] = functools.partial(_batch, primitive)
    return primitive


_conv_p = _primitive("gequiv_conv", _conv, _jvp)
_tangent_p = _primitive("gequiv_conv_tangent", _tangent, _second_jvp)
ad.primitive_transposes[_tangent_p] = _transpose
