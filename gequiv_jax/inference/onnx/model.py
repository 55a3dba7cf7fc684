"""A JAX function of images as a serialised ONNX model."""

from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np
import onnx
from jax import Array
from jax.typing import DTypeLike
from onnx import helper

import gequiv_jax
from gequiv_jax.inference.onnx.arithmetic import CONTRACTIONS, ELEMENTWISE
from gequiv_jax.inference.onnx.graph import INPUT, OUTPUT, Graph, Operand, storage
from gequiv_jax.inference.onnx.movement import MOVEMENTS
from gequiv_jax.inference.onnx.program import Slot, Step, is_fixed, trace
from gequiv_jax.inference.onnx.spatial import Value, channels_last, on_planes

OPSET = 18
# The oldest file format that has this operator set, so that older runtimes can read it.
IR_VERSION = 8

_RULES = ELEMENTWISE | CONTRACTIONS | MOVEMENTS


def _translate(graph: Graph, images: Slot, steps: list[Step], logits: Slot) -> Operand:
    held = storage(images.dtype)
    values: dict[Slot, Value] = {images: INPUT if held == images.dtype else graph.cast(INPUT, held)}

    def find(slot: Slot) -> Value:
        return values[slot] if slot.value is None else np.asarray(slot.value, storage(slot.dtype))

    for step in steps:
        for slot in *step.inputs, *step.outputs:
            if not isinstance(slot.dtype, np.dtype) or slot.dtype.kind == "c":
                raise step.unsupported(f"on the type {slot.dtype}")
        found = on_planes(graph, step, list(map(find, step.inputs)))
        if found is None:
            if step.name not in _RULES:
                raise step.unsupported()
            operands = [channels_last(graph, find(slot), slot.shape) for slot in step.inputs]
            found = _RULES[step.name](graph, step, *operands)
        values.update(zip(step.outputs, found if isinstance(found, list) else [found], strict=True))
    return channels_last(graph, find(logits), logits.shape)


def _describe(name: str, slot: Slot, dtype: np.dtype) -> onnx.ValueInfoProto:
    shape = [size if is_fixed([size]) else str(size) for size in slot.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def to_onnx(
    function: Callable[[Array], Array],
    image_shape: Sequence[int],
    dtype: DTypeLike,
    metadata: Mapping[str, str],
) -> bytes:
    """An ONNX model that computes `function`, for a batch of any size from one up.

    All that depends on the weights alone, such as kernel stacks and moment bases, is computed now
    and stored. Half precision is computed in single. The file holds no paths or source lines.

    Args:
        function: Maps raw images `[N, H, W, C]` to one array, and closes over its weights. It is
            traced with a symbolic `N`, on the "xla" backend.
        image_shape: `(H, W, C)`.
        dtype: The type of the pixels, such as uint8, uint16 or float32.
        metadata: Text to store in the model's `metadata_props`.

    Returns:
        The file's contents. The input is called "images", the output "logits", and the free size
        "batch".

    Raises:
        NotImplementedError: If the function uses a primitive with no translation, which it names.

    >>> data = to_onnx(lambda x: x.mean((1, 2)), (8, 8, 3), "uint8", {"classes": "r,g,b"})
    >>> onnx.load_from_string(data).graph.output[0].name
    'logits'
    """
    if len(image_shape) != 3 or min(image_shape) < 1:
        raise ValueError(f"Expected an image shape (H, W, C), got {tuple(image_shape)}.")
    (batch,) = jax.export.symbolic_shape("batch")
    graph, images = Graph(batch), Slot((batch, *map(int, image_shape)), np.dtype(dtype))
    with gequiv_jax.backend("xla"):
        steps, logits = trace(function, images)
    graph.node("Identity", _translate(graph, images, steps, logits))
    graph.nodes[-1].output[0] = OUTPUT
    inputs = [_describe(INPUT, images, images.dtype)]
    outputs = [_describe(OUTPUT, logits, storage(logits.dtype))]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "gequiv_jax", inputs, outputs, graph.constants),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="gequiv_jax",
        producer_version=gequiv_jax.__version__,
    )
    helper.set_model_props(model, dict(metadata))
    return model.SerializeToString()
