import json

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import special

import gequiv_jax as gx
from gequiv_jax import data
from gequiv_jax.cli import process
from gequiv_jax.cli.main import main
from gequiv_jax.training import planning
from tests.support import finish, read_csv, shape_image, start, tiny_flags


def test_help_is_short_and_needs_no_jax():
    code = (
        "import sys; sys.modules['jax'] = None; from gequiv_jax.cli.main import main;"
        "main(['--help']); main(['train', '--help'])"
    )
    output = finish(start("-c", code))
    assert "predict" in output and "--strategy" in output and len(output.splitlines()) < 70


def test_flagfile_training_then_prediction_with_the_users_labels(tmp_path, capsys, xla):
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
    assert printed.out.startswith(
        "Splits: 45 train, 6 validation (drawn), 9 test (drawn)\n3 classes"
    )
    assert all(word in printed.err for word in ("epoch 10", "loss", "accuracy", "images/s"))
    Image.fromarray(images[2]).save(tmp_path / "dot.png")
    flags = f"--workdir={tmp_path / 'run'}", f"--input={tmp_path / 'dot.png'}"
    assert main(["predict", *flags, f"--output={tmp_path / 'out.csv'}"]) == 0
    assert read_csv(tmp_path / "out.csv")[0]["label"] == "70"


@pytest.mark.parametrize(
    ("model", "strategy", "optimizer"),
    [("vgg19", "comp", "sgd"), ("resnet18", "decay", "sgd"), ("resnet18", "decay", "muon")],
)
def test_a_prior_trains_on_any_model_at_any_weight(
    shapes_folder, tmp_path, model, strategy, optimizer, xla
):
    settings = {"model": model, "strategy": strategy, "blocks": 2, "width": 1 / 16, "epochs": 15}
    settings |= {"penalty_weight": 1e4, "optimizer": optimizer, "batch_size": 17, "dropout": 0.0}
    settings |= {"dataset": shapes_folder, "workdir": tmp_path, "augment": "none"}
    if model == "resnet18":  # free kernels start far from a stack, and momentum rings for a while
        settings |= {"model_options": '{"depths": [2, 1]}', "epochs": 45}
    else:  # at the usual rate, so deep a net on so few images is chaotic
        settings["learning_rate"] = 0.02
    assert main(["train", *(f"--{k}={v}" for k, v in settings.items())]) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    first, *_, last = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    assert last["train_loss"] < first["train_loss"] - 0.3
    assert summary["measured_layer"] == {"vgg19": "pool1", "resnet18": "stage1"}[model]
    assert summary["equivariance_measure_noise"] > 0.99 and summary["invariance_error"] > 1e-3
    weighted = 1e4 * last[f"train_{strategy}"]
    assert last["train_total_loss"] == pytest.approx(last["train_loss"] + weighted) and weighted > 0


def test_predictions_use_training_preprocessing_and_stay_text(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ring = shape_image(0, np.random.default_rng(0), size=24)
    Image.fromarray(ring).save("=1+1.png")
    assert main(["predict", f"--workdir={run}", "--input=.", "--output=out.csv"]) == 0
    (row,) = read_csv(tmp_path / "out.csv")
    assert (row["file"], row["label"]) == ("'=1+1.png", "'=ring")
    expected = special.softmax(gx.load(run)(ring[None])).max()
    assert float(row["probability"]) == pytest.approx(expected, abs=1e-5)


def test_evaluate_audit_and_export(run, shapes_folder, capsys):
    workdir = run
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
        ("train --strategy=decay --model=gcnn --blocks=3", "1 to 2 regularised blocks"),
        ("train --order=100000", "below 201"),
        ("train --group=c100000", "360"),
        ("train --width=1e9", "below 100"),
        ("train --image_size=4096", "past the limit of 8.0 GiB"),
        ('train --model_options={"hidden":"x"}', "'x' as hidden"),
        ('train --model_options={"dtype":"x"}', "cannot set dtype"),
        ("train --model=unet", "does not suit the task"),
        ("train --task=detect", "'detect'"),
        ("train --model=gcnn --image_size=8", "larger images"),
        ("train --process_id=0", "go together"),
        ("evaluate", "not a run folder"),
        ("predict --input=nothing.png --output=out.csv", "nothing.png does not exist"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(
    tmp_path, capsys, monkeypatch, arguments, cause
):
    monkeypatch.setattr(planning, "memory_limit", lambda: 8 * 2**30)
    assert main([*arguments.split(), f"--workdir={tmp_path / 'run'}"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("gequiv: error: ") and cause in line
    assert not list(tmp_path.iterdir())


def test_any_other_error_gets_one_line_and_a_flag_shows_its_traceback(capsys, monkeypatch):
    monkeypatch.setattr(gx.inference, "audit_run", lambda _: {}["key"], raising=False)
    assert main(["audit", "--workdir=x"]) == 1
    assert capsys.readouterr().err == "gequiv: error: KeyError: 'key' (--traceback shows where)\n"
    with pytest.raises(KeyError):
        main(["audit", "--workdir=x", "--traceback"])


@pytest.mark.parametrize("cause", ["several hosts", "unwritable home"])
def test_when_compilations_are_not_cached(tmp_path, monkeypatch, cause):
    settings = {"jax_compilation_cache_dir": None}
    monkeypatch.setattr(type(jax.config), "values", settings)
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    settings["jax_num_cpu_devices"] = 1
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ("file" if "home" in cause else "cache")))
    process.tune(False, cache=cause != "several hosts")
    assert settings["jax_compilation_cache_dir"] is None
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    process.tune(False)
    assert settings["jax_compilation_cache_dir"] == str(tmp_path / "cache" / "gequiv_jax")


@pytest.mark.parametrize(
    ("coordinator", "chosen", "bound"),
    [("node0:1", False, None), ("127.0.0.1:1", False, "127.0.0.1:1"), ("127.0.0.1:1", True, None)],
)
def test_a_host_name_is_not_bound_and_jaxs_setting_wins(monkeypatch, coordinator, chosen, bound):
    options = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **given: options.update(given))
    monkeypatch.setattr(jax.config, "update", options.__setitem__)
    if chosen:
        monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", "127.0.0.2:1")
    process.join_hosts(coordinator, 2, 0)
    assert options["coordinator_bind_address"] == bound
