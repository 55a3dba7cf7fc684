"""The groups of volumes, against NumPy's own turns of an array."""

import itertools

import numpy as np
import pytest

import gequiv_jax as gx
from tests.support import normal

NAMES = {"z3": 1, "d1z": 2, "c2z": 2, "d2z": 4, "p4z": 4, "p4mz": 8, "o": 24, "oh": 48}


@pytest.mark.parametrize("name", NAMES)
def test_tables_matrices_and_representations_agree_with_the_action(name):
    group, x = gx.groups.get(name), normal(2, 3, 4)
    assert (str(group), group.order, group.dims) == (name, NAMES[name], 3)
    views = [group.move_pixels(x, g, 0) for g in range(group.order)]
    for g, h in itertools.product(range(group.order), repeat=2):
        np.testing.assert_array_equal(group.move_pixels(views[h], g, 0), views[group.table[g, h]])
    for view, matrix in zip(views, group.matrices, strict=True):
        old, new = (np.argwhere(v == x.max())[0] - (np.array(v.shape) - 1) / 2 for v in (x, view))
        np.testing.assert_allclose(matrix @ old, new)
    for matrices in group.irreps:
        np.testing.assert_allclose(matrices[:, None] @ matrices, matrices[group.table], atol=1e-14)
    entries = np.hstack([matrices.reshape(group.order, -1) for matrices in group.irreps])
    assert np.linalg.matrix_rank(entries, 1e-9) == group.order


def test_the_cube_has_the_views_that_quarter_turns_reach():
    x = normal(3, 3, 3, 1)
    reached = {x.tobytes(): x}
    for _, axes in itertools.product(range(5), ((0, 1), (1, 2))):
        reached |= {(y := np.rot90(v, 1, axes)).tobytes(): y for v in reached.values()}
    assert {np.asarray(v).tobytes() for v in gx.groups.orbit(x, "o")} == set(reached)
    angles = [gx.groups.get("o").decompose(g)[1] for g in range(24)]
    assert [angles.count(a) for a in (0, 90, 120, 180)] == [1, 6, 8, 9]


def test_subgroups_and_refusals():
    o, oh, p4z, p4mz, p4 = map(gx.groups.get, ("o", "oh", "p4z", "p4mz", "p4"))
    assert o.contains(p4z) and oh.contains(p4mz) and oh.contains(o)
    assert not (o.contains(p4mz) or o.contains(p4) or p4 == p4z)
    with pytest.raises(ValueError, match="1, 2 or 4 turns"):
        gx.groups.get("c8z")
