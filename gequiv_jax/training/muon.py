"""Jordan et al.'s Muon, for the kernels of group convolutions."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from gequiv_jax import ops
from gequiv_jax.groups import Group
from gequiv_jax.regularizers import Prior

# A step moves each output's weights, whose length is about 1, by this multiple of the rate.
RATE = 10
# Applied so many times, this odd polynomial takes all but the least singular values to about 1.
_POLYNOMIAL, _ITERATIONS = (3.4445, -4.775, 2.0315), 5


def _orthogonal(kernel: Array, group: Group) -> Array:
    """The kernel whose stack is about the polar factor of this one's.

    Products of stacks are stacks, so only their first copies are computed, which optax cannot do.
    """
    # A plain layer after a prior has one orientation.
    lifted = kernel.shape[group.dims : -2] == (group.order,)

    def stack(copy: Array, size: tuple[int, ...]) -> Array:
        if lifted:
            copy = ops.expand_kernel(copy.reshape(*size, group.order, -1, copy.shape[-1]), group)
        return lax.collapse(copy, 0, -1)

    # The Gram matrix's rounding grows 200,000-fold, which only full precision can bear.
    product = functools.partial(jnp.matmul, precision="highest")

    # Each step multiplies x by a polynomial of its Gram matrix, which is far smaller than x. So
    # the steps act on that matrix, and gather their factors for one last product.
    def iterate(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (a, b, c), (gram, factor), point = _POLYNOMIAL, state, (1,) * group.dims
        rest = stack(b * gram + c * product(stack(gram, point), gram), point)

        def times(matrix: Array) -> Array:
            return a * matrix + product(rest, matrix)

        return times(times(gram)), times(factor)

    size = jnp.linalg.norm(kernel) * (group.order**0.5 if lifted else 1)
    x = lax.collapse(kernel, 0, -1) / (size + 1e-12)
    whole = stack(x, kernel.shape[: group.dims])
    gram = product(whole.T, x)
    identity = jnp.eye(len(gram), x.shape[-1], dtype=x.dtype)
    _, factor = lax.fori_loop(0, _ITERATIONS, iterate, (gram, identity))
    return product(whole, factor).reshape(kernel.shape)


def direction(group: Group, momentum: float) -> optax.GradientTransformation:
    """The orthogonal part of each convolution's momentum, and Adam's direction for the rest."""
    orthogonal = optax.stateless_with_tree_map(lambda m, _: RATE * _orthogonal(m, group))
    return optax.partition(
        {
            "muon": optax.chain(optax.trace(momentum, nesterov=True), orthogonal),
            "adam": optax.scale_by_adam(momentum),
        },
        lambda params: jax.tree.map(lambda w: "muon" if w.ndim > 3 else "adam", params),
    )


def pull(prior: Prior, schedule: optax.Schedule, momentum: float) -> optax.GradientTransformation:
    """Adds plain descent on a penalty of the kernels, as AdamW adds its decay.

    A step of Muon has a fixed length, so inside it a strong penalty would crowd out the loss.
    """
    # As far as SGD with this momentum would go, so that a weight means about the same for both.
    wanted = prior.weight * RATE / (1 - momentum)

    def add(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        value, gradient = jax.value_and_grad(prior.of_params)(params)
        # This would take a squared distance to zero in one step, so more would overshoot.
        most = 2 * value / (schedule(state.count) * optax.tree.norm(gradient, squared=True) + 1e-30)
        pulled = optax.tree.add_scale(updates, jnp.minimum(wanted, most), gradient)
        return pulled, state._replace(count=state.count + 1)

    return optax.GradientTransformation(optax.scale_by_schedule(schedule).init, add)
