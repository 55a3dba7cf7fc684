import numpy as np
import pytest
from PIL import Image

import gequiv_jax as gx
from gequiv_jax import data
from tests.support import CLASSES, assert_close, write_folder


def contents(split):
    return {image.tobytes() for image in split.take()[0]}


def test_the_split_is_seeded_stratified_and_disjoint(shapes_folder):
    dataset = data.load(shapes_folder)
    splits = dataset.train, dataset.validation, dataset.test
    assert dataset.classes == list(CLASSES)
    assert [np.bincount(s.labels).tolist() for s in splits] == [[18] * 3, [2] * 3, [4] * 3]
    assert len(set.union(*map(contents, splits))) == 72
    assert contents(data.load(shapes_folder).test) == contents(dataset.test)
    assert contents(data.load(shapes_folder, seed=1).test) != contents(dataset.test)


def test_given_splits_are_kept_and_training_alone_sets_the_normalisation(tmp_path):
    for seed, (name, count) in enumerate([("train", 5), ("val", 2), ("test", 3)]):
        write_folder(tmp_path / name, count, seed)
    Image.new("RGB", (12, 12), "white").save(tmp_path / "test" / "dot" / "white.png")
    dataset = data.load(tmp_path)
    assert (len(dataset.train), len(dataset.validation), len(dataset.test)) == (15, 6, 10)
    images, normalize = dataset.train.take()[0], dataset.preprocessing.normalize
    assert_close(normalize(images), (images - images.mean((0, 1, 2))) / images.std((0, 1, 2)))
    gx.assert_equivariant(normalize, images, "p4m", outputs="image")


def test_mixed_files_are_read_and_clutter_is_passed_over(tmp_path):
    folder = write_folder(tmp_path, 2) / "dot"
    image = Image.open(folder / "00.png")
    for name, mode in ("à b.JPG", "CMYK"), ("b.jpeg", "L"), ("c.tif", "RGBA"), ("d.png", "P"):
        image.convert(mode).save(folder / name)
    for name in "Thumbs.db", "notes.txt", "._00.png", ".hidden/a.png", "../.git/a.png":
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("not an image")
    with pytest.warns(UserWarning):
        dataset = data.load(tmp_path)
    assert len(dataset.train) + len(dataset.validation) + len(dataset.test) == 10
    assert dataset.preprocessing.shape == (12, 12, 3) and len(dataset.classes) == 3


def test_mixed_sizes_are_centred_without_distortion(tmp_path):
    for label, value in ("a", 40_000), ("b", 40_001):
        (tmp_path / label).mkdir()
        for i, shape in enumerate([(40, 40), (50, 80), (120, 80)]):
            offsets = np.indices(shape) - (np.reshape(shape, (2, 1, 1)) - 1) / 2
            disk = np.hypot(*offsets) < max(shape) / 5
            Image.fromarray(disk.astype(np.uint16) * value).save(tmp_path / label / f"{i}.png")
    images = np.concatenate([split.take()[0] for split in data.load(tmp_path).splits.values()])
    assert images.shape == (6, 80, 80, 1) and images.max() == 40_001
    inner = images[:, 20:60, 20:60] / 40_000
    assert np.abs(inner - inner[0]).mean((1, 2, 3)).max() < 0.05
    assert np.abs(inner - np.rot90(inner, 1, (1, 2))).max() < 0.01


def test_a_given_split_of_far_larger_images_is_refused(tmp_path):
    write_folder(tmp_path / "train")
    Image.new("RGB", (99, 99)).save(write_folder(tmp_path / "test", 1, 1) / "dot/scene.png")
    with pytest.raises(ValueError, match=r"scene\.png is 99x99.*--image_size"):
        data.load(tmp_path)
    assert len(data.load(tmp_path, image_size=12).test) == 4


def test_streamed_batches_equal_those_from_memory(shapes_folder):
    held, streamed = (data.load(shapes_folder, memory_gb=size) for size in (1, 0))
    assert isinstance(held.train.source, np.ndarray)
    assert not isinstance(streamed.train.source, np.ndarray)
    assert streamed.preprocessing == held.preprocessing
    assert_close(*(list(d.train.shuffled(9, 0, range(4, 14))) for d in (held, streamed)), 0)


def test_hosts_share_each_epoch_without_overlap(shapes_folder):
    train = data.load(shapes_folder).train
    shares = [train.shuffled(6, 0, range(9), share) for share in (slice(3), slice(3, 6))]
    seen = [image.tobytes() for batches in shares for images, _ in batches for image in images]
    assert len(seen) == 54 and set(seen) == contents(train)


@pytest.mark.parametrize("name", ["cut.png", "cut.jpg", "cut.tif"])
@pytest.mark.parametrize("memory_gb", [1, 0])
def test_a_truncated_image_is_named(tmp_path, name, memory_gb):
    path = write_folder(tmp_path) / "dot" / name
    Image.open(tmp_path / "dot" / "00.png").save(path)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(ValueError, match=name):
        data.load(tmp_path, memory_gb=memory_gb)


def test_an_empty_class_is_named(tmp_path):
    (write_folder(tmp_path) / "square").mkdir()
    with pytest.raises(ValueError, match="square holds no images"):
        data.load(tmp_path)


def test_an_unseen_test_class_is_named(tmp_path):
    write_folder(tmp_path / "train")
    write_folder(tmp_path / "test", classes=["dot", "square"])
    with pytest.raises(ValueError, match=r"test split has classes that training lacks: .*square"):
        data.load(tmp_path)
