"""Convolutions that sample symmetrically about the middle of the image."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from gequiv_jax import groups, shapes
from gequiv_jax.groups import Group, GroupLike
from gequiv_jax.ops import lowering
from gequiv_jax.ops.fields import merge_group, split_group
from gequiv_jax.ops.kernels import check_square, expand_kernel
from gequiv_jax.ops.lowering import Axis
from gequiv_jax.ops.pool import neighbour_mean, subsample
from gequiv_jax.ops.sampling import Padding, Sampling, Size, sample


def _operands(x: Array, kernel: Array, splits: int) -> tuple[Array, Array]:
    """Checks an image against its kernel, and gives both one float type and `x` one batch axis."""
    shapes.check(kernel, (None,) * 4, "a kernel [k, k, Ci, Co]")
    channels = kernel.shape[2] * splits
    shapes.check(x, (..., None, None, channels), f"channels last, [..., H, W, C={channels}]")
    dtype = jnp.result_type(x, kernel, float)
    return jnp.asarray(x, dtype).reshape(-1, *x.shape[-3:]), jnp.asarray(kernel, dtype)


def conv(
    x: Array,
    kernel: Array,
    strides: Size = 1,
    padding: Padding = "SAME",
    *,
    dilation: Size = 1,
    feature_group_count: int = 1,
    centered: bool = True,
    precision: lax.PrecisionLike = None,
) -> Array:
    """An ordinary correlation of `[..., H, W, Ci]` with `[kh, kw, Ci, Co]`, sampled centrally.

    Output sizes are Flax's. Where the windows cannot lie symmetrically, neighbouring pixels are
    averaged first. `centered=False` samples as `lax.conv_general_dilated` does.
    """
    flat, kernel = _operands(x, kernel, feature_group_count)
    strides, dilation = shapes.pair(strides, "strides"), shapes.pair(dilation, "dilation")
    windows = [(k - 1) * d + 1 for k, d in zip(kernel.shape[:2], dilation, strict=True)]
    samplings = sample(x.shape[-3:-1], windows, strides, padding, centered)
    if windows == [1, 1] and strides != (1, 1):
        flat, strides = subsample(flat, samplings, strides), (1, 1)
        samplings = [Sampling(s.outputs, 0, 0, False) for s in samplings]
    pads = [(s.before, s.after) if s.widened else None for s in samplings]
    flat = neighbour_mean(flat, pads)
    rows, columns = (
        Axis(size, s.outputs, taps, 0 if s.widened else s.before, stride, gap)
        for size, s, taps, stride, gap in zip(
            flat.shape[1:3], samplings, kernel.shape[:2], strides, dilation, strict=True
        )
    )
    y = lowering.convolve(flat, kernel, (rows, columns), feature_group_count, precision)
    return y.reshape(*x.shape[:-3], *y.shape[1:])


def conv_transpose(
    x: Array,
    kernel: Array,
    strides: Size = 2,
    *,
    output_size: Size | None = None,
    precision: lax.PrecisionLike = None,
) -> Array:
    """Spreads the pixels `strides` apart about the middle of the output, then correlates.

    The output has exactly `output_size`, by default the input's size times the strides.
    """
    flat, kernel = _operands(x, kernel, 1)
    strides, sizes = shapes.pair(strides, "strides"), x.shape[-3:-1]
    if output_size is None:
        output_size = sizes[0] * strides[0], sizes[1] * strides[1]
    axes, pads = [], []
    for size, wanted, taps, stride in zip(
        sizes, shapes.pair(output_size, "output_size"), kernel.shape[:2], strides, strict=True
    ):
        before, odd = divmod(wanted + taps - 2 - (size - 1) * stride, 2)
        axes.append(Axis(size, wanted + odd, taps, before + odd, spread=stride))
        pads.append((0, 0) if odd else None)
    y = neighbour_mean(lowering.convolve(flat, kernel, (axes[0], axes[1]), 1, precision), pads)
    return y.reshape(*x.shape[:-3], *y.shape[1:])


def check_isotropic(group: Group, **sizes: Size | Padding) -> None:
    """Refuses strides, dilation or padding that treat the two axes differently."""
    for name, size in sizes.items():
        if isinstance(size, Sequence) and not isinstance(size, str) and len(size) == 2:
            check_square(
                tuple(sum(s) // 2 if isinstance(s, Sequence) else s for s in size), group, name
            )


def _on_group(
    layer: Callable[[Array, Array], Array], x: Array, kernel: Array, group: Group, splits: int
) -> Array:
    """Runs an ordinary layer with the kernel's stack, in `splits` independent sets of fields."""
    if kernel.shape[-1] % splits:
        raise ValueError(
            f"Expected output fields divisible by feature_group_count={splits}, "
            f"got {kernel.shape[-1]}."
        )

    def swap(array: Array, outer: int, inner: int) -> Array:
        if splits == 1:
            return array
        blocks = array.reshape(*array.shape[:-1], outer, inner, array.shape[-1] // (outer * inner))
        return blocks.swapaxes(-3, -2).reshape(array.shape)

    fields, order = kernel.shape[-2] * splits, group.order
    if kernel.ndim == 5:
        expected = f"a feature map [..., H, W, G={order}, C={fields}] on {group}"
        shapes.check(x, (..., None, None, order, fields), expected)
        x = swap(merge_group(x), order, splits)
    y = layer(x, swap(expand_kernel(lowering.deferred(kernel, x), group), order, splits))
    return split_group(swap(y, splits, order), group)


def _check_group_kernel(kernel: Array, group: Group) -> None:
    expected = f"a kernel [k, k, G={group.order}, Ci, Co] for {group}"
    shapes.check(kernel, (None, None, group.order, None, None), expected)


def _stack_conv(
    x: Array, kernel: Array, group: Group, strides: Size, padding: Padding, **options: Any
) -> Array:
    check_isotropic(group, stride=strides, dilation=options.get("dilation", 1), padding=padding)
    layer = functools.partial(conv, strides=strides, padding=padding, **options)
    return _on_group(layer, x, kernel, group, options.get("feature_group_count", 1))


def lifting_conv(
    x: Array,
    kernel: Array,
    group: GroupLike,
    strides: Size = 1,
    padding: Padding = "SAME",
    **options: Any,
) -> Array:
    """Lifts images `[..., H, W, Ci]` to `[..., H, W, G, Co]` with a kernel `[k, k, Ci, Co]`.

    Equivariant at every size and stride. `options` are the keywords of `conv`.
    """
    shapes.check(kernel, (None,) * 4, "a lifting kernel [k, k, Ci, Co]")
    return _stack_conv(x, kernel, groups.get(group), strides, padding, **options)


def group_conv(
    x: Array,
    kernel: Array,
    group: GroupLike,
    strides: Size = 1,
    padding: Padding = "SAME",
    **options: Any,
) -> Array:
    """Maps `[..., H, W, G, Ci]` to `[..., H, W, G, Co]` with a kernel `[k, k, G, Ci, Co]`.

    Equivariant at every size and stride. `options` are the keywords of `conv`. With
    `feature_group_count`, the kernel has `Ci / feature_group_count` input fields; one field
    in each set makes it depthwise.
    """
    _check_group_kernel(kernel, groups.get(group))
    return _stack_conv(x, kernel, groups.get(group), strides, padding, **options)


def group_conv_transpose(
    x: Array, kernel: Array, group: GroupLike, strides: Size = 2, **options: Any
) -> Array:
    """The upsampling counterpart of `group_conv`. `options` are those of `conv_transpose`."""
    group = groups.get(group)
    _check_group_kernel(kernel, group)
    check_isotropic(group, stride=strides)
    return _on_group(
        functools.partial(conv_transpose, strides=strides, **options), x, kernel, group, 1
    )
