"""Translations of elementwise primitives, reductions and products."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax

from gequiv_jax.inference.onnx.graph import Graph, Operand, storage
from gequiv_jax.inference.onnx.program import Step

# Called with the graph, the step and its operands. Gives the result, or a list of several.
Rule = Callable[..., Any]

_SAME = {
    "abs": "Abs", "add": "Add", "add_any": "Add", "ceil": "Ceil", "cos": "Cos", "div": "Div",
    "eq": "Equal", "erf": "Erf", "exp": "Exp", "floor": "Floor", "ge": "GreaterOrEqual",
    "gt": "Greater", "le": "LessOrEqual", "log": "Log", "logistic": "Sigmoid", "lt": "Less",
    "min": "Min", "mul": "Mul", "neg": "Neg", "pow": "Pow", "sign": "Sign", "sin": "Sin",
    "sqrt": "Sqrt", "sub": "Sub", "tanh": "Tanh",
}  # fmt: skip


def _number(step: Step, value: float) -> np.ndarray:
    return np.array(value, storage(step.inputs[0].dtype))


def _in_range(graph: Graph, step: Step, x: Operand) -> Operand:
    """A narrow integer wrapped around as JAX would, though it is held in a wider one."""
    dtype = step.outputs[0].dtype
    if dtype.kind not in "iu" or storage(dtype) == dtype:
        return x
    return graph.cast(graph.cast(x, dtype), storage(dtype))


def _same(graph: Graph, step: Step, *operands: Operand) -> Operand:
    return _in_range(graph, step, graph.node(_SAME[step.name], *operands))


def _convert(graph: Graph, step: Step, x: Operand) -> Operand:
    old, new = storage(step.inputs[0].dtype), storage(step.outputs[0].dtype)
    return _in_range(graph, step, x if old == new else graph.cast(x, new))


def _logic(graph: Graph, step: Step, *operands: Operand) -> str:
    if step.outputs[0].dtype != bool:
        raise step.unsupported("on integers")
    return graph.node(step.name.title(), *operands)


def _maximum(graph: Graph, step: Step, x: Operand, y: Operand) -> str:
    # Runtimes fuse Relu, and not Max, into a convolution.
    if isinstance(y, np.ndarray) and y.dtype.kind == "f" and y.size == 1 and not y.any():
        return graph.node("Relu", x)
    return graph.node("Max", x, y)


def _integer_power(graph: Graph, step: Step, x: Operand) -> Operand:
    power = step.params.get("y", 2)
    y = graph.node("Mul", x, x) if power == 2 else graph.node("Pow", x, _number(step, power))
    return _in_range(graph, step, y)


def _round(graph: Graph, step: Step, x: Operand) -> str:
    if step.params["rounding_method"] != lax.RoundingMethod.TO_NEAREST_EVEN:
        raise step.unsupported("with ties away from zero")
    return graph.node("Round", x)


def _select(graph: Graph, step: Step, which: Operand, *cases: Operand) -> Operand:
    if step.inputs[0].dtype != bool or len(cases) != 2:
        raise step.unsupported("with a whole number for a condition")
    if step.outputs[0].dtype != bool:
        return graph.node("Where", which, *cases[::-1])
    otherwise = graph.node("And", graph.node("Not", which), cases[0])
    return graph.node("Or", graph.node("And", which, cases[1]), otherwise)


# None of these reads a shape, so they hold in any layout.
ELEMENTWISE: dict[str, Rule] = {
    **dict.fromkeys(_SAME, _same),
    **dict.fromkeys(("and", "not", "or", "xor"), _logic),
    "clamp": lambda g, step, low, x, high: g.node("Min", g.node("Max", x, low), high),
    "convert_element_type": _convert,
    "erfc": lambda g, step, x: g.node("Sub", _number(step, 1), g.node("Erf", x)),
    "expm1": lambda g, step, x: g.node("Sub", g.node("Exp", x), _number(step, 1)),
    "integer_pow": _integer_power,
    "is_finite": lambda g, step, x: g.node("Less", g.node("Abs", x), _number(step, np.inf)),
    "log1p": lambda g, step, x: g.node("Log", g.node("Add", x, _number(step, 1))),
    "max": _maximum,
    "ne": lambda g, step, x, y: g.node("Not", g.node("Equal", x, y)),
    "rem": lambda g, step, x, y: g.node("Mod", x, y, fmod=1),
    "round": _round,
    "rsqrt": lambda g, step, x: g.node("Reciprocal", g.node("Sqrt", x)),
    "select_n": _select,
    "square": _integer_power,
}


def _reduce(operator: str, graph: Graph, step: Step, x: Operand) -> Operand:
    logical, axes = step.inputs[0].dtype == bool, graph.integers(step.params["axes"])
    x = graph.cast(x, np.int32) if logical else x
    y = graph.node(operator, x, axes, keepdims=0, noop_with_empty_axes=1)
    return graph.cast(y, bool) if logical else _in_range(graph, step, y)


def _product(graph: Graph, step: Step, x: Operand, y: Operand) -> Operand:
    """Any contraction, as a batch of matrix products."""
    (x_summed, y_summed), (x_batch, y_batch) = step.params["dimension_numbers"]

    def matrices(side: int, operand: Operand, batch: Any, summed: Any) -> Operand:
        slot = step.inputs[side]
        free = [axis for axis in range(len(slot.shape)) if axis not in (*batch, *summed)]
        pair = (summed, free) if side else (free, summed)
        order = [*batch, *pair[0], *pair[1]]
        sizes = (math.prod(slot.shape[axis] for axis in axes) for axes in pair)
        moved = graph.transpose(operand, order)
        shape = *(slot.shape[axis] for axis in batch), *sizes
        moved = graph.reshape(moved, tuple(slot.shape[axis] for axis in order), shape)
        wanted = storage(step.outputs[0].dtype)
        return moved if storage(slot.dtype) == wanted else graph.cast(moved, wanted)

    pair = matrices(0, x, x_batch, x_summed), matrices(1, y, y_batch, y_summed)
    return graph.reshape(graph.node("MatMul", *pair), None, step.shape)


CONTRACTIONS: dict[str, Rule] = {
    "dot_general": _product,
    "reduce_and": functools.partial(_reduce, "ReduceMin"),
    "reduce_max": functools.partial(_reduce, "ReduceMax"),
    "reduce_min": functools.partial(_reduce, "ReduceMin"),
    "reduce_or": functools.partial(_reduce, "ReduceMax"),
    "reduce_sum": functools.partial(_reduce, "ReduceSum"),
}
