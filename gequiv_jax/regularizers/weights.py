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
    """The sum over filters and pairs of their copies of the squared difference.

    That is G times the squared distance to the nearest hard stack. `lifting` marks the layer
    that reads the image, whose input channels do not shift as it turns.
    """
    copies = ops.kernel_copies(_precise(kernel), group, lifting)
    copies = copies - copies[0]  # so that a hard stack gives exactly zero
    return len(copies) * jnp.square(copies - copies.mean(0)).sum()


def align(kernel: Array, lifting: bool = False, group: GroupLike = "p4") -> Array:
    """The sum over filters of the mean over pairs of copies of `(1 - a . b) ** 2`.

    It is zero for a hard stack whose filters have unit norm.
    """
    copies = ops.kernel_copies(_precise(kernel), group, lifting)
    copies = copies.reshape(len(copies), -1, copies.shape[-1])
    products = jnp.einsum("gwi,hwi->igh", copies, copies, precision="highest")
    return jnp.square(1 - products).mean((1, 2)).sum()


def comp(residue: Array) -> Array:
    """The squared norm of a residue, for a kernel stored as `expand_kernel(base) + residue`."""
    return jnp.square(_precise(residue)).sum()


def project(kernel: Array, lifting: bool = False, group: GroupLike = "p4") -> Array:
    """The hard stack nearest to a kernel, in the same shape."""
    return ops.expand_kernel(ops.kernel_copies(kernel, group, lifting).mean(0), group)


def over_layers(
    penalty: Callable[..., Array],
    params: Mapping[str, Any],
    layers: Iterable[str],
    *,
    lifting: str | None,
    group: GroupLike = "p4",
) -> Array:
    """The sum of `decay` or `align` over the kernels of some layers of a parameter tree.

    Layers are paths, such as "Conv_0" or "stem/Conv_1". `lifting` names the one among them
    that reads the image, or is None if none does.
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
