"""A function as a flat list of primitives, in which all that ignores the input is a constant."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.extend import core

# Sizes are integers, or multiples of the symbolic batch size.
Shape = tuple[Any, ...]

_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint"}
_IDENTITIES = {"copy", "name", "optimization_barrier", "sharding_constraint", "stop_gradient"}


@dataclasses.dataclass(eq=False)
class Slot:
    """An array in the program. A constant has a `value`."""

    shape: Shape
    dtype: Any
    value: Any = None


class Step(NamedTuple):
    """One use of a primitive."""

    primitive: core.Primitive
    params: Mapping[str, Any]
    inputs: list[Slot]
    outputs: list[Slot]

    @property
    def name(self) -> str:
        """The primitive's name."""
        return self.primitive.name

    @property
    def shape(self) -> Shape:
        """The first output's shape."""
        return self.outputs[0].shape

    def unsupported(self, detail: str = "") -> NotImplementedError:
        """The error for a step that has no translation."""
        message = f"Cannot export the JAX primitive {self.name!r} to ONNX {detail}"
        return NotImplementedError(f"{message.strip()}.")


def is_fixed(shape: Sequence[Any]) -> bool:
    """Whether no size depends on the batch."""
    return not any(map(jax.export.is_symbolic_dim, shape))


def _inline(jaxpr: Any, inputs: Sequence[Slot], steps: list[Step]) -> list[Slot]:
    """Appends a jaxpr's equations to `steps`, with those of every function that it calls."""
    slots = dict(zip(jaxpr.invars, inputs, strict=True))
    for var, value in zip(jaxpr.constvars, getattr(jaxpr, "consts", ()), strict=True):
        slots[var] = Slot(var.aval.shape, var.aval.dtype, value)

    def find(var: Any) -> Slot:
        shape, dtype = var.aval.shape, var.aval.dtype
        if isinstance(var, core.Literal):
            return Slot(shape, dtype, np.asarray(var.val, dtype))
        return slots[var]

    for equation in jaxpr.eqns:
        operands, params = list(map(find, equation.invars)), equation.params
        if equation.primitive.name in _CALLS:
            results = _inline(params.get("call_jaxpr") or params["jaxpr"], operands, steps)
        elif equation.primitive.name in _IDENTITIES:
            results = operands
        else:
            results = [Slot(var.aval.shape, var.aval.dtype) for var in equation.outvars]
            steps.append(Step(equation.primitive, params, operands, results))
        slots.update(zip(equation.outvars, results, strict=True))
    return list(map(find, jaxpr.outvars))


def _needed(steps: list[Step], output: Slot) -> list[Step]:
    live, kept = {output}, []
    for step in reversed(steps):
        if live.intersection(step.outputs):
            live.update(step.inputs)
            kept.append(step)
    return kept[::-1]


def _fold(steps: list[Step], output: Slot) -> list[Step]:
    """Runs the steps that need no input, as one compiled function, and returns the others."""
    given = dict.fromkeys(slot for step in steps for slot in step.inputs if slot.value is not None)
    known, early, late = set(given), [], []
    for step in steps:
        fixed = step.name != "dim_as_value" and all(is_fixed(s.shape) for s in step.outputs)
        if fixed and known.issuperset(step.inputs):
            known.update(step.outputs)
            early.append(step)
        else:
            late.append(step)
    used = dict.fromkeys([output, *(slot for step in late for slot in step.inputs)])
    wanted = [slot for slot in used if slot in known and slot not in given]

    def run(*values: Array) -> list[Array]:
        found = dict(zip(given, values, strict=True))
        for primitive, params, inputs, outputs in early:
            results = primitive.bind(*(found[slot] for slot in inputs), **params)
            results = results if primitive.multiple_results else [results]
            found.update(zip(outputs, results, strict=True))
        return [found[slot] for slot in wanted]

    for slot, value in zip(wanted, jax.jit(run)(*(slot.value for slot in given)), strict=True):
        slot.value = value
    return late


def trace(function: Callable[[Array], Array], images: Slot) -> tuple[list[Step], Slot]:
    """The steps from `images` to the function's result, and that result."""
    # Without jit, loops of a fixed length unroll as they are traced.
    with jax.disable_jit(), jax.default_matmul_precision("highest"):
        jaxpr = jax.make_jaxpr(function)(jax.ShapeDtypeStruct(images.shape, images.dtype))
    steps: list[Step] = []
    outputs = _inline(jaxpr, [images], steps)
    if len(outputs) != 1:
        raise ValueError(f"Expected a function that returns one array, got {len(outputs)}.")
    return _fold(_needed(steps, outputs[0]), outputs[0]), outputs[0]
