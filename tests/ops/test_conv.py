import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import gequiv_jax as gx
from gequiv_jax import groups, ops
from tests.support import assert_close, normal

pytestmark = pytest.mark.usefixtures("unoptimised")


def two_layers(group, size, **options):
    order = groups.get(group).order
    first, second = normal(size, size, 2, 3), normal(size, size, order, 3, 2, seed=1)
    return jax.jit(
        lambda x: ops.group_conv(ops.lifting_conv(x, first, group), second, group, **options)
    )


def test_group_conv_is_the_sum_over_the_group():
    group, x, kernel = groups.get("p4m"), normal(5, 5, 8, 2), normal(3, 3, 8, 2, 3, seed=1)
    expected = np.zeros((3, 3, 8, 3))
    for g, o in np.ndindex(8, 3):
        turned = np.rot90(kernel[:, ::-1] if g >= 4 else kernel, g)
        moved = turned[:, :, group.table[group.inverses[g]], :, o].transpose(1, 2, 0, 3)
        for i, j in np.ndindex(3, 3):
            expected[i, j, g, o] = (x[i : i + 3, j : j + 3] * moved).sum()
    assert_close(ops.group_conv(x, kernel, group, padding="VALID"), expected)


@pytest.mark.parametrize(
    ("group", "size", "shape", "options"),
    [
        ("p4", 1, (8, 8), {"strides": 2}),
        ("p4m", 2, (7, 8), {}),
        ("p4m", 3, (8, 8), {"strides": 2}),
        ("p4", 3, (9, 12), {"strides": 3, "padding": "VALID"}),
        ("p4", 4, (9, 9), {"strides": 2, "padding": 1}),
        ("p4", 7, (10, 11), {"strides": 2}),
        ("p4", 3, (10, 10), {"dilation": 2}),
        ("p4", 3, (10, 10), {"dilation": 2, "strides": 2}),
        ("p4m", 4, (7, 8), {"strides": 2, "padding": "CIRCULAR"}),
        ("p4", 3, (8, 8), {"strides": 2, "padding": "REFLECT"}),
        ("p4", 1, (8, 8), {"strides": 4, "padding": "REFLECT"}),
        ("d1", 3, (6, 8), {"strides": (1, 2)}),
        ("c8", 5, (8, 9), {"strides": 2}),
        ("d8", 3, (8, 8), {}),
        ("c12", 4, (8, 8), {}),
        ("d6", 5, (8, 8), {}),
    ],
)
def test_equivariant(group, size, shape, options):
    with gx.backend("xla"):  # tests/backends holds the tuned backend to this one
        gx.assert_equivariant(two_layers(group, size, **options), normal(2, *shape, 2), group)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (5, 1), (7, 1)])
def test_wide_layers_are_equivariant_on_the_fast_path(size, stride):
    kernel, x = normal(size, size, 4, 32, 32), np.abs(normal(4, 14, 14, 4, 32))
    layer = jax.jit(lambda x: ops.group_conv(x, kernel, "p4", stride))
    assert "stablehlo.convolution" not in layer.lower(x).as_text()
    gx.assert_equivariant(layer, x, "p4", inputs="features")


def test_plain_and_off_centre_layers_fail_the_same_check():
    x, kernel = normal(2, 8, 8, 2), normal(3, 3, 2, 12)
    for layer in (
        lambda x: ops.split_group(ops.conv(x, kernel), "p4"),
        two_layers("p4", 3, strides=2, centered=False),
    ):
        assert gx.diagnostics.equivariance_error(layer, x, "p4") > 0.1


@pytest.mark.parametrize("size", [(3, 4), (1, 1)])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_uncentred_sampling_is_xlas(padding, size):
    x, kernel = normal(2, 8, 11, 3), normal(*size, 3, 2)
    numbers = "NHWC", "HWIO", "NHWC"
    expected = lax.conv_general_dilated(x, kernel, (2, 3), padding, dimension_numbers=numbers)
    assert_close(ops.conv(x, kernel, (2, 3), padding, centered=False), expected)
    assert ops.conv(x, kernel, (2, 3), padding).shape == expected.shape


@pytest.mark.parametrize("padding", ["CIRCULAR", "REFLECT"])
@pytest.mark.parametrize(
    ("size", "strides", "dilation", "centered"),
    [((3, 5), 1, 1, True), ((3, 3), 1, 2, True), ((4, 3), (2, 3), 1, False), ((1, 1), 2, 1, False)],
)
def test_wrapping_and_reflecting_are_flaxs(padding, size, strides, dilation, centered):
    x, kernel = normal(2, 8, 9, 2), normal(*size, 2, 2)
    theirs = nn.Conv(2, size, strides, padding, kernel_dilation=dilation, use_bias=False)
    ours = jax.jit(
        lambda x: ops.conv(x, kernel, strides, padding, dilation=dilation, centered=centered)
    )
    assert_close(ours(x), jax.jit(theirs.apply)({"params": {"kernel": kernel}}, x))


@pytest.mark.parametrize("size", [1, 3])
def test_centred_stride_averages_the_four_nearest_samplings(size):
    x, kernel = normal(1, 8, 8, 2), normal(size, size, 2, 2)
    dense = np.asarray(ops.conv(x, kernel))
    assert_close(ops.conv(x, kernel, 2), dense.reshape(1, 4, 2, 4, 2, 2).mean((2, 4)))


@pytest.mark.parametrize("sets", [2, 4])
def test_grouped_and_depthwise_equal_separate_layers(sets):
    x, kernel = normal(2, 6, 6, 4, 4), normal(3, 3, 4, 4 // sets, 8)
    layer = functools.partial(ops.group_conv, kernel=kernel, group="p4", feature_group_count=sets)
    parts = zip(np.split(x, sets, -1), np.split(kernel, sets, -1), strict=True)
    assert_close(layer(x), np.concatenate([ops.group_conv(*p, "p4") for p in parts], -1))
    gx.assert_equivariant(layer, x, "p4", inputs="features")


@pytest.mark.parametrize(
    ("size", "wanted", "taps"), [(7, 13, 3), (7, 14, 3), (8, 15, 4), (4, 8, 2)]
)
def test_transposed_has_the_exact_size_and_is_equivariant(size, wanted, taps):
    x, kernel = normal(1, size, size, 8, 2), normal(taps, taps, 8, 2, 3)
    layer = jax.jit(lambda x: ops.group_conv_transpose(x, kernel, "p4m", output_size=wanted))
    assert layer(x).shape == (1, wanted, wanted, 8, 3)
    gx.assert_equivariant(layer, x, "p4m", inputs="features")


def test_transposed_is_the_adjoint_of_a_stride():
    x, y, kernel = normal(1, 8, 8, 2), normal(1, 4, 4, 3, seed=1), normal(3, 3, 2, 3)
    back = ops.conv_transpose(y, kernel[::-1, ::-1].swapaxes(2, 3))
    assert_close(jnp.vdot(back, x), jnp.vdot(y, ops.conv(x, kernel, 2)))


def test_any_batch_axes_and_integer_images():
    layer, x = two_layers("p4", 3), (9 * normal(2, 3, 6, 6, 2)).clip(0).astype(np.uint8)
    expected = layer(x.astype(np.float32))
    assert_close(layer(x), expected)
    assert_close(jax.vmap(layer)(x), expected)
    assert_close(layer(x[1, 2]), expected[1, 2])


def test_precision_reaches_the_convolution():
    x, kernel = jnp.ones((1, 6, 6, 2), jnp.bfloat16), jnp.ones((3, 3, 2, 2), jnp.bfloat16)
    for precision in None, "highest":
        layer = functools.partial(ops.lifting_conv, group="p4", precision=precision)
        assert ("HIGHEST" in jax.jit(layer).lower(x, kernel).as_text()) == bool(precision)


@pytest.mark.parametrize(
    ("function", "x", "kernel", "options", "message"),
    [
        (ops.lifting_conv, (1, 8, 8, 1), (3, 1, 1, 2), {}, "square kernel.*mix the two axes.*3x1"),
        (ops.lifting_conv, (1, 3, 9, 9), (3, 3, 3, 2), {}, r"channels last.*\(1, 3, 9, 9\)"),
        (ops.group_conv, (1, 8, 8, 4, 2), (3, 3, 8, 2, 2), {}, r"G=4.*\(3, 3, 8, 2, 2\)"),
        (ops.group_conv, (1, 8, 8, 8, 2), (3, 3, 4, 2, 2), {}, r"G=4.*\(1, 8, 8, 8, 2\)"),
        (ops.lifting_conv, (1, 8, 8, 1), (3, 3, 1, 2), {"strides": (1, 2)}, "square stride"),
        (ops.lifting_conv, (1, 2, 2, 1), (3, 3, 1, 2), {"padding": "VALID"}, "3x3 window, got 2x2"),
        (ops.lifting_conv, (1, 8, 8, 1), (3, 3, 1, 2), {"padding": "FULL"}, "got 'FULL'"),
    ],
)
def test_bad_input(function, x, kernel, options, message):
    with pytest.raises(ValueError, match=message):
        function(normal(*x), normal(*kernel), "p4", **options)
