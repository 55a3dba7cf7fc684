"""Each kind of target, from files to predictions."""

import json

import numpy as np
import onnxruntime
import pytest
import tifffile
from PIL import Image

import gequiv_jax as gx
from gequiv_jax.cli.main import main
from gequiv_jax.tasks import objects
from tests.support import assert_close, read_csv, shape_image, tiny_flags

pytestmark = pytest.mark.usefixtures("xla")
LINEAR = {"readout": "mean", "batch_size": 7, "dropout": 0.0, "augment": "none"}


def summary(workdir):
    return json.loads((workdir / "summary.json").read_text())


def test_regression_from_a_table_with_folds(tmp_path, capsys):
    random, lines = np.random.default_rng(0), ["file;mass, mg"]
    for i in range(42):
        share = random.uniform(0.3, 1)
        Image.fromarray(np.uint8(shape_image(2, random) * share)).save(tmp_path / f"c{i}.png")
        lines.append(f"c{i};{5000 + 100 * share:.2f}".replace(".", ","))
    (tmp_path / "t.csv").write_text("\n".join(lines))
    run = tmp_path / "run"
    assert (
        main(tiny_flags(tmp_path / "t.csv", run, **LINEAR, folds=2, epochs=20, learning_rate=0.05))
        == 0
    )
    assert "on 42 images" in capsys.readouterr().out
    folds = [summary(run / "folds" / name) for name in "12"]
    assert summary(run)["test_mae"] == pytest.approx(np.mean([f["test_mae"] for f in folds]))
    assert summary(run)["test_r2"] > 0.7 and summary(run)["examples"]["train"] == 42
    assert (
        main(["predict", str(tmp_path / "c0.png"), f"--workdir={run}", f"--output={run / 'a.csv'}"])
        == 0
    )
    truth = float(lines[1].split(";")[1].replace(",", "."))
    assert float(read_csv(run / "a.csv")[0]["mass, mg"]) == pytest.approx(truth, abs=15)
    report = gx.training.evaluate_run(run / "folds/1")
    rows = read_csv(run / "folds/1/test_predictions.csv")
    errors = [abs(float(row["mass, mg"]) - float(row["true_mass, mg"])) for row in rows]
    assert report["test_mae"] == pytest.approx(np.mean(errors), abs=1e-2)


def test_several_labels_from_arrays(tmp_path):
    random = np.random.default_rng(0)
    ticks = random.integers(0, 2, (60, 3))
    np.savez(
        tmp_path / "a.npz",
        x_train=random.random((60, 12, 12, 3)) + ticks[:, None, None],
        y_train=ticks,
    )
    assert (
        main(
            tiny_flags(
                tmp_path / "a.npz", tmp_path / "run", **LINEAR, epochs=20, learning_rate=0.05
            )
        )
        == 0
    )
    found = summary(tmp_path / "run")
    assert (found["task"], found["invariance_error"] < 1e-5) == ("multilabel", True)
    assert found["test_auc"] > 0.9 and found["test_error"] < found["test_baseline_error"]


def test_multilabel_scores_by_hand():
    task = gx.tasks.get("multilabel", "ab")
    logits, ticks = np.array([[2, -1], [-1, -2], [1, -3.0], [-2, -4]]), np.eye(4, 2)
    found = task.report(logits, ticks)
    expected = {"error": 2 / 8, "balanced_error": (1 / 6 + 1 / 2) / 2, "auc": (1 + 2 / 3) / 2}
    assert {name: found[f"test_{name}"] for name in expected} == pytest.approx(expected)
    assert task.table(logits)["labels"] == ["a", "", "a", ""] and "b." in found["remarks"][-1]


def disks(random, height, width):
    """Pairs of touching disks, numbered."""
    labels, grid = np.zeros((height, width), np.uint16), np.mgrid[:height, :width]
    for top in range(6, height - 4, 13):
        for left in range(6, width - 12, 22):
            for shift in 0, 8:
                middle = np.add([top, left + shift], random.uniform(-0.5, 0.5, 2))[:, None, None]
                labels[np.hypot(*grid - middle) < 4.5] = labels.max() + 1
    return labels


@pytest.mark.parametrize("strip", [2**23, 1000])
def test_depths_give_touching_objects_back(monkeypatch, strip):
    monkeypatch.setattr(objects, "_STRIP_PIXELS", strip)
    labels = disks(np.random.default_rng(0), 300, 30)
    found = objects.separated(np.uint16((objects.depths(labels) - 1).clip(0) * 65535))
    assert objects.f1(found, labels) == 1 and ((found > 0) == (labels > 0)).all()
    assert objects.f1(np.where(labels == 46, 0, labels), labels) == 2 * 45 / 91
    assert objects.f1(labels * (np.arange(300)[:, None] % 3 == 0), labels) == 0


@pytest.mark.parametrize("strip", [2**23, 1000])
def test_objects_with_no_deep_part_are_kept_and_specks_are_not(monkeypatch, strip):
    monkeypatch.setattr(objects, "_STRIP_PIXELS", strip)
    labels = np.zeros((400, 20), np.int32)
    labels[2:8, 2:8], labels[120:140, 3:9], labels[300:310, 3:9] = 1, 2, 3
    heights = np.uint16(100 * (labels > 0))
    heights[304:306, 5:7], heights[200:202, :2] = 65535, 100
    found = objects.separated(heights)
    assert objects.f1(found, labels) == 1 and ((found > 0) == (labels > 0)).all()


def test_objects_from_masks_to_masks(tmp_path):
    random, data, run = np.random.default_rng(0), tmp_path / "data", tmp_path / "run"
    data.mkdir()
    for i in range(8):
        labels = disks(random, 32 + i, 44)
        shade = 90 * objects.depths(labels) + random.integers(0, 30, labels.shape)
        Image.fromarray(np.uint8(shade)).save(data / f"{i}.png")
        Image.fromarray(labels).save(data / f"{i}_masks.png")
    settings = (
        "--pretrained=none --width=0.125 --crop_size=16 --batch_size=7 --masks=objects --epochs=3"
    )
    flags = (
        *settings.split(),
        '--model_options={"levels": 1}',
        "--augment=flip",
        f"--dataset={data}",
    )
    assert main(["train", f"--workdir={run}", *flags]) == 0
    assert summary(run)["test_object_f1"] > 0.9 and summary(run)["invariance_error"] < 1e-5
    assert gx.training.evaluate_run(run)["test_iou"] == summary(run)["test_iou"] > 0.8
    for _ in range(2):  # it replaces its own outputs
        assert gx.training.predict_files(run, data / "7.png", tmp_path / "out") == 1
    found, predictor = tifffile.imread(tmp_path / "out/7_masks.tif"), gx.load(run)
    assert objects.f1(found, labels.astype(int)) > 0.9
    assert int(read_csv(tmp_path / "out/counts.csv")[0]["objects"]) == found.max()
    x = gx.data.read_image(data / "7.png")[None]
    np.testing.assert_array_equal(predictor.masks(x)[0], found)
    gx.assert_equivariant(predictor, x, "p4", outputs="image")
    tile = np.resize(x, (1, *predictor.preprocessing.shape))
    session = onnxruntime.InferenceSession(str(gx.training.export_run(run, tmp_path / "a.onnx")))
    assert_close(session.run(None, {"images": tile})[0], predictor(tile), 1e-4)
