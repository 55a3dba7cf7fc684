"""The command on volumes, from files to classes and to masks."""

import json

import jax
import nibabel
import numpy as np
import pytest
import tifffile

import gequiv_jax as gx
from gequiv_jax.cli.main import main
from gequiv_jax.data import volumes
from tests.support import assert_close, read_csv, save_nifti

pytestmark = pytest.mark.usefixtures("xla")
QUICK = ["--width=0.06", "--batch_size=8", "--learning_rate=0.05"]
QUICK_MASKS = [*QUICK, "--crop_size=8", "--epochs=2", '--model_options={"levels": 0}']


def ball(size, spacing, random, radius=3.0):
    """A noisy volume, and the mask of the ball in it."""
    offsets = (np.moveaxis(np.indices(size), 0, -1) - (np.array(size) - 1) / 2) * spacing
    mask = np.linalg.norm(offsets - random.uniform(-1, 1, 3), axis=-1) < radius
    return (100 * mask + random.uniform(20, 50, size)).astype(np.float32), mask.astype(np.uint8)


def test_classes_of_stacks_with_tall_voxels(tmp_path, capsys):
    random, run = np.random.default_rng(0), f"--workdir={tmp_path / 'run'}"
    for i in range(32):
        (folder := tmp_path / "data" / ("small", "large")[i % 2]).mkdir(parents=True, exist_ok=True)
        x = ball((4, 8 + i % 3, 9), (2, 1, 1), random, 2 + 1.5 * (i % 2))[0] * (1 + i)
        tifffile.imwrite(
            folder / f"{i}.tif", x, imagej=True, metadata={"axes": "ZYX", "spacing": 2}
        )
    train = ["train", run, f"--dataset={tmp_path / 'data'}", "--width=0.125", "--batch_size=8"]
    assert main(train) == 1
    assert "--axes=ZYX" in capsys.readouterr().err
    options = '--model_options={"depths": [1]}'
    assert (
        main([*train, "--axes=ZYX", "--relative", options, "--augment=flip,rotate", "--epochs=25"])
        == 0
    )
    assert "resnet10 on p4z" in capsys.readouterr().out
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["test_auc"] == 1 and summary["invariance_error"] < 1e-5
    assert main(["predict", run, str(tmp_path / "data/large"), f"--output={tmp_path}/p.csv"]) == 0
    assert {row["label"] for row in read_csv(tmp_path / "p.csv")} == {"large"}
    for command in ["evaluate"], ["audit"], ["export"]:
        assert main([*command, run]) == 0
    assert main(["embed", run, str(tmp_path / "data"), f"--output={tmp_path}/e.npz"]) == 0

    predictor, x = (
        gx.load(tmp_path / "run"),
        ball((4, 7, 10), (2, 1, 1), random)[0][None, ..., None],
    )
    gx.assert_equivariant(predictor, x, "p4z", outputs="invariant")
    with pytest.raises(ValueError, match="looks like one image"):
        predictor(x[0, ..., 0])
    exported = jax.export.deserialize(bytearray((tmp_path / "run/model.jaxexport").read_bytes()))
    x = 7 * ball(predictor.preprocessing.shape[:3], (2, 1, 1), random)[0][None, ..., None]
    assert_close(exported.call(x), predictor(x), 1e-4)


def test_masks_come_back_in_the_geometry_of_their_image(tmp_path):
    random, run = np.random.default_rng(0), f"--workdir={tmp_path / 'run'}"
    for i in range(6):
        for name, values in zip(
            ("images", "labels"), ball((10, 12, 9 + i), 1, random), strict=True
        ):
            (tmp_path / "data" / f"{name}Tr").mkdir(parents=True, exist_ok=True)
            save_nifti(tmp_path / "data" / f"{name}Tr" / f"{i}.nii.gz", values)
    flags = ["--group=p4z", *QUICK_MASKS]
    assert main(["train", run, f"--dataset={tmp_path / 'data'}", *flags]) == 0
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["test_dice"] == pytest.approx(2 / (1 + 1 / summary["test_iou"]))
    assert summary["test_dice"] > 0.9

    x, truth = ball((24, 16, 14), (0.5, 0.75, 1), random)
    image = save_nifti(tmp_path / "new.nii", x, (0.5, 0.75, 1), "SLP")
    expected = nibabel.load(save_nifti(tmp_path / "truth.nii", truth, (0.5, 0.75, 1), "SLP"))
    assert main(["predict", run, str(image), f"--output={tmp_path / 'out'}"]) == 0
    found = nibabel.load(tmp_path / "out/new_masks.nii.gz")
    np.testing.assert_array_equal(found.affine, expected.affine)
    a, b = found.get_fdata(), expected.get_fdata()
    assert 2 * (a * b).sum() / (a + b).sum() > 0.8
    assert int(read_csv(tmp_path / "out/counts.csv")[0]["pixels_1"]) == a.sum()
    assert main(["evaluate", run]) == 0


def test_a_table_of_scans_trains_a_soft_net(tmp_path):
    random, rows = np.random.default_rng(0), ["file,size"]
    for i in range(32):
        save_nifti(tmp_path / f"{i}.nii", ball((8, 8, 8), 1, random, 2 + 1.5 * (i % 2))[0])
        rows.append(f"{i}.nii,{('small', 'large')[i % 2]}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    flags = ["--group=p4z", "--strategy=decay", "--blocks=1", '--model_options={"depths": [1]}']
    places = [f"--workdir={tmp_path / 'run'}", f"--dataset={tmp_path / 'labels.csv'}"]
    assert main(["train", *places, *QUICK, *flags, "--epochs=20", "--penalty_weight=10"]) == 0
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["test_auc"] == 1 and summary["equivariance_measure"] > 0.95


def test_numbered_objects_in_an_npz_of_volumes(tmp_path):
    random = np.random.default_rng(0)
    y = np.zeros((8, 14, 14, 14), np.uint8)
    for mask in y:
        for number, corner in enumerate(random.permutation(8)[:3], 1):
            box = (slice(1 + 7 * i, 6 + 7 * i) for i in np.unravel_index(corner, (2, 2, 2)))
            mask[*box] = number
    x = (100 * (y > 0) + random.uniform(20, 50, y.shape)).astype(np.float32)
    np.savez(tmp_path / "a.npz", x_train=x[:6], y_train=y[:6], x_test=x[6:], y_test=y[6:])
    places = [f"--workdir={tmp_path / 'run'}", f"--dataset={tmp_path / 'a.npz'}"]
    flags = ["--group=p4z", "--masks=objects", "--validation_fraction=0", "--width=0.25"]
    assert main(["train", *places, *QUICK_MASKS, *flags]) == 0
    assert gx.load(tmp_path / "run").masks(x[6:]).max((1, 2, 3)).tolist() == [3, 3]


@pytest.mark.parametrize("suffix", [".tif", ".nii"])
def test_a_mask_keeps_its_colours(suffix, tmp_path):
    x, mask = ball((5, 6, 7), 1, np.random.default_rng(0), 2)
    like, palette = tmp_path / f"image{suffix}", np.zeros((3, 256), np.uint16)
    palette[:, 1] = 257 * np.array([255, 128, 0])
    save_nifti(like, x) if suffix == ".nii" else tifffile.imwrite(like, x)
    path = tmp_path / ("mask.nii.gz" if suffix == ".nii" else "mask.tif")
    path.write_bytes(volumes.as_file(mask, like, palette))
    if suffix == ".nii":
        colours = nibabel.load(path).get_fdata().transpose(2, 1, 0, 3)
    else:
        with tifffile.TiffFile(path) as file:
            colours = file.pages.first.colormap.T[file.asarray()] / 257
    np.testing.assert_array_equal(colours, mask[..., None] * [255, 128, 0])


def test_a_group_must_suit_the_data(tmp_path, capsys):
    np.savez(
        tmp_path / "a.npz",
        x_train=np.random.default_rng(0).random((8, 5, 5, 5, 1)),
        y_train=[0, 1] * 4,
    )
    for flags in [f"--dataset={tmp_path / 'a.npz'}", "--group=p4"], ["--group=o"]:
        assert main(["train", f"--workdir={tmp_path / 'run'}", *flags]) == 1
        assert "need a group such as" in capsys.readouterr().err


def test_a_net_for_volumes_starts_from_the_loss_of_the_best_constant(tmp_path):
    labels = np.arange(16) < 2
    x = np.random.default_rng(0).random((16, 4, 4, 4, 1))
    np.savez(tmp_path / "a.npz", x_train=x, y_train=labels, x_test=x[:4] + 0.01, y_test=labels[:4])
    settings = {"group": "z3", "validation_fraction": 0.0, "learning_rate": 0.0, "epochs": 1}
    settings |= {"model_options": {"depths": [1]}, "balance": False, "augment": "none"}
    config = gx.training.Config(dataset=str(tmp_path / "a.npz"), **settings)
    entropy = -(np.log(1 / 8) + 7 * np.log(7 / 8)) / 8
    loss = gx.training.train_and_evaluate(config, tmp_path / "run", quiet=True)["train_loss"]
    assert loss == pytest.approx(entropy, abs=0.05)
