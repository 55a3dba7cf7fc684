"""Export to ONNX, by translating the primitives of a traced function."""

from gequiv_jax.inference.onnx.model import to_onnx

__all__ = ["to_onnx"]
