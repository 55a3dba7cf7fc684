"""Vectors and axes, against gradients and tensors that NumPy computes."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

import gequiv_jax as gx
from tests.support import applied, assert_close, normal, random_variables


def gradient(x, dims=2):
    return jnp.stack(jnp.gradient(x[..., 0], axis=tuple(range(-dims, 0))), -1)


def doubled(x):
    """The axis of the gradient, as its complex square."""
    square = (
        gradient(gx.ops.blur_pool(x, 1, 1.0, lifted=False)) @ np.array([1, 1j], np.complex64)
    ) ** 2
    return jnp.stack([square.real, square.imag], -1)


@pytest.mark.parametrize("group", ["p4m", "c8", "d3"])
def test_the_checker_knows_gradients_and_their_axes(group):
    x = normal(2, 17, 17, 1)
    for function, right, wrong in (gradient, "vectors", "axes"), (doubled, "axes", "vectors"):
        gx.assert_equivariant(function, x, group, outputs=right)
        gx.assert_equivariant(lambda x, f=function: f(x)[..., None], x, group, outputs=right)
        for kind in wrong, "image":
            with pytest.raises(AssertionError):
                gx.assert_equivariant(function, x, group, outputs=kind)


def test_a_gradient_of_a_volume_is_a_vector_and_its_reverse_is_not():
    x = normal(3, 4, 3, 1)
    gx.assert_equivariant(lambda x: gradient(x, 3), x, "oh", outputs="vectors")
    with pytest.raises(AssertionError):
        gx.assert_equivariant(lambda x: gradient(x, 3)[..., ::-1], x, "o", outputs="vectors")
    with pytest.raises(ValueError, match=r"Expected vectors \[..., 3\]"):
        gx.assert_equivariant(lambda x: x, x, "o", outputs="vectors")


@pytest.mark.parametrize(
    ("group", "kind"), [("p4m", "vectors"), ("p4", "axes"), ("c8", "axes"), ("oh", "vectors")]
)
def test_lifting_is_equivariant_and_reading_undoes_it(group, kind):
    dims = gx.groups.get(group).dims
    x = normal(2, *[5] * dims, dims, 4)
    gx.assert_equivariant(lambda x: gx.ops.from_vectors(x, group, kind), x, group, inputs=kind)
    assert_close(gx.ops.to_vectors(gx.ops.from_vectors(x, group, kind), group, kind), x)


@pytest.mark.parametrize(
    ("group", "plain", "head"),
    [
        ("p4m", "z2", {}),
        ("p4", "z2", {"kind": "axes", "features": 3}),
        ("p4m", "z2", {"dense": True}),
        ("o", "z3", {}),
    ],
)
def test_heads_pass_the_checker_and_the_audit(group, plain, head, xla):
    x, kind = normal(2, *[6] * gx.groups.get(group).dims, 1), head.get("kind", "vectors")

    def model(group):
        backbone = gx.models.create_backbone("unet", group, 0.125, levels=1)
        return gx.models.Model(backbone, gx.nn.VectorHead(group, **head))

    ours, variables = model(group), random_variables(model(group), x)
    gx.assert_equivariant(applied(ours, x), x, group, outputs=kind)
    assert gx.audit(ours, variables, x, group).first_broken is None
    with pytest.raises(AssertionError):
        gx.assert_equivariant(applied(model(plain), x), x, group, outputs=kind)


def test_the_audit_holds_outputs_to_a_named_kind():
    class Direction(nn.Module):
        def __call__(self, x):
            return gradient(x).mean((1, 2))

    x = normal(2, 6, 6, 1)
    found = [gx.audit(Direction(), {}, x, outputs=k).first_broken for k in ("vectors", "invariant")]
    assert found == [None, "output"]
