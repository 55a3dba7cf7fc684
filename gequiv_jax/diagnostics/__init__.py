"""Checks and measures of equivariance for any function or Linen model.

Pictures are in `gequiv_jax.diagnostics.plots`, which loads Matplotlib.
"""

from gequiv_jax.diagnostics.checks import (
    Report,
    assert_equivariant,
    equivariance_error,
    relative_error,
)
from gequiv_jax.diagnostics.excitation import exciting_inputs, first_filters
from gequiv_jax.diagnostics.layerwise import Audit, LayerError, angle_drift, audit
from gequiv_jax.diagnostics.measure import equivariance_measure, noise_like
from gequiv_jax.diagnostics.tracing import layer_function, trace

__all__ = [
    "Audit", "LayerError", "Report", "angle_drift", "assert_equivariant", "audit",
    "equivariance_error", "equivariance_measure", "exciting_inputs", "first_filters",
    "layer_function", "noise_like", "relative_error", "trace",
]  # fmt: skip
