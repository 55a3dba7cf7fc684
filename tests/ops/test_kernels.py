import numpy as np
import pytest

from gequiv_jax import groups, ops
from gequiv_jax.ops.basis import ring_basis
from tests.support import assert_close, normal

pytestmark = pytest.mark.usefixtures("unoptimised")


def test_lifting_stack_holds_the_turned_and_mirrored_copies():
    kernel = normal(4, 4, 2, 3)
    copies = [np.rot90(k, turn) for k in (kernel, kernel[:, ::-1]) for turn in range(4)]
    np.testing.assert_array_equal(ops.expand_kernel(kernel, "p4m"), np.concatenate(copies, -1))


@pytest.mark.parametrize("shape", [(3, 3, 2, 3), (2, 2, 8, 2, 3)])
def test_copies_of_a_hard_stack_are_its_base(shape):
    base = normal(*shape)
    copies = ops.kernel_copies(ops.expand_kernel(base, "p4m"), "p4m", lifting=len(shape) == 4)
    np.testing.assert_array_equal(copies, np.stack([base] * 8))


def test_a_smooth_edge_filter_is_steered_to_each_angle():
    rows, columns = np.mgrid[-3:4, -3:4]

    def edge(degrees):
        angle = np.deg2rad(degrees)
        along = columns * np.cos(angle) - rows * np.sin(angle)
        return (along * np.exp(-(rows**2 + columns**2) / 3))[..., None, None]

    expected = np.concatenate([edge(30 * k) for k in range(12)], -1)
    assert_close(ops.expand_kernel(edge(0), "c12"), expected, 0.03)


@pytest.mark.parametrize("size", range(1, 10))
def test_basis_functions_are_independent(size):
    basis = ring_basis(size, groups.get("c8"))[0]
    assert np.linalg.cond(basis) < 30
