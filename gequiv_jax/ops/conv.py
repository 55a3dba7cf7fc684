"""Convolutions that sample symmetrically about the middle of the image.

With a group of volumes, or a plain kernel of five axes, `[H, W]` stands for `[D, H, W]` and
`[k, k]` for `[k, k, k]`.
"""

from collections.abc import Sequence

from jax import Array, lax

from gequiv_jax import groups, shapes
from gequiv_jax.groups import Group, GroupLike
from gequiv_jax.ops.fields import merge_group, split_group
from gequiv_jax.ops.kernels import check_square
from gequiv_jax.ops.sampling import Padding, Size
from gequiv_jax.ops.sliding import Stack, slide, spread, swap_blocks


def _check_kernel(
    kernel: Array, dims: int, rest: dict[str, int | None], kind: str = "kernel", end: str = ""
) -> None:
    """Refuses a kernel that has not `dims` spatial axes, and then those named in `rest`."""
    names = ["k"] * dims + [name if n is None else f"{name}={n}" for name, n in rest.items()]
    shapes.check(kernel, (*[None] * dims, *rest.values()), f"a {kind} [{', '.join(names)}]{end}")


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
    """An ordinary correlation, whose windows lie symmetrically about the middle of the image.

    `y[p, o] = sum(x[p * strides + t * dilation - before, i] * kernel[t, i, o])` over the taps `t`
    and channels `i`. Where an odd number of pixels is left over, no `before` is symmetric, and the
    result is the mean of the two nearest samplings.

    Args:
        x: Images `[..., H, W, Ci]`. Integers count as their values.
        kernel: `[kh, kw, Ci / feature_group_count, Co]`.
        strides: One number, or one for each axis.
        padding: "SAME" pads with zeros to `ceil(H / stride)` rows. "CIRCULAR" and "REFLECT" give
            that size too, by wrapping the image round or mirroring it about its outermost pixels.
            "VALID" does not pad. A number, or one for each axis, pads both sides with zeros.
        dilation: The distance between taps.
        feature_group_count: The number of sets of channels that are convolved apart.
        centered: If False, samples from the corner as `flax.linen.Conv` does, and also takes
            a padding `(before, after)` for each axis.
        precision: As in `jax.lax.conv_general_dilated`.

    Returns:
        `[..., h, w, Co]`, of the size that Flax gives. An image smaller than the window, of which
        Flax would leave no pixel, is an error.

    Example:
        >>> import numpy as np, gequiv_jax as gx
        >>> row = np.arange(4.0).reshape(1, 4, 1)
        >>> gx.ops.conv(row, np.ones((1, 1, 1, 1)), strides=2).ravel().tolist()
        [0.5, 2.5]
    """
    _check_kernel(kernel, 3 if kernel.ndim == 5 else 2, {"Ci": None, "Co": None})
    return slide(
        x, kernel, None, strides, padding, dilation, feature_group_count, centered, precision
    )


def conv_transpose(
    x: Array,
    kernel: Array,
    strides: Size = 2,
    *,
    output_size: Size | None = None,
    precision: lax.PrecisionLike = None,
) -> Array:
    """Spreads the pixels `strides` apart about the middle of the output, then correlates.

    With `kernel[::-1, ::-1].swapaxes(2, 3)` it is the adjoint of `conv` with those strides.

    Args:
        x: Images `[..., H, W, Ci]`.
        kernel: `[kh, kw, Ci, Co]`.
        strides: One number, or one for each axis.
        output_size: The exact size of the result; by default the input's times the strides.
        precision: As in `jax.lax.conv_general_dilated`.

    Returns:
        `[..., *output_size, Co]`.
    """
    _check_kernel(kernel, 3 if kernel.ndim == 5 else 2, {"Ci": None, "Co": None})
    return spread(x, kernel, None, strides, output_size, precision)


def _stack(kernel: Array, group: Group, sets: int, **sizes: Size | Padding) -> Stack:
    """Refuses a kernel, strides, dilation or padding that treat mixed axes differently."""
    for name, size in {"kernel": kernel.shape[: group.dims], **sizes}.items():
        if isinstance(size, Sequence) and not isinstance(size, str) and len(size) == group.dims:
            check_square(
                tuple(sum(s) // 2 if isinstance(s, Sequence) else s for s in size), group, name
            )
    if kernel.shape[-1] % sets:
        raise ValueError(
            f"Expected output fields divisible by feature_group_count={sets}, "
            f"got {kernel.shape[-1]}."
        )
    return Stack(group, sets)


def _as_channels(x: Array, kernel: Array, group: Group, sets: int) -> Array:
    """Checks a feature map against its kernel, and puts each set's channels together."""
    order, dims = group.order, group.dims
    _check_kernel(kernel, dims, {"G": order, "Ci": None, "Co": None}, end=f" for {group}")
    fields = kernel.shape[-2] * sets
    expected = f"a feature map [..., {shapes.spatial(dims)}, G={order}, C={fields}] on {group}"
    shapes.check(x, (..., *[None] * dims, order, fields), expected)
    return swap_blocks(merge_group(x), order, sets)


def lifting_conv(
    x: Array,
    kernel: Array,
    group: GroupLike,
    strides: Size = 1,
    padding: Padding = "SAME",
    *,
    dilation: Size = 1,
    feature_group_count: int = 1,
    centered: bool = True,
    precision: lax.PrecisionLike = None,
) -> Array:
    """Lifts images to a feature map: orientation `g` is `conv(x, g kernel)`.

    Moving the image moves the feature map: exactly for quarter turns and mirrors, at every size
    and stride, and approximately for other turns.

    Args:
        x: Images `[..., H, W, Ci]`.
        kernel: The base kernel `[k, k, Ci / feature_group_count, Co]`; see `expand_kernel`.
        group: A `Group` or its name.
        strides: As in `conv`, like the remaining arguments. Strides, padding and dilation must be
            the same on all axes that the group turns into each other.
        padding: "SAME", "VALID", "CIRCULAR", "REFLECT", or a number of zeros.
        dilation: The distance between taps.
        feature_group_count: The number of sets of channels that are convolved apart.
        centered: If False, samples as Flax does, which is not equivariant at every size.
        precision: As in `jax.lax.conv_general_dilated`.

    Returns:
        A feature map `[..., h, w, G, Co]`.

    Example:
        >>> import numpy as np, gequiv_jax as gx
        >>> gx.ops.lifting_conv(np.ones((8, 8, 3)), np.ones((3, 3, 3, 5)), "p4", strides=2).shape
        (4, 4, 4, 5)
    """
    group, sets = groups.get(group), feature_group_count
    _check_kernel(kernel, group.dims, {"Ci": None, "Co": None}, "lifting kernel")
    stack = _stack(kernel, group, sets, stride=strides, dilation=dilation, padding=padding)
    y = slide(x, kernel, stack, strides, padding, dilation, sets, centered, precision)
    return split_group(swap_blocks(y, sets, group.order), group)


def group_conv(
    x: Array,
    kernel: Array,
    group: GroupLike,
    strides: Size = 1,
    padding: Padding = "SAME",
    *,
    dilation: Size = 1,
    feature_group_count: int = 1,
    centered: bool = True,
    precision: lax.PrecisionLike = None,
) -> Array:
    """Correlates a feature map with a kernel over both space and the group.

    `y[p, g, o] = sum(x[p + t, h, i] * kernel[inverse(g) t, inverse(g) h, i, o])` over the taps
    `t`, orientations `h` and fields `i`. It is equivariant as `lifting_conv` is.

    Args:
        x: A feature map `[..., H, W, G, Ci]`.
        kernel: The base kernel `[k, k, G, Ci / feature_group_count, Co]`; see `expand_kernel`.
        group: A `Group` or its name.
        strides: As in `lifting_conv`, like the remaining arguments.
        padding: "SAME", "VALID", "CIRCULAR", "REFLECT", or a number of zeros.
        dilation: The distance between taps.
        feature_group_count: The number of sets of fields that are convolved apart. With `Ci` sets
            the layer is depthwise.
        centered: If False, samples as Flax does, which is not equivariant at every size.
        precision: As in `jax.lax.conv_general_dilated`.

    Returns:
        A feature map `[..., h, w, G, Co]`.
    """
    group, sets = groups.get(group), feature_group_count
    x = _as_channels(x, kernel, group, sets)
    stack = _stack(kernel, group, sets, stride=strides, dilation=dilation, padding=padding)
    y = slide(x, kernel, stack, strides, padding, dilation, sets, centered, precision)
    return split_group(swap_blocks(y, sets, group.order), group)


def depthwise_conv(
    x: Array,
    kernel: Array,
    group: GroupLike,
    strides: Size = 1,
    padding: Padding = "SAME",
    *,
    dilation: Size = 1,
    centered: bool = True,
    precision: lax.PrecisionLike = None,
) -> Array:
    """Correlates each orientation of each field with its own turned copy of a kernel.

    `y[p, g, c] = sum(x[p + t, g, c] * kernel[inverse(g) t, c])` over the taps `t`. It mixes
    neither fields nor orientations, so it costs what a plain depthwise layer does. It is
    equivariant as `lifting_conv` is.

    Args:
        x: A feature map `[..., H, W, G, C]`.
        kernel: The base kernel `[k, k, C]`.
        group: A `Group` or its name.
        strides: As in `lifting_conv`, like `padding`, `dilation`, `centered` and `precision`.

    Returns:
        A feature map `[..., h, w, G, C]`.
    """
    group = groups.get(group)
    shapes.check_features(x, group.order, group.dims)
    _check_kernel(kernel, group.dims, {"C": x.shape[-1]})
    x, kernel = merge_group(x), kernel[..., None, :]
    stack = _stack(kernel, group, 1, stride=strides, dilation=dilation, padding=padding)
    y = slide(x, kernel, stack, strides, padding, dilation, x.shape[-1], centered, precision)
    return split_group(y, group)


def group_conv_transpose(
    x: Array,
    kernel: Array,
    group: GroupLike,
    strides: Size = 2,
    *,
    output_size: Size | None = None,
    precision: lax.PrecisionLike = None,
) -> Array:
    """Equivariant upsampling: `conv_transpose` with the stack of `group_conv`.

    Args:
        x: A feature map `[..., H, W, G, Ci]`.
        kernel: The base kernel `[k, k, G, Ci, Co]`.
        group: A `Group` or its name.
        strides: How far apart the input's pixels are spread.
        output_size: The exact size of the result; by default the input's times the strides.
        precision: As in `jax.lax.conv_general_dilated`.

    Returns:
        A feature map `[..., *output_size, G, Co]`.
    """
    group = groups.get(group)
    x = _as_channels(x, kernel, group, 1)
    stack = _stack(kernel, group, 1, stride=strides)
    return split_group(spread(x, kernel, stack, strides, output_size, precision), group)
