"""An ONNX graph under construction."""

import hashlib
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import onnx
from onnx import helper, numpy_helper

from gequiv_jax.inference.onnx.program import Shape, is_fixed

INPUT, OUTPUT = "images", "logits"

# The name of a node's result, or a constant.
Operand = str | np.ndarray


def storage(dtype: Any) -> np.dtype:
    """The type that holds `dtype` in the graph: runtimes have few kernels for the narrow ones."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b" or dtype.itemsize >= 4:
        return dtype
    return np.dtype(np.float32 if jnp.issubdtype(dtype, jnp.floating) else np.int32)


class Graph:
    """Nodes and constants, each stored once however often it is asked for."""

    def __init__(self, batch: Any) -> None:
        self.batch = batch
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._names: dict[tuple[Any, ...], str] = {}

    def _name(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        key = operand.dtype, operand.shape, hashlib.sha256(operand.tobytes()).digest()
        if key not in self._names:
            self._names[key] = f"constant{len(self.constants)}"
            self.constants.append(numpy_helper.from_array(operand, self._names[key]))
        return self._names[key]

    def node(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        """The result of an ONNX operator."""
        inputs = list(map(self._name, operands))
        key = operator, *inputs, repr(attributes)
        if key not in self._names:
            name = self._names[key] = f"{operator.lower()}{len(self.nodes)}"
            self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return self._names[key]

    def integers(self, values: Sequence[Any]) -> Operand:
        """A vector of sizes or places. Those that depend on the batch are found at run time."""
        if is_fixed(values):
            return np.array(values, np.int64)
        factors = [0 if is_fixed([value]) else value // self.batch for value in values]
        if not is_fixed(factors):
            raise NotImplementedError(
                f"Cannot export the sizes {tuple(values)} to ONNX: each must be a number or a "
                "multiple of the batch size."
            )
        rest = [value - factor * self.batch for value, factor in zip(values, factors, strict=True)]
        scaled = self.node("Mul", self.node("Shape", INPUT, end=1), self.integers(factors))
        return self.node("Add", scaled, self.integers(rest))

    def cast(self, x: Operand, dtype: Any) -> str:
        """`x` in another type."""
        return self.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, x: Operand, old: Shape | None, new: Shape) -> Operand:
        """`x` in the shape `new`. `old` is its present shape, if that is known."""
        if old is not None and tuple(old) == tuple(new):
            return x
        if isinstance(x, np.ndarray):
            return x.reshape(new)
        # A constant shape lets the runtime infer the sizes of all that follows.
        sizes = [size if is_fixed([size]) else -1 for size in new]
        return self.node("Reshape", x, self.integers(sizes if sizes.count(-1) < 2 else new))

    def transpose(self, x: Operand, order: Sequence[int]) -> Operand:
        """`x` with its axes in this order."""
        if list(order) == sorted(order):
            return x
        if isinstance(x, np.ndarray):
            return x.transpose(order)
        return self.node("Transpose", x, perm=list(map(int, order)))

    def slice(self, x: Operand, ranges: dict[int, tuple[Any, Any, int]]) -> Operand:
        """`x` cut to a start, stop and step on some axes."""
        if not ranges:
            return x
        starts, stops, steps = zip(*ranges.values(), strict=True)
        return self.node("Slice", x, *map(self.integers, (starts, stops, list(ranges), steps)))
