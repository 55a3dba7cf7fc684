import jax
import numpy as np
import pytest

import gequiv_jax as gx
from gequiv_jax import groups, ops
from tests.support import assert_close, normal

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.mark.parametrize("mode", ["max", "mean"])
def test_group_pool_turns_as_an_image_and_one_orientation_does_not(mode):
    x, kinds = normal(5, 6, 8, 2), {"inputs": "features", "outputs": "image"}
    assert_close(ops.group_pool(x, mode), getattr(np, mode)(x, axis=2))
    gx.assert_equivariant(lambda x: ops.group_pool(x, mode), x, "p4m", **kinds)
    assert gx.diagnostics.equivariance_error(lambda x: x[..., 0, :], x, "p4m", **kinds) > 0.1


@pytest.mark.parametrize(("group", "subgroup"), [("c8", "p4"), ("d8", "p4m"), ("p4m", "d1")])
def test_restriction_loses_nothing_and_keeps_the_subgroup(group, subgroup):
    kernel, x = normal(3, 3, 1, 2), normal(6, 6, 1)
    lift = jax.jit(lambda x: ops.lifting_conv(x, kernel, group))
    restrict = jax.jit(lambda y: ops.restrict(y, group, subgroup))
    restricted = restrict(lift(x))
    assert restricted.shape[-2] == groups.get(subgroup).order
    np.testing.assert_array_equal(np.sort(restricted, None), np.sort(lift(x), None))
    gx.assert_equivariant(lambda x: restrict(lift(x)), x, subgroup)


def test_restriction_needs_a_subgroup():
    with pytest.raises(ValueError, match="subgroup of p4, got c3"):
        ops.restrict(normal(4, 4, 4, 1), "p4", "c3")


def test_dropout_keeps_the_mean():
    y = np.asarray(ops.dropout(jax.random.key(0), np.ones((50, 400), np.float32), 0.25))
    assert (y == 0).mean() == pytest.approx(0.25, abs=0.02)
    assert y.mean() == pytest.approx(1, abs=0.02)
    assert len(np.unique(y, axis=0)) == 50
