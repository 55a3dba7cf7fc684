"""The route through the group's Fourier transform, against XLA's convolution of the stack."""

import functools

import jax
import numpy as np
import pytest

import gequiv_jax as gx
from gequiv_jax.backends import Axis, accelerator, fourier
from gequiv_jax.backends.cpu import plans, tiled
from tests.support import assert_close, normal


@pytest.fixture
def spectra(monkeypatch):
    """Sends every layer that can go there through the transform, and lists the kernels sent."""
    made, spectrum = [], fourier.spectrum
    monkeypatch.setattr(plans, "LEAST_FIELDS", 1)
    monkeypatch.setattr(plans, "STACK_COST", 1e12)
    monkeypatch.setattr(plans, "choose", plans.choose.__wrapped__)
    monkeypatch.setattr(fourier, "spectrum", lambda *a: made.append(a[2]) or spectrum(*a))
    yield made
    tiled.in_rounds.clear_cache()


def on_both_backends(function, *arrays):
    found = []
    for backend in "auto", "xla":
        with gx.backend(backend):
            found.append(
                jax.jit(functools.partial(function))(*jax.device_put(arrays, jax.devices("cpu")[0]))
            )
    return found


@pytest.mark.parametrize("name", ["c2", "d1", "c3", "p4", "p4m", "c8", "d5", "d6"])
def test_representations_multiply_as_the_elements_do_and_span_the_group(name):
    group = gx.groups.get(name)
    for matrices in group.irreps:
        np.testing.assert_allclose(matrices[:, None] @ matrices, matrices[group.table], atol=1e-14)
    entries = np.concatenate([matrices.reshape(group.order, -1) for matrices in group.irreps], 1)
    assert np.linalg.matrix_rank(entries, 1e-9) == group.order


@pytest.mark.parametrize(
    ("name", "size", "options", "adjoints"),
    [
        ("p4m", 3, {}, [False, True]),
        ("p4m", 1, {}, [False, True]),
        ("p4", 2, {"padding": "VALID"}, [False, True]),
        ("p4", 3, {"dilation": 2}, [False, True]),
        ("p4m", 3, {"strides": 2}, [False, False]),
        ("d1", 1, {"padding": 1}, [False, True]),
        ("c8", 1, {"strides": 2}, [False, True]),
        ("d3", 1, {}, [False, True]),
        ("c8", 3, {}, []),
    ],
)
def test_values_and_gradients(name, size, options, adjoints, spectra, monkeypatch):
    # Chunks of two strips end within images, and the last lies past the batch.
    if adjoints and "strides" not in options:
        monkeypatch.setattr(
            plans.Plan, "chunks", lambda p, _: (p.batch * p.tiles[0] // 4 + 1, 2, 2)
        )
    if size == 1 and name != "d3":
        monkeypatch.setattr(plans.Plan, "chunks", lambda p, _: (1, 1, p.batch * p.tiles[0]))
    order = gx.groups.get(name).order

    def results(x, kernel):
        y, pull = jax.vjp(lambda x, k: gx.ops.group_conv(x, k, name, **options), x, kernel)
        return y, pull(normal(*y.shape, seed=2))

    arrays = normal(3, 5, 6, order, 3), normal(size, size, order, 3, 2, seed=1)
    assert_close(*on_both_backends(results, *arrays))
    assert spectra == adjoints


def test_second_derivatives_forward_mode_and_vmap(spectra, x64):
    def loss(x, kernel):
        return (jax.vmap(lambda x: gx.ops.group_conv(x, kernel, "p4"))(x) ** 3).sum()

    def results(*arrays):
        return jax.jvp(jax.grad(loss, (0, 1)), arrays, arrays), jax.grad(loss, 1)(*arrays)

    arrays = normal(2, 1, 4, 4, 4, 2, dtype=float), normal(3, 3, 4, 2, 2, seed=1, dtype=float)
    assert_close(*on_both_backends(results, *arrays), 1e-12)
    assert set(spectra) == {False, True}


def test_wide_layers_take_it_and_narrow_ones_do_not():
    group, axes = gx.groups.get("p4m"), (Axis(14, 14, 1),) * 2
    assert plans.choose(axes, 8, 256, 1024, group).group == group
    assert plans.choose(axes, 8, 16, 64, group).group is None
    assert plans.choose(axes, 8, 3200, 3200, gx.groups.get("c100")).group is None


@pytest.mark.parametrize(("name", "strides"), [("p4m", 1), ("p4", 2), ("c8", 1)])
def test_accelerators_take_it_for_wide_1x1_layers_alone(name, strides, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    order = gx.groups.get(name).order

    def layer(x, kernel):
        return gx.ops.group_conv(x, kernel, name, strides)

    def is_plain(size, fields):
        shapes = (2, 4, 4, order, fields), (size, size, order, fields, fields)
        arrays = (jax.ShapeDtypeStruct(shape, "float32") for shape in shapes)
        return "conv_general_dilated" in str(jax.make_jaxpr(functools.partial(layer))(*arrays))

    assert [is_plain(1, 512), is_plain(3, 512), is_plain(1, 32)] == [False, True, True]
    monkeypatch.setattr(accelerator, "LEAST_INTENSITY", 0)
    assert not is_plain(1, 3)

    def results(*arrays):
        gradient = jax.grad(lambda *a: (layer(*a) ** 3).sum(), (0, 1))
        return layer(*arrays), jax.jvp(gradient, arrays, arrays)

    arrays = normal(2, 4, 5, order, 3), normal(1, 1, order, 3, 2, seed=1)
    assert_close(*on_both_backends(results, *arrays))
