import zipfile

import numpy as np
import pytest

from gequiv_jax import data
from gequiv_jax.data import digits, limits
from gequiv_jax.data.dataset import Part, Source
from tests.support import normal

ARRAYS = {
    "x_train": normal(20, 6, 6), "y_train": np.tile([7, -2], 10)[:, None],
    "x_test": normal(4, 6, 6, seed=1), "y_test": np.array([[7], [7], [-2], [7]]),
}  # fmt: skip


class Trap:
    def __reduce__(self):
        return pytest.fail, ("An object was unpickled.",)


def test_grey_floats_with_a_column_of_any_labels(tmp_path):
    np.savez(tmp_path / "a.npz", **ARRAYS)
    dataset = data.load(tmp_path / "a.npz")
    images, labels = dataset.test.take()
    np.testing.assert_array_equal(images[..., 0], ARRAYS["x_test"])
    assert [dataset.classes[i] for i in labels] == [7, 7, -2, 7]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x_test": np.full((4, 6, 6), np.nan)}, "x_test .*NaN"),
        ({"y_train": np.arange(19) % 2}, "unequal lengths: 20 and 19"),
        ({"y_train": np.array([Trap()] * 20)}, "y_train .*Object arrays"),
        ({"x_train": normal(20, 3, 9, 9)}, "channels first"),
        ({"x_train": normal(20, 13, 64, 64)}, "--axes=CYX"),
        ({"x_train": normal(20, 9, 9, 9)}, "could be a volume"),
        ({"x_holdout": normal(2, 6, 6), "y_holdout": [7, 7]}, "x_holdout .* names no split"),
        ({"x_testing": normal(2, 6, 6), "y_testing": [7, 7]}, "Both x_test and x_testing"),
        ({"x_val": normal(2, 6, 6)}, "Expected x_val and y_val"),
    ],
)
def test_bad_arrays(tmp_path, change, message):
    np.savez(tmp_path / "a.npz", **ARRAYS | change)
    with pytest.raises(ValueError, match=message):
        data.load(tmp_path / "a.npz")


def test_an_archive_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ARCHIVE_BYTES", 1000)
    np.savez_compressed(tmp_path / "a.npz", **ARRAYS)
    with pytest.raises(ValueError, match="past the limit"):
        data.load(tmp_path / "a.npz")


@pytest.mark.parametrize("zipped", [False, True])
def test_original_rotated_mnist(tmp_path, zipped):
    rows = np.c_[np.random.default_rng(0).random((18, 784)), np.arange(18) % 2]
    with zipfile.ZipFile(tmp_path / "mnist_rotation_new.zip", "w") as archive:
        for name, part in ("train_valid", rows[:12]), ("test", rows[12:]):
            path = tmp_path / f"mnist_all_rotation_normalized_float_{name}.amat"
            np.savetxt(path, part)
            archive.write(path, path.name)
    dataset = data.load(archive.filename if zipped else tmp_path)
    splits = dataset.train, dataset.validation, dataset.test
    for split, expected in zip(splits, np.split(rows, [10, 12]), strict=True):
        images, labels = split.take()
        np.testing.assert_allclose(np.c_[images.reshape(-1, 784), labels], expected, atol=1e-7)


def test_sins(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 3, 96, 96), np.uint8)
    pixels.tofile(tmp_path / "X.bin")
    (np.arange(20, dtype=np.uint8) % 2).tofile(tmp_path / "y.bin")
    dataset = data.load(tmp_path, validation_fraction=0)
    assert len(dataset.train) == 16
    np.testing.assert_array_equal(dataset.test.take()[0], pixels[16:].transpose(0, 2, 3, 1))


def test_packaged_digits_are_split_and_rotated_by_the_seed():
    dataset, upright = data.load(), {image.tobytes() for image in digits.upright_digits()[0]}
    assert (len(dataset.train), len(dataset.validation), len(dataset.test)) == (3600, 400, 1000)
    assert not upright & {image.tobytes() for image in dataset.test.take()[0]}
    assert data.load().fingerprint == dataset.fingerprint != data.load(seed=1).fingerprint


def test_regenerated_mnist_draws_disjoint_digits_and_can_train_upright():
    images = np.tile(digits.upright_digits()[0], (14, 1, 1, 1))
    mnist = Source({"train": Part(images, np.arange(70_000))})
    train, test = digits.rotated_mnist(mnist, 0, upright_training=True).parts.values()
    assert (len(train.labels), len(test.labels)) == (12_000, 50_000)
    assert not set(train.labels) & set(test.labels)
    np.testing.assert_array_equal(train.images, images[train.labels])
    assert (test.images != images[test.labels]).any((1, 2, 3)).mean() > 0.99
