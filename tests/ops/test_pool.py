import functools

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy import ndimage

import gequiv_jax as gx
from gequiv_jax import ops
from tests.support import assert_close, normal

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.mark.parametrize("size", [7, 8, 9, 10])
@pytest.mark.parametrize("window", [2, 3])
@pytest.mark.parametrize("pool", [ops.max_pool, ops.avg_pool])
def test_equivariant_and_padding_is_never_seen(pool, window, size):
    x = -1 - np.abs(normal(1, size, size, 8, 2))
    for padding in "SAME", "VALID":
        layer = jax.jit(functools.partial(pool, window=window, strides=2, padding=padding))
        gx.assert_equivariant(layer, x, "p4m", inputs="features")
        np.testing.assert_allclose(layer(np.full_like(x, -3)), -3, rtol=1e-6)


def test_uncentred_pooling_is_flaxs_and_not_equivariant():
    x = normal(2, 8, 8, 4)
    options = {"centered": False, "lifted": False}
    layer = jax.jit(lambda x: ops.max_pool(x, 3, 2, "SAME", **options))
    assert_close(layer(x), nn.max_pool(x, (3, 3), (2, 2), "SAME"))
    expected = nn.avg_pool(x, (3, 3), (2, 2), "SAME", count_include_pad=False)
    assert_close(jax.jit(lambda x: ops.avg_pool(x, 3, 2, "SAME", **options))(x), expected)
    assert gx.diagnostics.equivariance_error(layer, x, "p4", outputs="image") > 0.1


@pytest.mark.parametrize(("window", "padding"), [(2, "VALID"), (3, "SAME")])
def test_gradient_of_the_maximum_is_flaxs(window, padding):
    x = normal(2, 9, 8, 4)
    ours = functools.partial(ops.max_pool, centered=False, lifted=False)
    found, expected = (
        jax.jit(jax.grad(lambda x, f=f: (f(x, (window,) * 2, (2, 2), padding) ** 2).sum()))(x)
        for f in (ours, nn.max_pool)
    )
    assert_close(found, expected)


@pytest.mark.parametrize("shape", [(8, 8), (9, 12)])
def test_blur_is_equivariant_and_removes_a_checkerboard(shape):
    gx.assert_equivariant(jax.jit(ops.blur_pool), normal(1, *shape, 8, 1), "p4m", inputs="features")
    board = (-1.0) ** np.indices(shape).sum(0)[..., None]
    assert np.abs(jax.jit(functools.partial(ops.blur_pool, lifted=False))(board)).max() < 0.1


@pytest.mark.parametrize("method", ["linear", "cubic"])
@pytest.mark.parametrize(("size", "wanted"), [(7, 13), (7, 14), (8, 15), (9, 4)])
def test_resize(size, wanted, method):
    layer, x = functools.partial(ops.resize, size=wanted, method=method), normal(size, size, 8, 2)
    assert layer(x).shape == (wanted, wanted, 8, 2)
    gx.assert_equivariant(layer, x, "p4m", inputs="features")


def test_blur_is_scipys_gaussian_over_the_pixels_inside():
    x = normal(9, 9, 1)
    blur = functools.partial(ndimage.gaussian_filter, sigma=0.7, mode="constant", radius=1)
    expected = (blur(x[..., 0]) / blur(np.ones((9, 9))))[::2, ::2, None]
    assert_close(jax.jit(functools.partial(ops.blur_pool, lifted=False))(x), expected)


def test_only_convolutions_wrap_or_reflect():
    with pytest.raises(ValueError, match=r"for a convolution, 'CIRCULAR' .* got 'REFLECT'"):
        ops.max_pool(normal(4, 4, 4, 1), padding="REFLECT")


def test_disk_mask_keeps_the_middle_and_clears_the_corners():
    masked = np.asarray(ops.disk_mask(np.ones((10, 14, 1))))[..., 0]
    assert masked[3:7, 5:9].min() == 1 and masked[:, :2].max() == 0
    gx.assert_equivariant(ops.disk_mask, normal(10, 14, 1), "p4m", outputs="image")
