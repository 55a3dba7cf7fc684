"""Penalties on ordinary `[k, k, Ci, Co]` kernels."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax.numpy as jnp
from flax import traverse_util
from jax import Array

from gequiv_jax import ops
from gequiv_jax.groups import GroupLike


def _precise(x: Array) -> Array:
    return jnp.asarray(x, jnp.promote_types(x.dtype, jnp.float32))


def decay(kernel: Array, lifting: bool = False, group: GroupLike = "p4") -> Array:
    """`sum(|a[i, g] - a[i, h]| ** 2)` over filters `i` and pairs `g < h` of their copies.

    `a[i, g]` is copy `g` of filter `i`, moved back by `ops.kernel_copies`. The sum is G times the
    squared distance to the nearest hard stack.

    Args:
        kernel: An ordinary kernel `[k, k, G * Ci, G * Co]`, or if `lifting` `[k, k, Ci, G * Co]`.
        lifting: Whether the layer reads the image, whose channels do not shift as it turns.
        group: A group of order G that stays on the grid.

    Returns:
        A scalar of at least single precision, which is exactly 0 for a hard stack.

    Example:
        >>> import numpy as np, gequiv_jax as gx
        >>> hard = gx.ops.expand_kernel(np.arange(9.0).reshape(3, 3, 1, 1), "p4")
        >>> float(gx.regularizers.decay(hard, lifting=True))
        0.0
    """
    copies = ops.kernel_copies(_precise(kernel), group, lifting)
    copies = copies - copies[0]  # so that a hard stack gives exactly zero
    return len(copies) * jnp.square(copies - copies.mean(0)).sum()


def align(kernel: Array, lifting: bool = False, group: GroupLike = "p4") -> Array:
    """The sum over filters `i` of the mean of `(1 - a[i, g] . a[i, h]) ** 2` over all `g` and `h`.

    `a[i, g]` is copy `g` of filter `i`, moved back by `ops.kernel_copies`.

    Args:
        kernel: An ordinary kernel `[k, k, G * Ci, G * Co]`, or if `lifting` `[k, k, Ci, G * Co]`.
        lifting: Whether the layer reads the image, whose channels do not shift as it turns.
        group: A group of order G that stays on the grid.

    Returns:
        A scalar, which is 0 for a hard stack whose filters have unit norm.
    """
    copies = ops.kernel_copies(_precise(kernel), group, lifting)
    copies = copies.reshape(len(copies), -1, copies.shape[-1])
    products = jnp.einsum("gwi,hwi->igh", copies, copies, precision="highest")
    return jnp.square(1 - products).mean((1, 2)).sum()


def comp(residue: Array) -> Array:
    """`sum(residue ** 2)`, for a kernel that is stored as `expand_kernel(base) + residue`.

    Args:
        residue: Of any shape, such as the parameter of `nn.SoftConv(tying="residue")`.

    Returns:
        A scalar of at least single precision.
    """
    return jnp.square(_precise(residue)).sum()


def project(kernel: Array, lifting: bool = False, group: GroupLike = "p4") -> Array:
    """The hard stack nearest to a kernel: that of the mean of its copies, each moved back.

    Args:
        kernel: An ordinary kernel `[k, k, G * Ci, G * Co]`, or if `lifting` `[k, k, Ci, G * Co]`.
        lifting: Whether the layer reads the image, whose channels do not shift as it turns.
        group: A group of order G that stays on the grid.

    Returns:
        A kernel of the same shape, whose `decay` is 0.
    """
    return ops.expand_kernel(ops.kernel_copies(kernel, group, lifting).mean(0), group)


def over_layers(
    penalty: Callable[..., Array],
    params: Mapping[str, Any],
    layers: Iterable[str],
    *,
    lifting: str | None,
    group: GroupLike = "p4",
) -> Array:
    """The sum of a penalty over the kernels of some layers of a parameter tree.

    Args:
        penalty: `decay`, `align`, or any function with their arguments.
        params: A model's "params".
        layers: Paths in that tree, such as "Conv_0" or "stem/Conv_1".
        lifting: The one among them that reads the image, or None if none does.
        group: A group that stays on the grid.

    Returns:
        A scalar.
    """
    flat = traverse_util.flatten_dict(dict(params), sep="/")
    kernels = {k.removesuffix("/kernel"): v for k, v in flat.items() if k.endswith("/kernel")}
    layers = [layers] if isinstance(layers, str) else list(layers)
    if lifting is not None and lifting not in layers:
        raise ValueError(f"Expected lifting to be one of {layers}, got {lifting!r}.")
    total = jnp.zeros((), jnp.float32)
    for layer in layers:
        if layer not in kernels:
            raise ValueError(f"Expected a layer among {list(kernels)}, got {layer!r}.")
        try:
            total += penalty(kernels[layer], lifting=layer == lifting, group=group)
        except ValueError as error:
            raise ValueError(f"{layer}: {error}") from None
    return total
