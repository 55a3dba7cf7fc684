"""Translations of the primitives that move values without changing them."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax

from gequiv_jax.inference.onnx.arithmetic import Rule
from gequiv_jax.inference.onnx.graph import Graph, Operand, storage
from gequiv_jax.inference.onnx.program import Shape, Step, is_fixed

_BEFORE_THE_START = np.iinfo(np.int64).min


def _reshape(graph: Graph, step: Step, x: Operand) -> Operand:
    if step.name == "reshape" and step.params["dimensions"] is not None:
        return graph.reshape(graph.transpose(x, step.params["dimensions"]), None, step.shape)
    return graph.reshape(x, step.inputs[0].shape, step.shape)


def _spread(graph: Graph, x: Operand, old: Shape, axes: Sequence[int], new: Shape) -> Operand:
    """`x` placed on `axes` of a shape, and repeated along the others."""
    sizes = dict(zip(axes, old, strict=True))
    placed = tuple(sizes.get(axis, 1) for axis in range(len(new)))
    x = graph.reshape(x, old, placed)
    repeats = [1 if have == want else want for have, want in zip(placed, new, strict=True)]
    return x if placed == new else graph.node("Expand", x, graph.integers(repeats))


def _broadcast(graph: Graph, step: Step, x: Operand) -> Operand:
    return _spread(graph, x, step.inputs[0].shape, step.params["broadcast_dimensions"], step.shape)


def _size(graph: Graph, step: Step, size: Any) -> Operand:
    return graph.cast(
        graph.reshape(graph.integers([size]), (1,), ()), storage(step.outputs[0].dtype)
    )


def _iota(graph: Graph, step: Step) -> Operand:
    axis = step.params["dimension"]
    counted = graph.node("Range", *(_size(graph, step, n) for n in (0, step.shape[axis], 1)))
    return _spread(graph, counted, (step.shape[axis],), [axis], step.shape)


def _stack(graph: Graph, step: Step, *operands: Operand) -> str:
    axis = step.params["axis"]
    parts = [graph.node("Unsqueeze", x, graph.integers([axis])) for x in operands]
    return graph.node("Concat", *parts, axis=axis)


def _unstack(graph: Graph, step: Step, x: Operand) -> list[str]:
    places = range(len(step.outputs))
    return [graph.node("Gather", x, np.array(i), axis=step.params["axis"]) for i in places]


def _split(graph: Graph, step: Step, x: Operand) -> list[Operand]:
    edges = itertools.pairwise([0, *itertools.accumulate(step.params["sizes"])])
    return [graph.slice(x, {step.params["axis"]: (start, stop, 1)}) for start, stop in edges]


def slice_ranges(step: Step) -> dict[int, tuple[Any, Any, int]]:
    """The start, stop and step of each axis that a slice cuts."""
    shape, params = step.inputs[0].shape, step.params
    strides = params["strides"] or [1] * len(shape)
    ranges = zip(params["start_indices"], params["limit_indices"], strides, strict=True)
    return {axis: kept for axis, kept in enumerate(ranges) if kept != (0, shape[axis], 1)}


def _reverse(graph: Graph, step: Step, x: Operand) -> Operand:
    return graph.slice(x, dict.fromkeys(step.params["dimensions"], (-1, _BEFORE_THE_START, -1)))


def interleave(
    graph: Graph, x: Operand, shape: Shape, gaps: Sequence[int], fill: Operand
) -> Operand:
    """`x` with `gaps[axis]` copies of `fill` between its neighbours on each axis."""
    sizes = list(shape)
    for axis, gap in enumerate(gaps):
        if gap:
            after = [gap * (a == axis + 1) for a in range(len(sizes) + 1)]
            x = graph.node("Unsqueeze", x, graph.integers([axis + 1]))
            x = graph.node("Pad", x, graph.integers([0] * len(after) + after), fill)
            sizes[axis] *= gap + 1
            x = graph.reshape(x, None, tuple(sizes))
            sizes[axis] -= gap
            x = graph.slice(x, {axis: (0, sizes[axis], 1)})
    return x


def _pad(graph: Graph, step: Step, x: Operand, fill: Operand) -> str:
    before, after, gaps = zip(*step.params["padding_config"], strict=True)
    x = interleave(graph, x, step.inputs[0].shape, gaps, fill)
    return graph.node("Pad", x, graph.integers(before + after), fill)


def _within(indices: np.ndarray, last: Sequence[int]) -> bool:
    return bool(((indices >= 0) & (indices <= last)).all())


def _gather(graph: Graph, step: Step, x: Operand, indices: Operand) -> Operand:
    """Indexing that takes one slice at a fixed place, or single entries of the indexed axes."""
    numbers, sizes = step.params["dimension_numbers"], step.params["slice_sizes"]
    shape, axes, picks = step.inputs[0].shape, numbers.start_index_map, step.inputs[1].shape[:-1]
    last, batch = [shape[axis] - sizes[axis] for axis in axes], numbers.operand_batching_dims
    if not (isinstance(indices, np.ndarray) and is_fixed(last) and _within(indices, last)):
        if step.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP:
            raise step.unsupported("with a fill value: index with mode='clip'")
        indices = graph.node("Max", graph.cast(indices, np.int64), graph.integers([0]))
        indices = graph.node("Min", indices, graph.integers(last))
    cuts = {axis: (0, size, 1) for axis, size in enumerate(sizes) if size != shape[axis]}
    if isinstance(indices, np.ndarray) and not picks:
        cuts |= {a: (int(i), int(i) + sizes[a], 1) for a, i in zip(axes, indices, strict=True)}
        return graph.reshape(graph.slice(x, cuts), None, step.shape)
    if any(sizes[axis] != 1 for axis in axes):
        raise step.unsupported("for a slice that moves")
    x = graph.slice(x, {axis: cut for axis, cut in cuts.items() if axis not in (*batch, *axes)})
    # Where each axis of the operand, and each of the indices, lies in the result.
    staying = [a for a in range(len(shape)) if a not in (*batch, *numbers.collapsed_slice_dims)]
    place = dict(zip(staying, numbers.offset_dims, strict=True))
    picked = [axis for axis in range(len(step.shape)) if axis not in numbers.offset_dims]
    rest = [axis for axis in staying if axis not in axes]
    if len(axes) == 1 and not batch:
        y = graph.node("Gather", x, graph.reshape(indices, None, picks), axis=axes[0])
        position = axes[0]
    else:
        shared = numbers.start_indices_batching_dims
        moved = [*shared, *(axis for axis in range(len(picks)) if axis not in shared)]
        indices = graph.cast(graph.transpose(indices, [*moved, len(picks)]), np.int64)
        x = graph.transpose(x, [*batch, *axes, *rest])
        y = graph.node("GatherND", x, indices, batch_dims=len(batch))
        picked, position = [picked[axis] for axis in moved], 0
    order = [place[axis] for axis in rest]
    order[position:position] = picked
    return graph.reshape(graph.transpose(y, np.argsort(order).tolist()), None, step.shape)


MOVEMENTS: dict[str, Rule] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda g, step, *xs: g.node("Concat", *xs, axis=step.params["dimension"]),
    "dim_as_value": lambda g, step: _size(g, step, step.params["dim"]),
    "gather": _gather,
    "iota": _iota,
    "pad": _pad,
    "reshape": _reshape,
    "rev": _reverse,
    "slice": lambda g, step, x: g.slice(x, slice_ranges(step)),
    "split": _split,
    "squeeze": _reshape,
    "stack": _stack,
    "tile": lambda g, step, x: g.node("Tile", x, g.integers(step.params["reps"])),
    "transpose": lambda g, step, x: g.transpose(x, step.params["permutation"]),
    "unstack": _unstack,
}
