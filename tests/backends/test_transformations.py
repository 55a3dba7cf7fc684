"""Layers behave as `lax` does under every transformation, and on every platform."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding

import gequiv_jax as gx
from gequiv_jax import ops
from gequiv_jax.backends.cpu import plans
from tests.support import assert_close, normal

pytestmark = pytest.mark.usefixtures("unoptimised")

X, KERNEL = normal(2, 3, 5, 5, 2, 2), normal(2, 3, 3, 2, 2, 2, seed=1) / 6
x, kernel = X[0], KERNEL[0]


def layer(x, kernel, **options):
    return ops.group_conv(x, kernel, "d1", **options)


def loss(x, kernel):
    return jnp.sin(layer(x, kernel)).sum()


def deep_loss(kernel):
    return jnp.tanh(layer(jnp.tanh(layer(x, kernel)), kernel)).sum()


def transposed(function, like):
    return lambda y: jax.linear_transpose(function, like)(y)[0]


def pullback(dy, x, kernel):
    return jax.vjp(layer, x, kernel)[1](dy)


def assert_as_the_reference(function, *args):
    """Also checks that each side is what it claims to be."""
    traced = jax.jit(function).trace(*args)
    with gx.backend("xla"):
        reference = jax.jit(function).trace(*args)
        expected = reference.lower().compile()(*args)
    assert "gequiv_conv" in str(traced.jaxpr) and "gequiv" not in str(reference.jaxpr)
    lowered = traced.lower()
    assert "stablehlo.convolution" not in lowered.as_text()
    assert_close(lowered.compile()(*args), expected, 3e-5)


@pytest.fixture(autouse=True)
def always_tiled(monkeypatch):
    monkeypatch.setattr(plans, "xla_is_faster", lambda *_: False)


both = jax.grad(loss, (0, 1))
CASES = {
    "vmap": (jax.vmap(both), X, KERNEL),
    "per example": (jax.vmap(jax.grad(loss, 1), (0, None)), X, kernel),
    "saliency": (jax.vmap(jax.grad(loss), (0, None)), X, kernel),
    "ensemble": (jax.grad(lambda k: jax.vmap(loss, (None, 0))(x, k).sum()), KERNEL),
    "mapped images": (
        jax.grad(lambda *a: jax.vmap(loss, (1, None))(*a).sum(), (0, 1)),
        X.swapaxes(0, 1),
        kernel,
    ),
    "nothing mapped": (lambda s, k: jax.vmap(lambda s: s * loss(x, k))(s), np.ones(2), kernel),
    "remat": (jax.grad(jax.checkpoint(loss)), x, kernel),
    "forward of reverse": (lambda *a: jax.jvp(both, a, (X[1], KERNEL[1])), x, kernel),
    "reverse of reverse": (jax.grad(lambda k: (jax.grad(deep_loss)(k) ** 2).sum()), kernel),
    "transpose twice": (
        lambda u, k: transposed(transposed(lambda x: layer(x, k), x), x)(u),
        x,
        kernel,
    ),
    "transpose of a pullback": (
        lambda dy, *a: transposed(lambda a: pullback(dy, *a), a)(a),
        X[1],
        x,
        kernel,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_transformations(name):
    assert_as_the_reference(*CASES[name])


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (functools.partial(ops.conv, strides=2), [(2, 6, 6, 2), (3, 3, 2, 2)]),
        (functools.partial(ops.lifting_conv, group="c3"), [(2, 4, 4, 2), (3, 3, 2, 2)]),
        (functools.partial(layer, padding="REFLECT"), [x.shape, kernel.shape]),
        (layer, [x.shape, (1, 1, 2, 2, 3)]),
    ],
)
def test_linear_transpose_is_the_adjoint_in_either_operand(function, shapes):
    @jax.jit
    def products(x, kernel):
        y = function(x, kernel)
        dy = jnp.cos(y)
        dx = transposed(lambda x: function(x, kernel), x)(dy)
        dw = transposed(jax.jit(lambda k: function(x, k)), kernel)(dy)
        return jnp.vdot(dx, x), jnp.vdot(dw, kernel), jnp.vdot(dy, y)

    *found, expected = products(*(normal(*shape) for shape in shapes))
    assert_close(found, [expected] * 2, 1e-4)


def test_eager_calls_and_pmap():
    with gx.backend("xla"):
        expected = jax.jit(jax.vmap(both))(X, KERNEL)
    assert_close(jax.pmap(both)(X, KERNEL), expected)
    assert_close(both(x, kernel), jax.tree.map(lambda g: np.asarray(g)[0], expected))


def test_vmap_over_images_is_one_convolution():
    equations = jax.make_jaxpr(jax.vmap(layer, (0, None)))(X, kernel).eqns
    (conv,) = (e for e in equations if e.primitive.name == "gequiv_conv")
    assert [v.aval.shape for v in conv.invars] == [(6, 5, 5, 4), kernel.shape]


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_an_empty_vmap(axes):
    args = (a[0] if axis is None else a[:0] for a, axis in zip((X, KERNEL), axes, strict=True))
    dx, dw = jax.jit(jax.vmap(both, axes))(*args)
    assert (dx.shape, dw.shape) == ((0, *x.shape), (0, *kernel.shape))


@pytest.mark.parametrize("padding", ["SAME", "VALID", [(2, 2), (2, 2)]])
@pytest.mark.parametrize("shape", [(0, 6, 6, 2), (2, 0, 6, 2), (2, 6, 6, 0)])
def test_no_images_rows_or_channels(shape, padding):
    empty, weights = np.ones(shape, np.float32), np.ones((3, 3, shape[3], 4), np.float32)
    numbers = "NHWC", "HWIO", "NHWC"
    expected = jax.eval_shape(
        lambda: jax.lax.conv_general_dilated(empty, weights, (2, 2), padding, None, None, numbers)
    )
    found = ops.conv(empty, weights, 2, padding)
    assert found.shape == expected.shape and not np.any(found)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_a_sharded_batch(kind):
    mesh, mapped = jax.make_mesh((2,), ("data",), (kind,)), jax.vmap(layer, (0, None))
    with gx.backend("xla"):
        expected = jax.jit(layer)(X, kernel)
    sharded = jax.device_put(X, NamedSharding(mesh, jax.P("data")))
    with jax.set_mesh(mesh):
        found = jax.jit(lambda x, k: (layer(x, k), mapped(x, k)))(sharded, kernel)
    assert_close(found, (expected, expected))


@pytest.mark.parametrize(("platform", "size"), [("cuda", 3), ("tpu", 1)])
@pytest.mark.parametrize("source", ["nowhere", "argument", "inside", "around"])
def test_an_accelerator_gets_its_convolutions_and_precision(platform, size, source):
    def total(x, kernel):
        with jax.default_matmul_precision("highest" if source in ("inside", "around") else None):
            y = layer(x, kernel, precision="highest" if source == "argument" else None)
        return jnp.sin(y).sum()

    with jax.default_matmul_precision("highest" if source == "around" else None):
        step = jax.jit(jax.grad(loss if source == "around" else total, (0, 1)))
        traced = step.trace(x, kernel[:size, :size])
    program = traced.lower(lowering_platforms=(platform,)).as_text()
    lines = [line for line in program.splitlines() if "stablehlo.convolution" in line]
    assert ["HIGHEST" in line for line in lines] == [source != "nowhere"] * 3
    assert "stablehlo.while" not in program and "stablehlo.case" not in program


def test_an_export_for_several_platforms_and_any_count_runs_here():
    shape = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("n"), *x.shape), np.float32)
    mapped = jax.jit(jax.vmap(layer, (0, None)))
    exported = jax.export.export(mapped, platforms=("cpu", "cuda"))(shape, kernel)
    with gx.backend("xla"):
        expected = jax.jit(layer)(X, kernel)
    assert_close(exported.call(X, kernel), expected)


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match="Precision argument"):
        layer(x, kernel, precision="best")
