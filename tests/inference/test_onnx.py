"""Exported graphs in onnxruntime against JAX."""

import collections

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from jax import lax

import gequiv_jax as gx
from gequiv_jax.inference.onnx import to_onnx
from gequiv_jax.models import pretrained
from gequiv_jax.nn.orbit import Orbit
from gequiv_jax.ops.views import canonical_view
from tests.support import assert_close, normal, random_variables


def pixels(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (3, *shape), dtype)


def exported(function, images, tolerance=1e-4):
    """The model, once it is valid and agrees with JAX on batches of several sizes."""
    data = to_onnx(function, images.shape[1:], images.dtype, {"classes": "a,é"})
    with gx.backend("xla"):
        expected = jax.jit(function)(images)
    onnx.checker.check_model(data, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(data, options)
    for count in 1, len(images):
        (logits,) = session.run(["logits"], {"images": images[:count]})
        assert_close(logits, np.asarray(expected)[:count], tolerance)
    return onnx.load_from_string(data)


def operators(model):
    return collections.Counter(node.op_type for node in model.graph.node)


def of_pixels(module, images):
    variables = random_variables(module, images.astype(np.float32))
    return lambda x: module.apply(variables, x / 128 - 1)


def flattened(*arrays):
    return jnp.concatenate([y.reshape(y.shape[0], -1).astype(float) for y in arrays], axis=1)


@pytest.mark.parametrize(
    ("name", "group", "size", "options"),
    [
        ("gcnn", "p4m", 24, {"width": 0.2, "readout": "zernike", "order": 3}),
        ("ringnet", "c8", 12, {"stages": [[2], [2]], "central": True, "order": 2}),
        ("resnet10", "p4", 12, {"width": 1 / 16, "readout": "cohen"}),
        ("vgg19", "p4", 8, {"width": 1 / 16, "strategy": "comp", "readout": "max"}),
        ("convnext", "p4", 8, {"width": 1 / 12, "depths": [1, 1], "stem": "medium"}),
        ("unet", "p4", 7, {"width": 1 / 8, "levels": 1}),
    ],
)
def test_group_models(name, group, size, options):
    images = pixels(size, size, 3)
    model = exported(of_pixels(gx.models.create(name, group, **options), images), images)
    assert operators(model)["Conv"] > 1


@pytest.mark.parametrize(
    ("backbone", "group", "views"),
    [
        (pretrained.ResNet18(stages=1, features=4), "p4m", "all"),
        (pretrained.ResNet50(stages=1, features=4), "p4m", "canonical"),
        (pretrained.DINOv2(stages=1, features=8, heads=2), "d1", "all"),
    ],
)
def test_orbits(backbone, group, views):
    images = pixels(24, 16, 2)
    maps = of_pixels(Orbit(backbone, group, views), images)
    exported(lambda x: maps(x)[-1], images)


def test_a_resnet_is_transposed_at_its_ends_alone_and_pools_in_one_node():
    images = pixels(16, 16, 3)
    maps = of_pixels(pretrained.ResNet18(stages=1, features=4), images)
    found = operators(exported(lambda x: maps(x)[-1], images))
    assert {name: found[name] for name in ("Conv", "Relu", "MaxPool", "Transpose")} == {
        "Conv": 5, "Relu": 5, "MaxPool": 1, "Transpose": 2,
    }  # fmt: skip
    assert not found.keys() & {"Slice", "Pad", "Reshape", "Gather", "Sqrt"}


def test_the_canonical_view_breaks_ties_as_in_jax():
    images = pixels(5, 5, 2, dtype=np.uint16) // 2
    images[1:] += images[1:, ::-1, ::-1]
    exported(lambda x: canonical_view(x, "p4m"), images, tolerance=0)


def test_missing_values():
    images = normal(3, 4, 4, 2)
    images[0, 1, 2], images[2, 0, 0, 1] = np.nan, np.inf
    exported(
        lambda x: flattened(jnp.where(jnp.isnan(x), 2, x.clip(-9, 9)), jnp.isfinite(x)), images
    )


def test_windows_and_convolutions():
    def function(x):
        y = gx.ops.conv(x, normal(3, 3, 2, 4))
        image = {"lifted": False}
        return flattened(
            gx.ops.max_pool(y, 2, 2, "SAME", **image),
            gx.ops.avg_pool(gx.ops.max_pool(y, 3, 1, "SAME", **image), 3, 2, "SAME", **image),
            gx.ops.blur_pool(y, **image),
            gx.ops.max_pool(x, **image),
            nn.max_pool(y, (3, 2), (2, 2), "SAME"),
            nn.avg_pool(x, (2, 2), (3, 3)),
            gx.ops.conv(y, normal(3, 3, 2, 4), 4, "VALID", feature_group_count=2),
            gx.ops.conv(y, normal(3, 3, 4, 2), dilation=2),
            gx.ops.conv_transpose(y, normal(3, 3, 4, 2)),
            jnp.pad(lax.slice_in_dim(y, 2, 5, axis=1), [(0, 0), (1, 2), (0, 3), (0, 0)]),
            jnp.maximum(lax.slice_in_dim(y, 0, 5, axis=2), lax.slice_in_dim(y, 3, 8, axis=2)),
            y * normal(9, 1, 1) + y.mean((1, 2), keepdims=True),
        )

    exported(function, normal(3, 9, 10, 2), 1e-5)


def test_indexing_and_arithmetic():
    def function(x):
        y = x / 256
        return flattened(
            (x + x) / 256,
            y[:, 1],
            y[:, ::2, ::-1],
            y[:, np.array([[2, 0], [1, 1]])],
            y[:, np.array([2, 0]), :, np.array([1, 0])].swapaxes(0, 1),
            jnp.take_along_axis(y, (x[:, :1] % 3).astype(int), 1, mode="clip"),
            jnp.tile(y, 2),
            *jnp.split(y, [1], axis=2),
            lax.pad(y, 0.5, [(0, 0, 0), (1, -1, 1), (0, 0, 0), (0, 0, 0)]),
            (x > 99).any(1),
            nn.softmax(y) + nn.gelu(y) + nn.silu(y) + y**3,
            jnp.einsum("nhwc,nkwc->nckh", y, y),
            y * jnp.ones(x.shape[0])[:, None, None, None],
        )

    exported(function, pixels(3, 4, 2), 1e-5)


def test_the_file_describes_itself_and_holds_no_paths():
    model = exported(lambda x: x.mean((1, 2)), pixels(4, 6, 2, dtype=np.uint16))
    assert [
        onnx.helper.printable_value_info(v) for v in (*model.graph.input, *model.graph.output)
    ] == [
        "%images[UINT16, batchx4x6x2]",
        "%logits[FLOAT, batchx2]",
    ]
    assert {entry.key: entry.value for entry in model.metadata_props} == {"classes": "a,é"}
    assert not any(text in model.SerializeToString() for text in (b".py", b"tests"))


def test_any_primitive_folds_on_weights_and_an_unknown_one_on_images_is_named():
    exported(lambda x: x + jnp.sort(normal(2)), normal(3, 2, 2, 2))
    with pytest.raises(NotImplementedError, match="primitive 'sort'"):
        to_onnx(jnp.sort, (2, 2, 2), np.float32, {})
