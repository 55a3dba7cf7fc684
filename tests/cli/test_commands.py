import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy import special

import gequiv_jax as gx
from gequiv_jax import data
from gequiv_jax.cli.main import main
from tests.support import finish, shape_image, start, tiny_flags, write_folder


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_help_is_short_and_needs_no_jax():
    code = (
        "import sys; sys.modules['jax'] = None; from gequiv_jax.cli.main import main;"
        "main(['--help']); main(['train', '--help'])"
    )
    output = finish(start("-c", code))
    assert "predict" in output and "--strategy" in output and len(output.splitlines()) < 60


def test_flagfile_training_then_prediction_with_the_users_labels(tmp_path, capsys):
    random, labels = np.random.default_rng(0), np.arange(60) % 3
    images = np.stack([shape_image(label, random)[..., 0] for label in labels])
    np.savez(tmp_path / "a.npz", x_train=images / 255, y_train=np.array([5, 20, 70])[labels])
    (tmp_path / "flags").write_text("\n".join(tiny_flags(tmp_path / "a.npz", tmp_path / "run")[1:]))
    assert main(["train", f"--flagfile={tmp_path / 'flags'}", "--epochs=10"]) == 0
    printed = capsys.readouterr()
    assert [line.split(":")[0] for line in printed.out.splitlines()[-2:]] == [
        "Test error",
        "Invariance error",
    ]
    assert all(word in printed.err for word in ("epoch 10", "loss", "accuracy", "images/s"))
    Image.fromarray(images[2]).save(tmp_path / "dot.png")
    flags = f"--workdir={tmp_path / 'run'}", f"--input={tmp_path / 'dot.png'}"
    assert main(["predict", *flags, f"--output={tmp_path / 'out.csv'}"]) == 0
    assert read_csv(tmp_path / "out.csv")[0]["label"] == "70"


@pytest.mark.parametrize("strategy", gx.models.STRATEGIES)
def test_every_strategy_trains_vgg19_on_real_digits(tmp_path, strategy):
    settings = {"strategy": strategy, "blocks": 1, "width": 1 / 16, "image_size": 12}
    settings |= {
        "train_size": 1000,
        "epochs": 8,
        "learning_rate": 0.01,
        "batch_size": 31,
        "augment": "none",
    }
    assert (
        main(["train", f"--workdir={tmp_path}", *(f"--{k}={v}" for k, v in settings.items())]) == 0
    )
    summary = json.loads((tmp_path / "summary.json").read_text())
    first, *_, last = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    assert last["train_loss"] < first["train_loss"] - 0.3
    assert summary["measured_layer"] == "pool0"
    assert summary["test_top5_error"] < summary["test_error"]
    if strategy == "baseline":
        assert summary["equivariance_measure_noise"] < 0.9
    elif strategy == "hard":
        assert summary["equivariance_measure"] == pytest.approx(1, abs=1e-4)
    else:
        weighted = gx.models.STRATEGIES[strategy].penalty_weight * last[f"train_{strategy}"]
        assert weighted > 0
        assert last["train_total_loss"] == pytest.approx(last["train_loss"] + weighted)


def test_predictions_use_training_preprocessing_and_stay_text(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ring = shape_image(0, np.random.default_rng(0), size=24)
    wide = np.pad(ring, [(0, 0), (7, 7), (0, 0)], "edge")
    Image.fromarray(wide).save("=1+1.png")
    assert main(["predict", f"--workdir={run}", "--input=.", "--output=out.csv"]) == 0
    (row,) = read_csv(tmp_path / "out.csv")
    assert (row["file"], row["label"]) == ("'=1+1.png", "'=ring")
    expected = special.softmax(gx.load(run)(ring[None])).max()
    assert float(row["probability"]) == pytest.approx(expected, abs=0.02)


def test_prediction_keeps_a_file_that_is_not_its_own(run, shapes_folder, tmp_path):
    (tmp_path / "labels.csv").write_text("mine")
    flags = f"--workdir={run}", f"--input={shapes_folder}", f"--output={tmp_path / 'labels.csv'}"
    assert main(["predict", *flags]) == 1
    assert (tmp_path / "labels.csv").read_text() == "mine"


def test_evaluate_audit_and_export(run, shapes_folder, tmp_path, capsys):
    workdir = shutil.copytree(run, tmp_path / "run")
    assert [main([name, f"--workdir={workdir}"]) for name in ("evaluate", "audit", "export")] == [
        0
    ] * 3
    assert "Every layer is equivariant under p4" in capsys.readouterr().out
    report = json.loads((workdir / "evaluation.json").read_text())
    images, labels = data.load(shapes_folder).test.take()
    guesses = gx.load(run)(images).argmax(1)
    counts = [[int(((labels == i) & (guesses == j)).sum()) for j in range(3)] for i in range(3)]
    assert report["confusion_matrix"] == counts
    assert report["accuracy_by_angle"][::6] == pytest.approx([1 - report["test_error"]] * 4)
    drift = json.loads((workdir / "audit.json").read_text())["drift"]
    assert max(drift[::18]) < 1e-4 < drift[9]
    for name in "confusion.png", "accuracy_by_angle.png", "drift.png", "model.jaxexport":
        assert (workdir / name).stat().st_size > 1000


def test_evaluate_scores_all_of_new_data_and_the_test_split_of_moved_data(
    run, shapes_folder, tmp_path
):
    workdir = shutil.copytree(run, tmp_path / "run")
    new, moved = (
        write_folder(tmp_path / "new", 5, 1),
        shutil.copytree(shapes_folder, tmp_path / "moved"),
    )
    for folder, count in (new, 5), (moved, 4):
        assert main(["evaluate", f"--workdir={workdir}", f"--dataset={folder}"]) == 0
        matrix = json.loads((workdir / "evaluation.json").read_text())["confusion_matrix"]
        assert np.sum(matrix, 1).tolist() == [count] * 3 and np.trace(matrix) > 2 * count


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fit", "'fit'"),
        ("train --epoch=3", "epoch"),
        ("train --epochs=many", "many"),
        ("train --recipe=best", "'best'"),
        ("train --dataset=nowhere.npz", "nowhere.npz does not exist"),
        ("train --group=p5", "'p5'"),
        ("train --augment=mixup", "mixup"),
        ("train --strategy=decay --penalty_weight=-1", "negative"),
        ("train --strategy=decay --width=0.1", "divisible by 4"),
        ("train --strategy=decay --model=gcnn", "needs the model vgg19"),
        ("train --model=gcnn --image_size=8", "larger images"),
        ("train --process_id=0", "go together"),
        ("evaluate", "not a run folder"),
        ("predict --input=nothing.png --output=out.csv", "nothing.png does not exist"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(tmp_path, capsys, arguments, cause):
    assert main([*arguments.split(), f"--workdir={tmp_path / 'run'}"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("gequiv: error: ") and cause in line
    assert not list(tmp_path.iterdir())
