"""Cuts a function of weights and images in two, so that work on the weights is done once."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.extend.core import Var

# While this holds, a convolution writes out its route, and with it the work on its kernel.
active = jax.make_user_context(False)


def stage(
    function: Callable[[Any, Array], Any], weights: Any, images: Any
) -> tuple[Callable[[Any], Any], Callable[[Any, Array], Any]]:
    """The steps that read weights but no image, and all the others."""
    with active(True):
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(weights, images)
    program = traced.jaxpr
    *given, pixels = program.invars
    of_weights, of_images, early, late = set(given), {pixels}, [], []
    for step in program.eqns:
        inputs = {value for value in step.invars if isinstance(value, Var)}
        if inputs & of_images or step.effects:
            of_images.update(step.outvars)
            late.append(step)
        elif inputs & of_weights:
            of_weights.update(step.outvars)
            early.append(step)
        else:  # constants are cheaper to make than to store
            early.append(step)
            late.append(step)
    read = [*(value for step in late for value in step.invars), *program.outvars]
    kept = list(dict.fromkeys(v for v in read if isinstance(v, Var) and v in of_weights))
    first = program.replace(invars=given, outvars=kept, eqns=early)
    second = program.replace(invars=[*kept, pixels], eqns=late)

    def prepare(weights: Any) -> Any:
        return jax.core.eval_jaxpr(first, traced.consts, *jax.tree.leaves(weights))

    def apply(prepared: Any, images: Array) -> Any:
        results = jax.core.eval_jaxpr(second, traced.consts, *prepared, images)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return prepare, apply
