import dataclasses
import errno
import json
import pickle
import shutil

import jax
import numpy as np
import pytest
from orbax.checkpoint import JsonCheckpointHandler

import gequiv_jax as gx
from gequiv_jax import data, training
from gequiv_jax.training import defaults, loop
from gequiv_jax.training.checkpoints import Checkpoints
from gequiv_jax.training.run_folder import RunFolder
from tests.support import assert_close, normal, tiny_config, write_folder


def snapshot(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}


def test_the_folder_holds_a_model_that_learnt(run, shapes_folder):
    for name in "config.json", "curves.png", "filters.png", "tensorboard/events*":
        assert next(run.glob(name)).stat().st_size > 500
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert [row["epoch"] for row in rows] == list(range(1, 13))
    assert rows[-1]["train_loss"] < rows[0]["train_loss"] / 2
    summary, predictor = json.loads((run / "summary.json").read_text()), gx.load(run)
    images, labels = data.load(shapes_folder).test.take()
    assert summary["test_error"] == pytest.approx((predictor(images).argmax(1) != labels).mean())
    assert summary["test_error"] < 0.2 and summary["invariance_error"] < 1e-5
    assert summary["equivariance_measure"] == pytest.approx(1, abs=1e-4)
    assert summary["parameters"] == sum(
        p.size for p in jax.tree.leaves(predictor.variables["params"])
    )


def test_a_moved_run_loads_without_unpickling(run, tmp_path, monkeypatch):
    expected = gx.load(run).variables
    moved = shutil.copytree(run, tmp_path / "déplacé ici")
    for name in "load", "loads":
        monkeypatch.setattr(pickle, name, pytest.fail)
    before = snapshot(moved)
    assert_close(gx.load(moved).variables, expected, 0)
    assert snapshot(moved) == before


def test_other_settings_other_data_and_a_running_run_are_refused(run, shapes_folder, tmp_path):
    before, config = snapshot(run), tiny_config(shapes_folder)
    with pytest.raises(ValueError, match="epochs is 12 there and 13 here"):
        training.train_and_evaluate(dataclasses.replace(config, epochs=13), run)
    with pytest.raises(ValueError, match="dataset's content differs"):
        training.train_and_evaluate(tiny_config(write_folder(tmp_path, seed=1)), run)
    with RunFolder(run).locked(), pytest.raises(ValueError, match="still running"):
        training.train_and_evaluate(config, run)
    assert training.train_and_evaluate(config, run) == json.loads(before[run / "summary.json"])
    assert snapshot(run) == before


def test_a_foreign_folder_is_not_overwritten(shapes_folder, tmp_path):
    (tmp_path / "summary.json").write_text("mine")
    with pytest.raises(ValueError, match=r"already holds summary\.json"):
        training.train_and_evaluate(tiny_config(shapes_folder), tmp_path)
    assert (tmp_path / "summary.json").read_text() == "mine"


def test_a_later_format_is_refused(run, tmp_path):
    path = shutil.copytree(run, tmp_path / "run") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(ValueError, match="format version 99"):
        gx.load(path.parent)


def test_a_nan_loss_stops_and_keeps_the_last_checkpoint(tmp_path, monkeypatch):
    arrays = {"x_train": normal(30, 12, 12, 3), "y_train": np.arange(30) % 3}
    np.savez(tmp_path / "a.npz", **arrays)
    dataset, close_epoch = data.load(tmp_path / "a.npz"), loop.Progress.close_epoch

    def spoil_the_images(self, *args):
        close_epoch(self, *args)
        dataset.train.source[:] = np.nan

    monkeypatch.setattr(loop.Progress, "close_epoch", spoil_the_images)
    with pytest.raises(
        FloatingPointError, match=r"NaN or infinite at step 3\. .* step 2 is intact"
    ):
        training.train_and_evaluate(tiny_config(""), tmp_path / "run", dataset, quiet=True)
    assert np.isfinite(gx.load(tmp_path / "run")(arrays["x_train"])).all()


def test_a_full_disk_leaves_the_previous_checkpoint(run, tmp_path, monkeypatch):
    workdir = shutil.copytree(run, tmp_path / "run")
    variables = gx.load(workdir).variables

    async def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(JsonCheckpointHandler, "async_save", full)
    zeros = jax.tree.map(np.zeros_like, variables)
    state = training.State(np.int32(999), zeros["params"], zeros["batch_stats"], np.zeros(1))
    with pytest.raises(OSError, match=r"earlier ones are intact.*No space left"):
        Checkpoints(RunFolder(workdir)).save(state, {})
    assert_close(gx.load(workdir).variables, variables, 0)


def test_bfloat16_trains_float32_weights(shapes_folder, tmp_path):
    config = tiny_config(shapes_folder, dtype="bfloat16")
    assert training.train_and_evaluate(config, tmp_path, quiet=True)["test_error"] < 0.3
    assert {v.dtype.name for v in jax.tree.leaves(gx.load(tmp_path).variables)} == {"float32"}


def test_defaults_suit_the_images(shapes_folder):
    assert defaults.resolve(training.Config(), data.load()).model == "gcnn"
    for size, stem in (12, "small"), (64, "medium"), (128, "large"):
        config = defaults.resolve(training.Config(), data.load(shapes_folder, image_size=size))
        assert (config.model, config.options()["stem"]) == ("resnet10", stem)


def test_an_override_beats_the_recipe_and_keeps_its_other_options():
    config = training.from_recipe("singh_mnist", epochs=3, model_options='{"padded": 2}')
    assert (config.epochs, config.batch_size) == (3, 128)
    assert config.options() == {"padded": 2, "standardize": False}
