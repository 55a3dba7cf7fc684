"""XLA's own convolution: the reference, and the choice on accelerators."""

from jax import Array, lax

from gequiv_jax.ops.lowering.plans import Axes


def reference(
    x: Array, kernel: Array, axes: Axes, groups: int = 1, precision: lax.PrecisionLike = None
) -> Array:
    """XLA's own convolution."""
    return lax.conv_general_dilated(
        x,
        kernel,
        window_strides=[axis.stride for axis in axes],
        padding=[(axis.before, axis.after) for axis in axes],
        lhs_dilation=[axis.spread for axis in axes],
        rhs_dilation=[axis.dilation for axis in axes],
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
        precision=precision,
    )
