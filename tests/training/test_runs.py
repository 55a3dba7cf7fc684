import errno
import json
import pickle
import shutil

import filelock
import jax
import numpy as np
import pytest
from orbax.checkpoint import JsonCheckpointHandler

import gequiv_jax as gx
from gequiv_jax import data, training
from gequiv_jax.runs.checkpoints import Checkpoint, Checkpoints
from gequiv_jax.runs.config import USUAL
from gequiv_jax.runs.folder import RunFolder
from gequiv_jax.training import defaults, loop, planning
from tests.support import assert_close, read_csv, snapshot, tiny_config, write_folder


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
    tested = [row["file"] for row in read_csv(run / "splits.csv") if row["split"] == "test"]
    np.testing.assert_array_equal(list(map(data.read_image, tested)), images)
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
    with pytest.raises(ValueError, match="epochs is 12 there and 11 here; hidden is 0 there and 5"):
        training.train_and_evaluate(training.Config(epochs=11, model_options={"hidden": 5}), run)
    with pytest.raises(ValueError, match="dataset's content differs"):
        training.train_and_evaluate(tiny_config(write_folder(tmp_path / "other", seed=1)), run)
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


def test_a_nan_loss_stops_and_keeps_the_last_checkpoint(shapes_folder, tmp_path, monkeypatch):
    dataset, close_epoch = data.load(shapes_folder), loop.Progress.close_epoch

    def spoil_the_labels(self, *args):
        close_epoch(self, *args)
        dataset.train.labels[:] = 7

    monkeypatch.setattr(loop.Progress, "close_epoch", spoil_the_labels)
    with pytest.raises(FloatingPointError, match=r"infinite at step 7\. .* step 6 is intact"):
        training.train_and_evaluate(tiny_config(""), tmp_path, dataset, quiet=True)
    with pytest.raises(ValueError, match=r"unfinished run.*--unfinished"):
        gx.load(tmp_path)
    assert all(
        np.isfinite(v).all() for v in jax.tree.leaves(gx.load(tmp_path, unfinished=True).variables)
    )


def test_a_resume_takes_what_is_unset_from_the_stored_run(run, monkeypatch):
    monkeypatch.setitem(USUAL, "momentum", 0.5)
    monkeypatch.setitem(training.RECIPES, "digits", {"batch_size": 3, "model_options": {"trim": 1}})
    folder = RunFolder(run)
    for config in training.Config(), training.from_recipe("digits", epochs=12):
        assert planning.plan(config, None, folder, folder.description())[0] == folder.description()
    for config, cause in [
        (training.from_recipe("digits", batch_size=3), "batch_size is 8 there and 3 here"),
        (training.from_recipe("rotmnist_small"), "recipe is 'digits' there"),
    ]:
        with pytest.raises(ValueError, match=cause):
            planning.plan(config, None, folder, folder.description())
    stored = json.loads((run / "config.json").read_text())["config"]
    assert stored["model_options"] == {"stages": [[3], [3]], "stem_size": 3, "kernel_size": 3}


def test_more_epochs_train_a_finished_run_further_without_locks(run, monkeypatch):
    def no_locks(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", no_locks)
    before = (run / "metrics.jsonl").read_text()
    summary = training.train_and_evaluate(training.Config(epochs=16), run, quiet=True)
    after = (run / "metrics.jsonl").read_text()
    assert after.startswith(before) and len(after.splitlines()) == summary["epochs"] == 16
    assert summary["train_loss"] < json.loads(before.splitlines()[0])["train_loss"] / 2
    assert RunFolder(run).description().cycles == (12, 16) and gx.load(run).classes


def test_a_failing_tensorboard_write_stops_the_run(run, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tensorboardX.record_writer.RecordWriter.flush", full)
    with pytest.raises(OSError, match="No space left"):
        training.train_and_evaluate(training.Config(epochs=16), run, quiet=True)


@pytest.mark.parametrize("damage", ["missing", "cut", "flipped", "progress"])
def test_a_damaged_run_never_gives_other_weights(run, tmp_path, damage):
    expected, refusals = gx.load(run).variables, 0
    last = run / "checkpoints" / "72"
    files = [p for p in last.rglob("*") if p.is_file() and p.stat().st_size > 200]
    for file in {"missing": [last], "progress": [last / "progress/metadata"]}.get(damage, files):
        content = bytearray(b"" if file.is_dir() else file.read_bytes())
        spoilt, place = content.copy(), len(content) // 2
        if damage == "missing":
            shutil.rmtree(file)
        elif damage == "progress":
            file.write_bytes(content.replace(b'"epoch": 3', b'"epoch": 2'))
        else:
            spoilt[place] ^= 1
            file.write_bytes(spoilt[:place] if damage == "cut" else spoilt)
        try:
            assert_close(gx.load(run).variables, expected, 0)
        except ValueError as error:
            refusals += "is missing" in str(error) or "is damaged" in str(error)
        if content:
            file.write_bytes(content)
    assert refusals


def test_a_full_disk_leaves_the_previous_checkpoint(run, monkeypatch):
    workdir = run
    variables = gx.load(workdir).variables

    async def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(JsonCheckpointHandler, "async_save", full)
    zeros = jax.tree.map(np.zeros_like, variables)
    with pytest.raises(OSError, match=r"earlier ones are intact.*No space left"):
        Checkpoints(RunFolder(workdir)).save(Checkpoint(999, zeros, {"count": np.zeros(1)}, {}))
    assert_close(gx.load(workdir).variables, variables, 0)


def test_bfloat16_trains_float32_weights(shapes_folder, tmp_path, xla):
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
