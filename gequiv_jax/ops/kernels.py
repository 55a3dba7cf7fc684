"""Stacks of rotated and mirrored kernels."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gequiv_jax import groups, shapes
from gequiv_jax.groups import Group, GroupLike
from gequiv_jax.ops.basis import ring_basis


def check_square(size: tuple[int, ...], group: Group, what: str) -> None:
    """Refuses a size that differs between the axes if the group turns one axis into the other."""
    if group.rotations > 2 and size[0] != size[1]:
        raise ValueError(
            f"Expected a square {what}, as the rotations of {group} mix the two axes, "
            f"got {size[0]}x{size[1]}."
        )


@functools.lru_cache(maxsize=64)
def _sources(size: tuple[int, ...], group: Group) -> np.ndarray:
    """`[G, kh * kw]`: the tap that each element brings to each position."""
    taps = np.arange(size[0] * size[1]).reshape(size)
    elements = map(group.decompose, range(group.order))
    return np.stack(
        [np.rot90(taps[:, ::-1] if m else taps, int(d // 90)).ravel() for m, d in elements]
    )


def _stack_rows(size: tuple[int, ...], group: Group, lifting: bool) -> np.ndarray:
    """`[taps * (1 or G), G]`: the (tap, orientation) of the base kernel that each copy reads."""
    taps = _sources(size, group).T
    if lifting:
        return taps
    shifts = group.table[group.inverses].T
    return (taps[:, None] * group.order + shifts).reshape(-1, group.order)


@jax.jit(static_argnames="group")
def expand_kernel(kernel: Array, group: GroupLike) -> Array:
    """Stacks every moved copy of a base kernel into one ordinary kernel.

    A lifting kernel `[k, k, Ci, Co]` gives `[k, k, Ci, G * Co]`, and a group kernel
    `[k, k, G, Ci, Co]` gives `[k, k, G * Ci, G * Co]`. Copy `g` at position `p` and input
    orientation `h` is `kernel[inverse(g) p, inverse(g) h]`. If the group leaves the pixel grid,
    the kernel is first projected on a band-limited basis, which is what turns.
    """
    group = groups.get(group)
    lifting, size = kernel.ndim == 4, kernel.shape[:2]
    if not lifting:
        expected = f"a kernel [k, k, Ci, Co] or, for {group}, [k, k, G={group.order}, Ci, Co]"
        shapes.check(kernel, (None, None, group.order, None, None), expected)
    check_square(size, group, "kernel")
    fan_in, fan_out = kernel.shape[-2:]
    if group.order == 1:
        stack = kernel
    elif group.on_grid:
        stack = kernel.reshape(-1, fan_in, fan_out)[_stack_rows(size, group, lifting)].swapaxes(
            1, 2
        )
    else:
        basis = ring_basis(size[0], group)
        turns = jnp.asarray(basis @ np.linalg.pinv(basis[0]), jnp.result_type(kernel, float))
        flat = kernel.reshape(len(basis[0]), -1, fan_in, fan_out)
        stack = jnp.einsum("gpq,qhio->gphio", turns, flat, precision="highest")
        if not lifting:
            stack = jax.vmap(lambda copy, shift: copy[:, shift])(stack, group.table[group.inverses])
        stack = jnp.moveaxis(stack, 0, 3)
    return stack.reshape(*size, -1, group.order * fan_out)


def kernel_copies(kernel: Array, group: GroupLike = "p4", lifting: bool = False) -> Array:
    """Reads an ordinary `[k, k, Ci, Co]` kernel as a stack, and carries each copy back.

    Returns G base kernels on a new first axis. They are equal when the stack is hard.
    """
    group = groups.get(group)
    if not group.on_grid:
        raise ValueError(f"Expected a group of grid symmetries, such as p4 or p4m, got {group}.")
    shapes.check(kernel, (None,) * 4, "an ordinary kernel [k, k, Ci, Co]")
    size, order = kernel.shape[:2], group.order
    check_square(size, group, "kernel")
    fan_in, fan_out = kernel.shape[2:]
    if fan_out % order or (fan_in % order and not lifting):
        hint = "" if fan_out % order else " For the layer that reads the image, pass lifting=True."
        raise ValueError(
            f"Expected channel counts divisible by {order}, the order of {group}, got "
            f"{fan_in} in and {fan_out} out.{hint}"
        )
    rows = _stack_rows(size, group, lifting)
    stack = jnp.reshape(kernel, (len(rows), -1, order, fan_out // order))
    copies = jnp.stack([stack[np.argsort(rows[:, g]), :, g] for g in range(order)])
    return copies.reshape(order, *size, *(() if lifting else (order,)), *copies.shape[-2:])
