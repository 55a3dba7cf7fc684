"""Translations that keep a map in `Planes`. Each gives None where the general one must serve."""

import dataclasses
import math
from typing import Any

import numpy as np

from gequiv_jax.inference.onnx.arithmetic import ELEMENTWISE, Rule
from gequiv_jax.inference.onnx.graph import Graph, Operand, storage
from gequiv_jax.inference.onnx.movement import interleave, slice_ranges
from gequiv_jax.inference.onnx.planes import Mode, Planes
from gequiv_jax.inference.onnx.program import Shape, Step, is_fixed

Value = Operand | Planes

_PADDING_MODES: dict[float | None, Mode] = {0: "sum", -math.inf: "max"}


def channels_last(graph: Graph, x: Value, shape: Shape) -> Operand:
    """Any value in JAX's own layout."""
    return x.channels_last(graph, shape) if isinstance(x, Planes) else x


def _scalar(x: Value) -> float | None:
    return float(x.item()) if isinstance(x, np.ndarray) and x.size == 1 else None


def _convolution(graph: Graph, step: Step, x: Value, kernel: Value) -> Planes:
    """A Conv node, whose result stays channels first."""
    params, shape = step.params, step.inputs[0].shape
    layout = params["dimension_numbers"]
    usual = tuple(layout.lhs_spec) == tuple(layout.out_spec) == (0, 3, 1, 2)
    if not usual or params["batch_group_count"] > 1 or storage(step.outputs[0].dtype) != np.float32:
        raise step.unsupported("except on [N, H, W, C] in single or half precision")
    if isinstance(x, Planes) and x.shape == shape:
        source = x.settled(graph).source
    else:
        source = graph.transpose(channels_last(graph, x, shape), layout.lhs_spec)
    gaps, zero = [0, 0, *(d - 1 for d in params["lhs_dilation"])], np.array(0, np.float32)
    source = interleave(graph, source, tuple(shape[a] for a in layout.lhs_spec), gaps, zero)
    pads = [int(pair[side]) for side in range(2) for pair in params["padding"]]
    if min(pads) < 0:
        crops = [min(pad, 0) for pad in pads]
        source = graph.node("Pad", source, graph.integers([0, 0, *crops[:2], 0, 0, *crops[2:]]))
    y = graph.node(
        "Conv",
        source,
        graph.transpose(channels_last(graph, kernel, step.inputs[1].shape), layout.rhs_spec),
        dilations=list(params["rhs_dilation"]),
        group=params["feature_group_count"],
        pads=[max(pad, 0) for pad in pads],
        strides=list(params["window_strides"]),
    )
    return Planes.whole(y, step.shape)


def _reshape(graph: Graph, step: Step, x: Planes) -> Planes | None:
    in_order = step.name != "reshape" or step.params["dimensions"] is None
    return x if in_order and math.prod(step.shape) == math.prod(step.inputs[0].shape) else None


def _slice(graph: Graph, step: Step, x: Planes) -> Planes | None:
    ranges = slice_ranges(step)
    if step.inputs[0].shape[:3] != x.shape[:3] or set(ranges) - {1, 2}:
        return None
    for axis, (start, _, stride) in ranges.items():
        x = x.cut(axis - 1, start, step.shape[axis], stride)
    return x


def _unstack(graph: Graph, step: Step, x: Planes) -> list[Planes] | None:
    """The phases of a spatial axis that a reshape has split in two."""
    shape, axis = step.inputs[0].shape, step.params["axis"]
    if axis not in (2, 3):
        return None
    blocks, phases = shape[axis - 1 : axis + 1]
    if (*shape[: axis - 1], blocks * phases, *shape[axis + 1 :])[:3] != x.shape[:3]:
        return None
    return [x.cut(axis - 2, phase, blocks, phases) for phase in range(phases)]


def _padded(graph: Graph, x: Planes, pads: Any, mode: Mode) -> Planes:
    # Beyond an axis that was cut lie the source's pixels, and not padding.
    exposed = any(max(pad) > 0 and not x.spans(axis) for axis, pad in enumerate(pads))
    if exposed or x.mode not in (None, mode):
        x = x.settled(graph)
    for axis, (before, after) in enumerate(pads):
        x = x.cut(axis, -before, before + x.counts[axis] + after)
    return dataclasses.replace(x, mode=mode)


def _pad(graph: Graph, step: Step, x: Planes, fill: Value) -> Planes | None:
    config, mode = step.params["padding_config"], _PADDING_MODES.get(_scalar(fill))
    spatial = not any(any(c if a not in (1, 2) else c[2:]) for a, c in enumerate(config))
    if step.inputs[0].shape[:3] != x.shape[:3] or not spatial or mode is None:
        return None
    return _padded(graph, x, [c[:2] for c in config[1:3]], mode)


def _pool(graph: Graph, step: Step, x: Value) -> Planes:
    """A MaxPool node, or for sums a depthwise Conv."""
    params, shape = step.params, step.inputs[0].shape
    window, strides, pads = (params[k] for k in ("window_dimensions", "window_strides", "padding"))
    moved = {a for a in range(len(shape)) if window[a] * strides[a] > 1 or any(pads[a])}
    dilated = max(*params["base_dilation"], *params["window_dilation"]) > 1
    if len(shape) < 3 or moved - {1, 2} or dilated or storage(step.inputs[0].dtype) != np.float32:
        raise step.unsupported("except over H and W of floats [N, H, W, ...], undilated")
    size = *shape[:3], math.prod(shape[3:])
    if not (isinstance(x, Planes) and x.shape == size):
        flat = graph.reshape(channels_last(graph, x, shape), shape, size)
        x = Planes.whole(graph.transpose(flat, (0, 3, 1, 2)), size)
    mode: Mode = "max" if step.name == "reduce_window_max" else "sum"
    x = x.settled(graph)
    taps = {(i - pads[1][0], j - pads[2][0]): 1.0 for i, j in np.ndindex(window[1:3])}
    return Planes(x.source, size, step.shape[1:3], strides[1:3], taps, mode)


def _into_window(step: Step, x: Value, y: Value) -> Planes | None:
    """A maximum, a sum or a multiple that a pending window can take on."""
    if isinstance(x, Planes) and isinstance(y, Planes):
        if step.name not in ("add", "max") or (x.is_whole and y.is_whole):
            return None
        return x.merged(y, "max" if step.name == "max" else "sum")
    if isinstance(y, Planes) and step.name != "div":
        x, y = y, x
    number = _scalar(y)
    if not isinstance(x, Planes) or number is None:
        return None
    if step.name == "add" and number == 0:
        return x
    if step.name in ("mul", "div") and x.mode != "max" and number and math.isfinite(number):
        return x.scaled(number if step.name == "mul" else 1 / number)
    return None


def _channels_first(constant: np.ndarray, shape: Shape, size: Shape) -> np.ndarray | None:
    """A constant that broadcasts against `shape`, as one that does against planes of that size."""
    if constant.size == 1:
        return constant.reshape(())
    first = next(axis for axis, n in enumerate(constant.shape) if n > 1)
    period, values = shape[first:], math.prod(size[1:])
    if not is_fixed(period) or values % math.prod(period):
        return None
    pattern = np.broadcast_to(constant.reshape(constant.shape[first:]), period)
    image = np.tile(pattern.ravel(), values // pattern.size).reshape(size[1:])
    for axis in range(2):
        if (image == image.take([0], axis)).all():
            image = image.take([0], axis)
    return image.transpose(2, 0, 1)


def _elementwise(graph: Graph, step: Step, *operands: Value) -> Planes | None:
    maps = [x for x in operands if isinstance(x, Planes)]
    size = maps[0].shape
    for slot, x in zip(step.inputs, operands, strict=True):
        if isinstance(x, str) or (
            isinstance(x, Planes) and (x.shape, slot.shape) != (size, step.shape)
        ):
            return None
    pending = len(operands) == 2 and not all(x.is_whole for x in maps)
    if pending and (window := _into_window(step, *operands)):
        return window
    sources: list[Operand] = []
    for x in operands:
        if isinstance(x, Planes):
            sources.append(x.settled(graph).source)
        elif (constant := _channels_first(np.asarray(x), step.shape, size)) is not None:
            sources.append(constant)
        else:
            return None
    return Planes.whole(ELEMENTWISE[step.name](graph, step, *sources), size)


_MOVEMENTS: dict[str, Rule] = {
    **dict.fromkeys(("broadcast_in_dim", "reshape", "squeeze"), _reshape),
    "pad": _pad,
    "slice": _slice,
    "unstack": _unstack,
}


def on_planes(graph: Graph, step: Step, operands: list[Value]) -> Planes | list[Planes] | None:
    """The step's result, if it can be had without leaving the channels-first layout."""
    if step.name == "conv_general_dilated":
        return _convolution(graph, step, *operands)
    if step.name in ("reduce_window_max", "reduce_window_sum"):
        return _pool(graph, step, *operands)
    if step.name in ELEMENTWISE and any(isinstance(x, Planes) for x in operands):
        return _elementwise(graph, step, *operands)
    movable = step.name in _MOVEMENTS and isinstance(operands[0], Planes)
    # The operators that apply a window take single precision only.
    if movable and storage(step.inputs[0].dtype) == np.float32:
        return _MOVEMENTS[step.name](graph, step, *operands)
    return None
