import jax
import numpy as np
import pytest

from gequiv_jax import data
from tests.support import normal


def test_crop_and_flip_give_a_window_of_the_padded_image():
    image = normal(10, 10, 2)
    padded = np.pad(image, [(4, 4), (4, 4), (0, 0)])
    windows = {
        padded[i : i + 10, j : j + 10][:, ::step].tobytes(): (i, j, step)
        for i, j in np.ndindex(9, 9)
        for step in (1, -1)
    }
    batch = data.augment(jax.random.key(0), np.stack([image] * 200), ["crop", "flip"])
    drawn = [windows[x.tobytes()] for x in np.asarray(batch)]
    assert [len(set(values)) for values in zip(*drawn, strict=True)] == [9, 9, 2]


def test_rotation_covers_the_circle_and_keeps_the_radius():
    grid = np.indices((31, 31)) - 15
    spot = np.exp(-(grid[0] ** 2 + (grid[1] - 5) ** 2) / 4, dtype=np.float32)[..., None]
    batch = np.asarray(data.augment(jax.random.key(0), np.stack([spot] * 100), ["rotate"]))[..., 0]
    places = (batch * (grid[1] + 1j * grid[0])).sum((1, 2)) / batch.sum((1, 2))
    np.testing.assert_allclose(np.abs(places), 5, atol=0.05)
    assert np.histogram(np.angle(places), 4, (-np.pi, np.pi))[0].min() > 10


def test_recenter_keeps_the_distance_of_the_centre_of_brightness():
    grid = np.indices((28, 28)) - 13.5
    spot = np.exp(-(grid[0] ** 2 + (grid[1] - 2) ** 2) / 20, dtype=np.float32)[..., None]

    def drift(*kinds):
        batch = data.augment(jax.random.key(0), np.stack([spot - 0.5] * 50), kinds)
        mass = np.asarray(batch)[..., 0] + 0.5
        places = (mass * (grid[1] + 1j * grid[0])).sum((1, 2)) / mass.sum((1, 2))
        return np.abs(np.abs(places) - 2).mean()

    kinds = "rotate", "affine", "elastic"
    assert drift(*kinds, "recenter") < 0.1 < 0.4 < drift(*kinds)


def test_recenter_leaves_a_blank_image_blank():
    blank = np.ones((1, 8, 8, 3), np.float32)
    changed = data.augment(jax.random.key(0), blank, ["affine", "recenter"])
    np.testing.assert_allclose(changed, blank, atol=1e-5)


def test_unknown_augmentation():
    with pytest.raises(ValueError, match=r"among crop.*mixup"):
        data.augment(jax.random.key(0), normal(1, 4, 4, 1), ["mixup"])
