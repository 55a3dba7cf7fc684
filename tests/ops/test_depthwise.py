import functools

import jax
import numpy as np
import pytest
from scipy import ndimage

import gequiv_jax as gx
from tests.support import applied, assert_close, normal


def test_each_orientation_is_filtered_by_its_turned_kernel():
    x, kernel = normal(6, 9, 4, 2), normal(5, 5, 2, seed=1)
    expected = np.zeros_like(x)
    for g, c in np.ndindex(4, 2):
        turned = np.rot90(kernel[..., c], g)
        expected[..., g, c] = ndimage.correlate(x[..., g, c], turned, mode="constant")
    assert_close(gx.ops.depthwise_conv(x, kernel, "p4"), expected)


@pytest.mark.parametrize(("group", "size", "stride"), [("p4m", 3, 1), ("p4", 2, 2), ("c8", 5, 1)])
def test_it_is_equivariant_where_an_unturned_kernel_is_not(group, size, stride, xla):
    order = gx.groups.get(group).order
    x = normal(1, 8, 11, order, 2)
    layer = applied(gx.nn.DepthwiseConv(2, size, group, stride), x)
    gx.assert_equivariant(layer, x, group, inputs="features")

    def plain(x):
        flat = gx.ops.merge_group(x)[..., None, :]
        y = gx.ops.depthwise_conv(flat, np.tile(normal(size, size, 2), order), "z2", stride)
        return gx.ops.split_group(y[..., 0, :], group)

    assert gx.diagnostics.equivariance_error(plain, x, group, inputs="features") > 0.1


@pytest.mark.parametrize(
    ("shape", "size", "padding"),
    [((9, 16), 3, "SAME"), ((5, 4), 2, "VALID")],
)
def test_the_tuned_route_has_the_references_values_and_gradients(shape, size, padding):
    def results(x, kernel):
        y, pull = jax.vjp(
            lambda x, k: gx.ops.depthwise_conv(x, k, "p4", padding=padding), x, kernel
        )
        return y, pull(normal(*y.shape, seed=2))

    arrays = normal(2, *shape, 4, 3), normal(size, size, 3, seed=1)
    lowered = jax.jit(results).lower(*arrays)
    assert ("stablehlo.convolution" not in lowered.as_text()) == gx.backends.is_tuned()
    with gx.backend("xla"):
        expected = jax.jit(functools.partial(results))(*arrays)
    assert_close(lowered.compile()(*arrays), expected)


def test_a_kernel_for_other_fields_is_refused():
    with pytest.raises(ValueError, match=r"\[k, k, C=2\]"):
        gx.ops.depthwise_conv(normal(4, 4, 4, 2), normal(3, 3, 3), "p4")
