"""Run folders and exports written by each released format still open, whole."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import gequiv_jax as gx
from gequiv_jax import training
from gequiv_jax.runs import migrations
from gequiv_jax.runs.description import FORMAT_VERSION
from gequiv_jax.training import optimizers
from tests.support import applied, assert_close, normal

STORED = Path(__file__).parent / "stored"


VERSIONS = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))


@VERSIONS
def test_a_stored_run_predicts_resumes_and_exports_again(version, tmp_path, xla):
    folder = shutil.copytree(STORED / f"v{version}", tmp_path / "run")
    expected = np.load(folder / "expected.npz")
    assert_close(gx.load(folder, unfinished=True)(expected["images"]), expected["logits"])
    settings = json.loads((folder / "config.json").read_text())["config"]
    config = training.Config(**settings | {"dataset": str(folder / "data.npz")})
    training.train_and_evaluate(config, folder, quiet=True)
    assert_close(gx.load(folder)(expected["images"]), expected["final_logits"], 1e-3)
    export = jax.export.deserialize(bytearray(training.export_run(folder).read_bytes()))
    assert_close(export.call(expected["images"]), expected["final_logits"], 1e-3)


@VERSIONS
def test_a_stored_export_runs_while_jax_supports_it(version):
    folder = STORED / f"v{version}"
    expected = np.load(folder / "expected.npz")
    try:
        export = jax.export.deserialize(bytearray((folder / "model.jaxexport").read_bytes()))
        logits = export.call(expected["images"])
    except Exception:
        written_by = json.loads((folder / "model.jaxexport.json").read_text())["jax_version"]
        if written_by.split(".")[:2] == jax.__version__.split(".")[:2]:
            raise
        pytest.skip(f"This JAX no longer reads exports of {written_by}.")
    assert_close(logits, expected["logits"])


def test_a_run_of_format_1_keeps_cropping_and_says_that_it_is_unfinished():
    with pytest.warns(UserWarning, match="unfinished"):
        run = gx.load(STORED / "v1")
    images = np.load(STORED / "v1" / "expected.npz")["images"]
    np.testing.assert_array_equal(
        run.conform(np.pad(images, [(0, 0), (0, 0), (3, 3), (0, 0)])), images
    )


@pytest.mark.parametrize("optimizer", [optax.adamw(lambda _: 1), optax.sgd(lambda _: 1, 0.9)])
def test_numbered_optimiser_states_get_their_names(optimizer):
    params = {
        "b": {"kernel": np.ones(2), "bias": np.ones(3)},
        "a_b": np.ones(4),
        "a": {"z": np.ones(5)},
    }
    state = optimizer.update(params, optimizer.init(params), params)[1]
    numbered = {f"{i:05}": leaf for i, leaf in enumerate(jax.tree.leaves(state))}
    assert_close(
        optimizers.from_names(optimizer, params, migrations.optimizer_from_1(numbered, params)),
        state,
        0,
    )


@pytest.mark.parametrize(
    "case", json.loads((STORED / "v1_models.json").read_text()), ids=lambda c: c["name"]
)
def test_every_architecture_gives_the_logits_of_format_1(case, xla, unoptimised):
    """`random_variables` draws by name and shape, so this also pins those."""
    model, x = gx.models.create(case["name"], num_classes=3, **case["fields"]), normal(1, 22, 24, 2)
    assert_close(applied(model, x)(x).ravel()[:6], np.float32(case["logits"]))
