import json
import os
import shutil

import jax
import numpy as np
import onnxruntime
import optax
import pytest

import gequiv_jax as gx
from gequiv_jax import data, training
from gequiv_jax.cli.main import main
from gequiv_jax.models import pretrained
from gequiv_jax.runs.folder import RunFolder
from gequiv_jax.training import builders, planning
from tests.models.test_pretrained import Tensors
from tests.support import assert_close, normal, shape_image

pytestmark = pytest.mark.usefixtures("xla")


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """A file of random weights in the layout of the hub's ResNet-18."""
    tensors, backbone = Tensors(), pretrained.ResNet18()
    shapes = jax.eval_shape(backbone.init, jax.random.key(0), normal(1, 8, 8, 3))
    for path, leaf in jax.tree.leaves_with_path(shapes):
        shape = leaf.shape if leaf.ndim == 1 else np.take(leaf.shape, [3, 2, 0, 1])
        tensors(backbone.tensor_name(tuple(key.key for key in path[1:])), *shape)
    return tensors.save(tmp_path_factory.mktemp("weights"))


def planned(folder, **settings):
    return planning.plan(training.Config(**settings), None, RunFolder(folder), None)[0]


def test_init_gives_the_files_weights_and_an_invariant_model(weights):
    model = gx.models.create("resnet18", "p4m", 3, pretrained=str(weights), stages=1, hidden=4)
    x = normal(2, 12, 12, 3)
    variables = jax.jit(model.init)(jax.random.key(0), x)
    plain = pretrained.load(weights, pretrained.ResNet18(1))
    assert_close({name: variables[name]["orbit"]["module"] for name in plain}, plain, 0)
    report = gx.audit(model, variables, x, "p4m", tolerance=1e-5)
    assert report.first_broken is None and "stage1" in str(report)
    with pytest.raises(ValueError, match=r"weights of resnet50, but .* holds resnet18"):
        gx.models.create("resnet50", pretrained=str(weights)).init(jax.random.key(0), x)


def test_it_is_the_default_for_the_users_own_images_alone(
    weights, shapes_folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(pretrained.hub, "_from_hub", lambda _: weights)
    own = planned(tmp_path, dataset=str(shapes_folder))
    assert (own.config.pretrained, own.model["name"]) == ("timm/resnet18.a1_in1k", "resnet18")
    for settings in {"pretrained": "none"}, {"model": "resnet10"}, {"width": 0.1}, {"dataset": ""}:
        other = planned(tmp_path, **{"dataset": str(shapes_folder)} | settings)
        assert other.config.pretrained == "none" and "pretrained" not in other.model


def test_with_no_network_one_line_gives_the_alternatives(
    shapes_folder, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert main(["train", f"--workdir={tmp_path / 'run'}", f"--dataset={shapes_folder}"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "--pretrained=none" in line and not (tmp_path / "run").exists()


def test_a_fine_tuned_run_needs_no_weights_file_afterwards(weights, shapes_folder, tmp_path):
    copy, workdir = shutil.copy(weights, tmp_path), tmp_path / "run"
    settings = {"dataset": str(shapes_folder), "group": "p4m", "epochs": 8, "batch_size": 17}
    settings |= {"model_options": {"stages": 1, "least_side": 16}, "pretrained": copy}
    summary = training.train_and_evaluate(training.Config(**settings), workdir, quiet=True)
    assert summary["test_error"] < 0.3 and summary["invariance_error"] < 1e-5
    os.remove(copy)
    assert training.train_and_evaluate(training.Config(**settings), workdir) == summary
    images = data.load(shapes_folder).test.take()[0]
    every, one = gx.load(workdir), gx.load(workdir, views="canonical")
    upright = jax.jit(every.model.clone(group="z2").apply)
    views = [
        upright(every.variables, every.preprocessing.normalize(x))
        for x in gx.groups.orbit(images, "p4m")
    ]
    assert_close(every(images), np.mean(views, 0))
    assert np.abs(np.array(views) - one(images)).max(2).min(0).max() < 1e-4
    assert gx.diagnostics.equivariance_error(one, images, "p4m", outputs="invariant") == 0
    session = onnxruntime.InferenceSession(str(training.export_run(workdir, tmp_path / "a.onnx")))
    assert_close(session.run(None, {"images": images})[0], every(images), 1e-4)
    export = training.export_run(workdir, views="canonical").read_bytes()
    assert_close(jax.export.deserialize(bytearray(export)).call(images), one(images), 1e-4)
    again = planned(tmp_path / "new", dataset=str(shapes_folder), pretrained=str(workdir))
    first = builders.initial_state(again, optax.identity(), images)
    assert_close(first.variables, jax.device_get(every.variables), 0)


def test_an_earlier_run_starts_one_on_other_bands_and_classes(run, tmp_path):
    x = np.stack([shape_image(i % 2, np.random.default_rng(i))[..., :1] for i in range(20)])
    np.savez(tmp_path / "grey.npz", x_train=x, y_train=np.arange(20) % 2)
    described = planned(tmp_path, dataset=str(tmp_path / "grey.npz"), pretrained=str(run))
    new, old = (
        builders.initial_state(described, optax.identity(), x).params,
        gx.load(run).variables["params"],
    )
    assert_close(new["conv1_0"], old["conv1_0"], 0)
    assert_close(new["conv0_0"]["kernel"], old["conv0_0"]["kernel"].sum(2, keepdims=True))
    assert new["classes"]["bias"].tolist() == [0, 0]
    with pytest.raises(ValueError, match="Leave the model's settings to that run"):
        planned(tmp_path, dataset=str(tmp_path / "grey.npz"), pretrained=str(run), width=2)
    with pytest.raises(ValueError, match="Only a pretrained run"):
        gx.load(run, views="canonical")


@pytest.mark.weights
def test_the_default_command_fine_tunes_the_hubs_weights(shapes_folder, tmp_path, capsys):
    assert (
        main(
            [
                "train",
                f"--workdir={tmp_path}",
                f"--dataset={shapes_folder}",
                "--epochs=6",
                '--model_options={"stages":1}',
            ]
        )
        == 0
    )
    assert "from timm/resnet18.a1_in1k" in capsys.readouterr().out
    assert json.loads((tmp_path / "summary.json").read_text())["test_error"] < 0.2


def test_test_images_that_the_earlier_run_trained_on_are_reported(run, shapes_folder, tmp_path):
    for seed, notes in (0, 0), (1, 1):
        config = training.Config(dataset=str(shapes_folder), pretrained=str(run), data_seed=seed)
        assert len(planning.plan(config, None, RunFolder(tmp_path), None)[1].notes) == notes


def test_a_pretrained_unet_starts_from_the_file_and_turns_with_the_image(weights, unoptimised):
    model = gx.models.create("unet", "p4", 3, pretrained=str(weights), stages=1)
    x = normal(1, 10, 10, 3)
    variables = jax.jit(model.init)(jax.random.key(0), x)
    encoder = dict(variables["params"]["orbit"]["module"])
    assert "classes" in encoder.pop("decoder")
    assert_close(encoder, pretrained.load(weights, pretrained.ResNet18(1))["params"], 0)
    whole, plain = (jax.jit(model.clone(group=group).apply) for group in ("p4", "z2"))
    gx.assert_equivariant(lambda x: whole(variables, x), x, "p4", outputs="image")
    with pytest.raises(AssertionError):
        gx.assert_equivariant(lambda x: plain(variables, x), x, "p4", outputs="image")
