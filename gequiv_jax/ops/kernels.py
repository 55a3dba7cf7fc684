"""Stacks of rotated and mirrored kernels."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gequiv_jax import groups, shapes
from gequiv_jax.groups import Group, GroupLike
from gequiv_jax.groups.actions import act_on_orientations
from gequiv_jax.ops.basis import ring_basis


def check_square(size: tuple[int, ...], group: Group, what: str) -> None:
    """Refuses a size that differs between the axes if the group turns one axis into the other."""
    if len(set(size[len(size) - group.mixed_axes :])) > 1:
        shape, count = ("square", "two") if group.mixed_axes == 2 else ("cubic", "three")
        raise ValueError(
            f"Expected a {shape} {what}, as the rotations of {group} mix the {count} axes, "
            f"got {shapes.as_text(size)}."
        )


def _moved(kernel: Array, element: int, group: Group) -> Array:
    """A base kernel of either kind, moved as an image or a feature map is."""
    flat, lifting = kernel.reshape(*kernel.shape[:-2], -1), kernel.ndim == group.dims + 2
    if not group.on_grid:
        basis = ring_basis(len(kernel), group)
        turn = jnp.asarray(basis[element] @ np.linalg.pinv(basis[0]), kernel.dtype)
        flat = jnp.matmul(turn, flat.reshape(len(turn), -1), precision="highest").reshape(
            flat.shape
        )
        flat = flat if lifting else act_on_orientations(flat, element, group)
    else:
        flat = (groups.act_on_image if lifting else groups.act_on_features)(flat, element, group)
    return flat.reshape(kernel.shape)


def _gathered(kernel: Array, group: Group) -> Array:
    """The stack by one gather, which for a large group compiles far faster than its copies."""
    places = np.arange(math.prod(kernel.shape[:-2])).reshape(*kernel.shape[:-2], 1)
    copies = [group.move_pixels(places, g, 0) for g in range(group.order)]
    if kernel.ndim > group.dims + 2:
        copies = [group.move_orientations(copy, g) for g, copy in enumerate(copies)]
    stack = kernel.reshape(-1, *kernel.shape[-2:])[np.concatenate(copies, -1)]
    return stack.swapaxes(-3, -2)


@jax.jit(static_argnames="group")
def expand_kernel(kernel: Array, group: GroupLike) -> Array:
    """Stacks every moved copy of a base kernel into one ordinary kernel. It is linear.

    Copy `g` at position `p` and input orientation `h` is `kernel[inverse(g) p, inverse(g) h]`.
    If the group leaves the pixel grid, the kernel is first projected on a band-limited basis
    (Gaussian rings times circular harmonics), which is what turns.

    Args:
        kernel: A lifting kernel `[k, k, Ci, Co]`, or a group kernel `[k, k, G, Ci, Co]`.
        group: A `Group` of order G, or its name.

    Returns:
        The stack: `[k, k, Ci, G * Co]` or `[k, k, G * Ci, G * Co]`.

    Example:
        >>> import numpy as np, gequiv_jax as gx
        >>> corner = np.array([[1.0, 0], [0, 0]]).reshape(2, 2, 1, 1)
        >>> gx.ops.expand_kernel(corner, "p4")[:, :, 0].argmax(-1).tolist()
        [[0, 3], [1, 2]]
    """
    group = groups.get(group)
    size, k = kernel.shape[: group.dims], "k, " * group.dims
    if kernel.ndim != group.dims + 2:
        expected = f"a kernel [{k}Ci, Co] or, for {group}, [{k}G={group.order}, Ci, Co]"
        shapes.check(kernel, (*[None] * group.dims, group.order, None, None), expected)
    check_square(size, group, "kernel")
    kernel = kernel.astype(jnp.result_type(kernel, float))
    if isinstance(group, groups.CubeGroup):
        stack = _gathered(kernel, group)
    else:
        stack = jnp.concatenate([_moved(kernel, g, group) for g in range(group.order)], axis=-1)
    return stack.reshape(*size, -1, group.order * kernel.shape[-1])


def kernel_copies(kernel: Array, group: GroupLike = "p4", lifting: bool = False) -> Array:
    """Reads an ordinary kernel as a stack, and moves each copy back to where the base would lie.

    Args:
        kernel: `[k, k, G * Ci, G * Co]`, or if `lifting` `[k, k, Ci, G * Co]`.
        group: A group of order G that stays on the grid, such as "p4" or "p4m".
        lifting: Whether the layer reads an image, whose channels have no orientation.

    Returns:
        `[G, k, k, G, Ci, Co]`, or `[G, k, k, Ci, Co]`. The G base kernels are equal exactly when
        the stack is hard, which is to say a result of `expand_kernel`.
    """
    group = groups.get(group)
    if not group.on_grid:
        raise ValueError(f"Expected a group of grid symmetries, such as p4 or p4m, got {group}.")
    expected = f"an ordinary kernel [{'k, ' * group.dims}Ci, Co]"
    shapes.check(kernel, (None,) * (group.dims + 2), expected)
    size, order = kernel.shape[:-2], group.order
    check_square(size, group, "kernel")
    fan_in, fan_out = kernel.shape[-2:]
    if fan_out % order or (fan_in % order and not lifting):
        hint = "" if fan_out % order else " For the layer that reads the image, pass lifting=True."
        raise ValueError(
            f"Expected channel counts divisible by {order}, the order of {group}, got "
            f"{fan_in} in and {fan_out} out.{hint}"
        )
    stack = jnp.reshape(kernel, (*size, *(() if lifting else (order,)), -1, fan_out))
    copies = zip(jnp.split(stack, order, axis=-1), group.inverses, strict=True)
    return jnp.stack([_moved(copy, inverse, group) for copy, inverse in copies])
