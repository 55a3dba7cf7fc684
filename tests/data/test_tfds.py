import importlib.util
import io
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from gequiv_jax import data
from tests.support import CLASSES, shape_image

IMAGES = np.stack([shape_image(i % 3, np.random.default_rng(i)) for i in range(42)])


class LocalShapes(tfds.core.GeneratorBasedBuilder):
    """A TFDS set that downloads nothing."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "id": tfds.features.Text(),
            "image": tfds.features.Image(shape=(12, 12, 3)),
            "label": tfds.features.ClassLabel(names=CLASSES),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
        )

    def _split_generators(self, _):
        return {"train": self._generate_examples(0, 30), "test": self._generate_examples(30, 42)}

    def _generate_examples(self, start, stop):
        for i in range(start, stop):
            yield i, {"id": f"{i:03}", "image": IMAGES[i], "label": i % 3}


class LocalModes(LocalShapes):
    """Files that TFDS stores as they come: palette, grey and 16-bit."""

    def _generate_examples(self, start, stop):
        for i in range(start, stop):
            grey = Image.fromarray(IMAGES[i, ..., 0].astype(np.uint16) * 257)
            image = (Image.fromarray(IMAGES[i]).convert(mode) for mode in "PL")
            [*image, grey][i % 3].save(file := io.BytesIO(), "png")
            yield i, {"id": f"{i:03}", "image": io.BytesIO(file.getvalue()), "label": i % 3}


class LocalManual(LocalShapes):
    """Ask the authors."""

    MANUAL_DOWNLOAD_INSTRUCTIONS = "Ask the authors."

    def _split_generators(self, manager):
        return manager.manual_dir


class LocalCorrupt(LocalShapes):
    """Its download has changed."""

    def _split_generators(self, _):
        raise tfds.download.download_manager.NonMatchingChecksumError("wrong checksum")


@pytest.mark.skipif(importlib.util.find_spec("tensorflow") is None, reason="needs the tfds extra")
def test_sets_are_prepared_then_read_with_no_network_or_tensorflow(tmp_path, monkeypatch):
    def load(name):
        return data.load(name, data_dir=str(tmp_path))

    load("local_shapes"), load("local_modes")
    for name, remedy in ("local_manual", "Ask the authors"), ("local_corrupt", "other means"):
        with pytest.raises(OSError, match=remedy):
            load(name)
    LocalShapes(data_dir=tmp_path / "old", file_format="tfrecord").download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(ValueError, match=r"TFRecord.*another --data_dir"):
        data.load("local_shapes", data_dir=str(tmp_path / "old"))
    dataset = load("local_shapes")
    images, labels = dataset.test.take()
    np.testing.assert_array_equal(images, IMAGES[30:])
    assert [dataset.classes[i] for i in labels] == list(CLASSES) * 4
    palette, grey, deep = load("local_modes").test.take(slice(3))[0] / 257
    np.testing.assert_array_equal(palette, Image.fromarray(IMAGES[30]).convert("P").convert("RGB"))
    np.testing.assert_array_equal(grey[..., 0], Image.fromarray(IMAGES[31]).convert("L"))
    np.testing.assert_array_equal(deep[..., 0], IMAGES[32, ..., 0])


def test_a_sliced_split_gets_its_remedy():
    with pytest.raises(ValueError, match="--train_size"):
        data.load("cifar10:train[:10%]")


@pytest.mark.parametrize("name", ["cifar10", "cifar100", "svhn", "rotated_mnist"])
def test_without_tensorflow_the_error_gives_the_install_command(tmp_path, monkeypatch, name):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n, *a: None if n == "tensorflow" else find_spec(n, *a)
    )
    with pytest.raises(ValueError, match="pip install tensorflow"):
        data.load(name, data_dir=str(tmp_path))


def test_an_unknown_name(tmp_path):
    with pytest.raises(ValueError, match="'my_cells' is not a file, a folder or a TFDS"):
        data.load("my_cells", data_dir=str(tmp_path))
