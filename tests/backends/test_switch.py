"""The choice of backend, and whole models across the two."""

import importlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gequiv_jax as gx
from gequiv_jax import backends, ops
from gequiv_jax.backends.cpu import loops, plans
from tests.support import assert_close, finish, normal, random_variables, start

X, KERNEL = normal(2, 6, 6, 2), normal(3, 3, 2, 2)
TRICKS = re.compile(r"gequiv_conv|optimization_barrier|_statistics|\b(cond|while|scan)\[")

WITHOUT_INTERNALS = """
import os, sys, numpy as np
from jax.interpreters import batching
import gequiv_jax as gx
del batching.fancy_primitive_batchers
arrays = np.ones((1, 4, 4, 1)), np.ones((3, 3, 1, 1))
os.environ["GEQUIV_BACKEND"] = "xla"
gx.nn, gx.diagnostics, gx.backends.cores(), gx.ops.conv(*arrays)
assert not [name for name in sys.modules if name.startswith("gequiv_jax.backends.cpu")]
try:
    with gx.backend("auto"):
        gx.ops.conv(*arrays)
except ImportError as error:
    print(error)
"""


def test_the_switch_reaches_a_function_that_is_already_jitted():
    conv = jax.jit(ops.conv)
    expected = conv(X, KERNEL)
    with gx.backend("xla"):
        assert not backends.is_tuned() and "gequiv_conv" not in str(conv.trace(X, KERNEL).jaxpr)
        assert_close(conv(X, KERNEL), expected)
    assert backends.is_tuned() and "gequiv_conv" in str(conv.trace(X, KERNEL).jaxpr)


def test_the_plain_backend_needs_no_internals_and_the_error_names_it():
    assert "GEQUIV_BACKEND=xla" in finish(start("-c", WITHOUT_INTERNALS))


def test_an_accelerator_never_loads_the_tuned_backend(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(importlib, "import_module", None)
    assert backends.chunk_size(1000, 10**6, 0) == 1000


def test_unknown_backends(monkeypatch):
    with pytest.raises(ValueError, match="'auto' or 'xla', got 'cpu'"):
        gx.backend("cpu")
    monkeypatch.setenv("GEQUIV_BACKEND", "fast")
    with pytest.raises(ValueError, match="GEQUIV_BACKEND to be 'auto' or 'xla', got 'fast'"):
        ops.conv(X, KERNEL)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("ringnet", {"stages": ((2,), (2,)), "stem_size": 3, "kernel_size": 3, "central": True}),
        ("resnet10", {"group": "p4", "width": 0.06, "depths": (1, 1)}),
        ("unet", {"group": "d1", "width": 0.1, "levels": 1}),
    ],
)
def test_whole_models_agree_in_values_and_gradients(name, fields, monkeypatch):
    monkeypatch.setattr(plans, "xla_is_faster", lambda *_: False)
    model, x = gx.models.create(name, num_classes=3, **fields), normal(6, 10, 10, 2)
    variables = random_variables(model, x)

    def loss(params, x):
        y, state = model.apply({**variables, "params": params}, x, True, mutable="batch_stats")
        return jnp.sin(y).sum(), (y, state)

    def run():
        traced = jax.jit(jax.grad(loss, (0, 1), has_aux=True)).trace(variables["params"], x)
        (by_params, by_x), outputs = traced.lower().compile()(variables["params"], x)
        flat = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(by_params)])
        return str(traced.jaxpr), (flat, by_x, outputs)

    program, found = run()
    with gx.backend("xla"):
        plain_program, expected = run()
    assert "gequiv_conv_pullback" in program and not TRICKS.search(plain_program)
    assert_close(found, expected, 3e-4)


def test_chunks_are_few_and_equal_and_larger_for_a_wide_model():
    values = loops.MAP_VALUES // 10
    assert [backends.chunk_size(n, values, 0) for n in (0, 7, 10, 11, 100)] == [0, 7, 10, 6, 10]
    assert backends.chunk_size(100, values, 50 * values) == 50
    with gx.backend("xla"):
        assert backends.chunk_size(100, values, 0) == 100


def test_chunks_of_a_symbolic_batch_give_the_whole_result():
    def function(x):
        assert x.shape[0] == 4
        return {"sums": x.sum((1, 2))}

    chunked = jax.jit(lambda x: backends.in_chunks(function, x, 4))
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 2, 2"), np.float32)
    x = normal(11, 2, 2)
    assert_close(jax.export.export(chunked)(shape).call(x), {"sums": x.sum((1, 2))})


def test_dead_code_is_dropped():
    def wasteful(x):
        return {"kept": (jnp.sin(x), jnp.cos(x))[1]}

    pruned = backends.without_dead_code(wasteful)
    assert [e.primitive.name for e in jax.make_jaxpr(pruned)(X).eqns] == ["cos"]
    assert_close(pruned(X), {"kept": np.cos(X)})
