"""Run folders and exports written by each released format still open, whole."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import gequiv_jax as gx
from gequiv_jax import training
from gequiv_jax.training.run_folder import FORMAT_VERSION
from tests.support import assert_close

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_run_predicts_and_resumes(version, tmp_path):
    folder = shutil.copytree(STORED / f"v{version}", tmp_path / "run")
    expected = np.load(folder / "expected.npz")
    export = jax.export.deserialize(bytearray((folder / "model.jaxexport").read_bytes()))
    assert_close(gx.load(folder)(expected["images"]), expected["logits"])
    assert_close(export.call(expected["images"]), expected["logits"])
    settings = json.loads((folder / "config.json").read_text())["config"]
    config = training.Config(**settings | {"dataset": str(folder / "data.npz")})
    training.train_and_evaluate(config, folder, quiet=True)
    assert_close(gx.load(folder)(expected["images"]), expected["final_logits"], 1e-3)
