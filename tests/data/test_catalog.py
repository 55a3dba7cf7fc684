import importlib.util
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds

from gequiv_jax import data, training
from tests.support import CLASSES, shape_image, tiny_config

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


@pytest.mark.skipif(importlib.util.find_spec("tensorflow") is None, reason="needs the tfds extra")
def test_a_set_is_prepared_then_trained_on_with_no_network_or_tensorflow(tmp_path, monkeypatch):
    dataset = data.load("local_shapes", data_dir=str(tmp_path))
    images, labels = dataset.test.take()
    np.testing.assert_array_equal(images, IMAGES[30:])
    assert [dataset.classes[i] for i in labels] == list(CLASSES) * 4
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    config = tiny_config("local_shapes", data_dir=str(tmp_path))
    assert training.train_and_evaluate(config, tmp_path / "run", quiet=True)["test_error"] < 0.3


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
