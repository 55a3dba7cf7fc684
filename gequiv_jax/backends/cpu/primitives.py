"""The convolution and its pullback as JAX primitives, with their derivatives and rules for `vmap`.

Autodiff would turn the tiles' gathers into slow scatters, and a custom VJP would forbid forward
mode. Both primitives are bilinear, so every derivative and transpose of one is again one of the
two. How they are computed is left to the lowering, which knows the platform.

`gequiv_conv(x0, kernel0, x1, kernel1, ...)` is a sum of convolutions. A tangent is one such sum,
so its transpose sees both gradients at once, and they can share their tiles.

`gequiv_conv_pullback(dy, [x], [kernel])` gives `[dx], [dkernel]`: the input's gradient if given
a kernel, and the kernel's if given an input.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from gequiv_jax.backends import xla
from gequiv_jax.backends.convolution import Convolution
from gequiv_jax.backends.cpu import lowerings, staging, volumes
from gequiv_jax.backends.cpu.lowerings import Gradients, Layer
from gequiv_jax.backends.placement import is_local

# Whether a pullback is given an input, and a kernel.
Given = tuple[bool, bool]

_conv_p, _pullback_p = Primitive("gequiv_conv"), Primitive("gequiv_conv_pullback")
_pullback_p.multiple_results = True


def convolve(x: Array, kernel: Array, conv: Convolution) -> Array:
    """The convolution, as our primitive if it is of a kind that the tuned code covers."""
    if not (is_local(x) and is_local(kernel) and (layer := Layer.of(x, kernel, conv))):
        return xla.convolve(x, kernel, conv)
    if layer.folds_depth(len(x)):
        return volumes.by_slices(convolve, x, kernel, conv)
    if not isinstance(kernel, jax.core.Tracer) and layer.makes_stack(len(x)):
        # The stack of a constant can be made once, when the program is traced.
        kernel, conv = conv.expand(kernel), conv._replace(stack=None, group=None)
    # The default precision is that of this call, which may be over when the program is lowered.
    default = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    precision = conv.precision or default or lax.Precision.DEFAULT
    conv = conv._replace(precision=tuple(precision) if isinstance(precision, list) else precision)
    layer = layer._replace(conv=conv, kernel_shape=kernel.shape)
    if staging.active.value:
        return lowerings.tuned(x, kernel, layer, delay=False)
    return _conv_p.bind(x, kernel, layer=layer)


def _present(value: Any) -> Any:
    """None for a symbolic zero, and for an operand that is being transposed."""
    return None if isinstance(value, ad.Zero) or ad.is_undefined_primal(value) else value


def _spread(values: Sequence[Any], places: Sequence[bool]) -> list[Any]:
    """The values at the true places, and None at the others."""
    remaining = iter(values)
    return [next(remaining) if place else None for place in places]


def _sum(terms: Sequence[tuple[Any, Any]], layer: Layer) -> Array | None:
    """The sum of the convolutions whose operands are both present."""
    operands = [v for term in terms if all(_present(v) is not None for v in term) for v in term]
    return _conv_p.bind(*operands, layer=layer) if operands else None


def _pullback(dy: Any, x: Any, kernel: Any, layer: Layer) -> list[Array | None]:
    """The gradients whose operands are present."""
    given = _present(x) is not None, _present(kernel) is not None
    if _present(dy) is None or not any(given):
        return [None, None]
    operands = itertools.compress((x, kernel), given)
    return _spread(_pullback_p.bind(dy, *operands, layer=layer, given=given), given[::-1])


def _conv_by(lowering: Callable[..., Array], *operands: Array, layer: Layer) -> Array:
    terms = zip(operands[::2], operands[1::2], strict=True)
    return functools.reduce(jnp.add, (lowering(*term, layer) for term in terms))


def _conv_shape(x: Any, *_: Any, layer: Layer) -> Any:
    return x.update(shape=layer.output_shape(x.shape[0]), weak_type=False)


def _conv_jvp(primals: Any, tangents: Any, *, layer: Layer) -> tuple[Array, Any]:
    y = _conv_p.bind(*primals, layer=layer)
    terms = [
        *zip(tangents[::2], primals[1::2], strict=True),
        *zip(primals[::2], tangents[1::2], strict=True),
    ]
    dy = _sum(terms, layer)
    return y, jnp.zeros_like(y) if dy is None else dy


def _conv_transpose(dy: Any, *operands: Any, layer: Layer) -> list[Array | None]:
    linear = [i for i, operand in enumerate(operands) if ad.is_undefined_primal(operand)]
    inputs, kernels = ([i for i in linear if i % 2 == side] for side in (0, 1))
    found: dict[int | None, Array | None] = {}
    for i, k in itertools.zip_longest(inputs, kernels):
        x, kernel = None if k is None else operands[k - 1], None if i is None else operands[i + 1]
        found.update(zip((i, k), _pullback(dy, x, kernel, layer), strict=True))
    return [found.get(i) for i in range(len(operands))]


def _pullback_by(
    lowering: Callable[..., Gradients], dy: Array, *operands: Array, layer: Layer, given: Given
) -> list[Array]:
    return [g for g in lowering(dy, *_spread(operands, given), layer) if g is not None]


def _pullback_shapes(dy: Any, *_: Any, layer: Layer, given: Given) -> list[Any]:
    shapes = itertools.compress((layer.input_shape(dy.shape[0]), layer.kernel_shape), given[::-1])
    return [
        dy.update(shape=shape, weak_type=False, sharding=dy.sharding.update(spec=jax.P()))
        for shape in shapes
    ]


def _pullback_jvp(primals: Any, tangents: Any, *, layer: Layer, given: Given) -> Any:
    found = _pullback_p.bind(*primals, layer=layer, given=given)
    (x, kernel), (dx, dkernel) = _spread(primals[1:], given), _spread(tangents[1:], given)
    first = _pullback(tangents[0], x, kernel, layer)
    second = _pullback(primals[0], dx, dkernel, layer)
    parts = itertools.compress(zip(first, second, strict=True), given[::-1])
    changes = [[term for term in terms if term is not None] for terms in parts]
    return found, [
        functools.reduce(jnp.add, terms) if terms else jnp.zeros_like(value)
        for value, terms in zip(found, changes, strict=True)
    ]


def _pullback_transpose(
    cotangents: Any, dy: Any, *operands: Any, layer: Layer, given: Given
) -> Any:
    """From `<u, dx> + <v, dkernel> = <dy, conv(u, kernel) + conv(x, v)>`."""
    (u, v), (x, kernel) = _spread(cotangents, given[::-1]), _spread(operands, given)
    if ad.is_undefined_primal(dy):
        return [_sum([(u, kernel), (x, v)], layer), *[None] * len(operands)]
    u, v = u if ad.is_undefined_primal(kernel) else None, v if ad.is_undefined_primal(x) else None
    return [None, *itertools.compress(_pullback(dy, u, v, layer), given)]


def _batch(
    primitive: Primitive, plain: Callable[..., Any], _: Any, args: Any, dims: Any, **params: Any
) -> Any:
    """Mapped images become a larger batch. Anything else is a loop."""
    bind = functools.partial(primitive.bind, **params)
    mapped = {i: jnp.moveaxis(args[i], dim, 0) for i, dim in enumerate(dims) if dim is not None}

    def one(slices: dict[int, Array]) -> Any:
        return bind(*(slices.get(i, arg) for i, arg in enumerate(args)))

    # A kernel's gradient is a sum over the batch, so its images cannot be merged.
    images = set(range(0, len(args), 2)) if not params.get("given", [False])[0] else None
    if not mapped:
        found = bind(*args)
    elif not all(map(is_local, args)):
        found = jax.vmap(functools.partial(plain, **params), tuple(dims))(*args)
    elif set(mapped) == images and params["layer"].can_tile(math.prod(mapped[0].shape[:2])):
        merged = one({i: lax.collapse(x, 0, 2) for i, x in mapped.items()})
        found = jax.tree.map(lambda y: y.reshape(*mapped[0].shape[:2], *y.shape[1:]), merged)
    else:
        found = lax.map(one, mapped)
    dim = 0 if mapped else None
    return found, [dim] * len(found) if primitive.multiple_results else dim


def _register(
    primitive: Primitive, by: Callable[..., Any], tuned: Any, plain: Any, static: Sequence[str]
) -> None:
    tuned, plain = functools.partial(by, tuned), functools.partial(by, plain)
    primitive.def_impl(jax.jit(tuned, static_argnames=static))
    mlir.register_lowering(primitive, mlir.lower_fun(plain, primitive.multiple_results))
    mlir.register_lowering(primitive, mlir.lower_fun(tuned, primitive.multiple_results), "cpu")
    batching.fancy_primitive_batchers[primitive] = functools.partial(_batch, primitive, plain)


_register(_conv_p, _conv_by, lowerings.tuned, lowerings.plain, ["layer"])
_conv_p.def_abstract_eval(_conv_shape)
ad.primitive_jvps[_conv_p] = _conv_jvp
ad.primitive_transposes[_conv_p] = _conv_transpose

_register(
    _pullback_p,
    _pullback_by,
    lowerings.tuned_pullback,
    lowerings.plain_pullback,
    ["layer", "given"],
)
_pullback_p.def_abstract_eval(_pullback_shapes)
ad.primitive_jvps[_pullback_p] = _pullback_jvp
ad.primitive_transposes[_pullback_p] = _pullback_transpose
