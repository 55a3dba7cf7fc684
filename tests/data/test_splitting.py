import shutil

import numpy as np
import pytest
from PIL import Image

from gequiv_jax import data
from tests.support import CLASSES, normal, write_folder


def sizes(dataset):
    return [len(split) for split in dataset.splits.values()]


@pytest.mark.parametrize(
    "names",
    [
        ("training_set", "test_set"),
        ("Train", "TestData"),
        ("seg_train", "seg_test"),
        ("1. trainset", "testing"),
    ],
)
def test_splits_under_other_names(tmp_path, names):
    for seed, name in enumerate(names):
        write_folder(tmp_path / name, 4 - seed, seed)
    dataset = data.load(tmp_path)
    assert dataset.classes == list(CLASSES) and sizes(dataset) == [9, 3, 9]


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        ("train/a train/b val/a validation/a", "Both .*val and .*validation"),
        ("train/a train/b holdout/a", "holdout is not named as one"),
        ("bus car train/day1", "train looks like a split, but .*bus"),
        ("learn/a learn/b exam/a exam/b", "exam, learn in .* each hold the folders a, b"),
        ("images masks", "Say what those are"),
        ("a/images a/masks b/images", "a/masks/00.png looks like a mask"),
        ("test/a test/b", "has a test split, but no train"),
    ],
)
def test_an_unclear_layout_is_refused_by_name(tmp_path, folders, cause):
    for seed, name in enumerate(folders.split()):
        write_folder(tmp_path, 3, seed, [name])
    with pytest.raises(ValueError, match=cause):
        data.load(tmp_path)


def test_as_classes_settles_it_and_a_class_may_be_called_train(tmp_path):
    write_folder(tmp_path / "flat", 4, classes=["bus", "car", "train"])
    write_folder(tmp_path / "deep", 4, classes=["bus", "car", "train/day1"])
    for dataset in data.load(tmp_path / "flat"), data.load(tmp_path / "deep", as_classes=True):
        assert dataset.classes == ["bus", "car", "train"]


def test_masks_beside_their_images_are_not_examples(tmp_path):
    shutil.copy(write_folder(tmp_path) / "dot/00.png", tmp_path / "dot/00_masks.png")
    with pytest.raises(ValueError, match=r"00_masks\.png looks like a mask.*--task=classify"):
        data.load(tmp_path)
    with pytest.warns(UserWarning, match="Passed over 1 masks"):
        assert sum(sizes(data.load(tmp_path, task="classify"))) == 18


def test_links_are_followed_once_and_a_dangling_one_is_named(tmp_path):
    write_folder(tmp_path / "train")
    (tmp_path / "train/dot/again").symlink_to("..")
    (tmp_path / "val").symlink_to(write_folder(tmp_path / ".elsewhere", 2, 1, CLASSES[:1]))
    (tmp_path / "val/dot").mkdir()
    assert sizes(data.load(tmp_path)) == [15, 2, 3]
    (tmp_path / "test").symlink_to("gone")
    with pytest.raises(OSError, match="test leads to gone"):
        data.load(tmp_path)


def test_what_is_passed_over_or_shared_is_said(tmp_path):
    write_folder(tmp_path / "train", 8)
    write_folder(tmp_path / "test", 2, 1)
    Image.open(tmp_path / "train/dot/03.png").rotate(90).save(tmp_path / "test/dot/turned.tif")
    shutil.copy(tmp_path / "train/dot/00.png", tmp_path / "train/loose.png")
    (tmp_path / "train/dot/scan.dcm").touch()
    with pytest.warns(UserWarning) as warned:
        splits, classes, images, *notes = str(data.load(tmp_path)).splitlines()
    assert splits == "Splits: 21 train, 3 validation (drawn), 7 test"
    assert classes == "3 classes, by split: =ring (7/1/2), bar é (7/1/2), dot (7/1/3)"
    assert images == "Images: 12x12, 3 bands of uint8, range 0 to 249"
    assert len(warned) == 3
    for note, name in zip(notes, ["loose.png", "scan.dcm", "turned.tif"], strict=True):
        assert name in note


@pytest.mark.filterwarnings("ignore:.*copies of others")
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_copies_also_turned_or_mirrored_never_straddle_drawn_splits(tmp_path, dtype):
    x = (40 * np.abs(normal(60, 7, 7, 3))).astype(dtype)
    copies = np.concatenate([x, x, np.rot90(x, 1, (1, 2)), x[:, ::-1]])
    np.savez(tmp_path / "a.npz", x_train=copies, y_train=np.arange(240) % 2)
    dataset = data.load(tmp_path / "a.npz")
    originals = [set(split.rows % 60) for split in dataset.splits.values()]
    assert [len(some) for some in originals] == [46, 6, 8] and len(set.union(*originals)) == 60


@pytest.mark.parametrize(
    "labels",
    [np.random.default_rng(0).poisson(9, 400), np.arange(400) % 59],
    ids=["counts", "flat counts"],
)
def test_quantities_are_not_taken_for_classes(tmp_path, labels):
    np.savez(tmp_path / "a.npz", x_train=normal(400, 4, 4), y_train=labels)
    with pytest.raises(ValueError, match=r"counts or measurements.*--as_classes"):
        data.load(tmp_path / "a.npz")


def test_many_classes_and_bands_first_can_be_read(tmp_path):
    x = normal(400, 6, 13, 13)
    np.savez(tmp_path / "a.npz", x_train=x, y_train=np.arange(400) % 100)
    dataset = data.load(tmp_path / "a.npz", axes="CYX")
    assert len(dataset.classes) == 100
    np.testing.assert_array_equal(dataset.test.take()[0], np.moveaxis(x[dataset.test.rows], 1, 3))
