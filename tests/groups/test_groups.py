import pickle

import jax
import numpy as np
import pytest
from scipy import ndimage

from gequiv_jax import groups
from tests.support import assert_close, normal

pytestmark = pytest.mark.usefixtures("unoptimised")


def matrix(group, element):
    mirrored, degrees = group.decompose(element)
    cos, sin = np.cos(np.deg2rad(degrees)), np.sin(np.deg2rad(degrees))
    return np.array([[cos, -sin], [sin, cos]]) @ np.diag([-1 if mirrored else 1, 1])


@pytest.mark.parametrize("name", ["z2", "d1", "c3", "p4", "p4m", "c8", "d6"])
def test_table_multiplies_as_the_matrices_do(name):
    group = groups.get(name)
    matrices = np.array([matrix(group, g) for g in range(group.order)])
    np.testing.assert_allclose(matrices[group.table], matrices[:, None] @ matrices, atol=1e-12)
    np.testing.assert_allclose(matrices[group.inverses], np.linalg.inv(matrices), atol=1e-12)


def test_actions_compose():
    group, x = groups.get("p4m"), normal(3, 4, 8, 2)
    orbit = jax.jit(lambda x: [groups.act_on_features(x, g, group) for g in range(8)])
    once = orbit(x)
    assert len({y.tobytes() for y in once}) == 8
    for g, h in np.ndindex(8, 8):
        np.testing.assert_array_equal(orbit(once[h])[g], once[group.table[g, h]])


def test_rotation_is_anticlockwise_and_agrees_with_scipy():
    x = ndimage.gaussian_filter(normal(31, 31, 1), (3, 3, 0))
    assert_close(groups.rotate(x, 90), np.rot90(x))
    expected = ndimage.rotate(x, 45, reshape=False)
    assert_close(groups.act_on_image(x, 1, "c8")[8:-8, 8:-8], expected[8:-8, 8:-8], 5e-3)


def test_groups_are_values():
    group = groups.get("d4")
    assert pickle.loads(pickle.dumps(group)) == groups.get("p4m")
    assert {group: 1}[groups.Group(4, True)] == 1
    assert jax.jit(lambda x, g: x * g.order, static_argnums=1)(1, group) == 8


@pytest.mark.parametrize("name", ["p3", "c0", "so2", ""])
def test_unknown_group(name):
    with pytest.raises(ValueError, match=f"Expected a group .* got '{name}'"):
        groups.get(name)


def test_at_most_360_rotations():
    assert groups.get("d360").order == 720
    with pytest.raises(ValueError, match="at most 360 rotations, got 100000"):
        groups.get("c100000")


def test_an_empty_batch_can_be_moved():
    moved = jax.eval_shape(lambda x: groups.act_on_features(x, 9, "d8"), normal(0, 4, 4, 16, 2))
    assert moved.shape == (0, 4, 4, 16, 2)
