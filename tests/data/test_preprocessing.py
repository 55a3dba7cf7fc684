import dataclasses

import numpy as np
import pytest
import tifffile
from PIL import Image

from gequiv_jax import data
from gequiv_jax.data import brightness


def views(x):
    return [np.rot90(y, k) for y in (x, x[:, ::-1]) for k in range(4)]


@pytest.mark.parametrize("shape", [(16, 16, 3), (12, 20, 3), (21, 13, 1)])
def test_conforming_commutes_with_turns_and_mirrors_bit_for_bit(shape):
    found = data.Preprocessing(shape, "uint8", 255, (99.5, 80, 120)[: shape[2]])
    for seed in range(25):
        random = np.random.default_rng(seed)
        size = random.integers(5, 70, 2) if seed else (30, 30)
        x = random.integers(0, 256, (*size, random.choice([1, 3])), np.uint8)
        x = np.ma.masked_array(x, x < 9) if seed % 2 else x
        for turned, expected in zip(views(x), views(found.conform(x)), strict=True):
            np.testing.assert_array_equal(found.conform(turned), expected)
            assert found.conform(expected) is expected
    cropping = dataclasses.replace(found, fit="cover", shape=(12, 20, 3))
    assert cropping.conform(np.rot90(x)).shape != np.rot90(cropping.conform(x)).shape


@pytest.mark.parametrize("side", [7, 16, 50])
def test_scaling_is_pillows(side):
    x = np.random.default_rng(0).random((23, 23), np.float32)
    found = data.Preprocessing((side, side, 1), "float32", 1.0).conform(x[..., None])
    expected = Image.fromarray(x).resize((side, side), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(found[..., 0], expected, atol=2e-3)


def test_nothing_is_cropped_and_the_margin_is_the_mean():
    x = np.zeros((10, 40, 1), np.uint8)
    x[:, :4] = x[:, -4:] = 200
    found = data.Preprocessing((20, 20, 1), "uint8", 255, (50,)).conform(x)[..., 0]
    assert found[9, [0, 10, 19]].tolist() == [200, 0, 200] and (found[:7] == 50).all()


def scenes(top, dtype, count=20, floor=0):
    """Images whose peaks lie between a half of `top` and all of it."""
    random = np.random.default_rng(count)
    return (
        random.uniform(floor, 1, (count, 9, 9, 1))
        * np.linspace(top / 2, top, count)[:, None, None, None]
    ).astype(dtype)


def gain(training, given):
    seen = brightness.Brightness.of(brightness.levels(training))
    dtype = training.dtype.name
    found = data.Preprocessing(
        (9, 9, 1), dtype, brightness.full_scale(dtype, seen), brightness=seen
    )
    return found.gain(given.dtype.name, brightness.levels(given))


@pytest.mark.parametrize(
    ("training", "given", "expected"),
    [
        ((255, "u1"), (65535, "u2"), 1 / 257), ((255, "u1"), (255, "u2"), 1),
        ((255, "u1"), (1, "f4"), 255), ((255, "u1"), (255, "f4"), 1), ((255, "u1"), (9, "u1"), 1),
        ((65535, "u2"), (255, "u1"), 257), ((4095, "u2"), (4095, "f4"), 1),
        ((1, "f4"), (255, "u1"), 1 / 255), ((255, "f4"), (255, "u1"), 1),
        ((1e-17, "f4"), (2e-17, "f4"), 1), ((4095, "u2"), (0, "u2"), 1),
    ],
)  # fmt: skip
def test_an_unambiguous_scale_is_converted(training, given, expected):
    assert gain(scenes(*training), scenes(*given, 5)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("training", "given"),
    [
        ((255, "u1"), (4095, "u2")), ((255, "u1"), (1023, "u2")), ((255, "u1"), (4095, "f4")),
        ((4095, "u2"), (65535, "u2")), ((65535, "u2"), (4095, "u2")), ((4095, "u2"), (255, "u1")),
        ((1, "f4"), (255, "f4")), ((255, "f4"), (1, "f4")), ((1e-17, "f4"), (255, "u1")),
    ],
)  # fmt: skip
@pytest.mark.parametrize("count", [1, 9])
def test_any_other_scale_is_refused(training, given, count):
    with pytest.raises(ValueError, match="--scale"):
        gain(scenes(*training), scenes(*given, 9)[-count:])


@pytest.mark.parametrize("training", [(255, "u1"), (1, "f4")])
def test_images_that_were_already_normalised_are_refused(training):
    with pytest.raises(ValueError, match="peak at ±"):
        gain(scenes(*training), scenes(1, "f4", floor=-1))


def test_dark_and_blank_images_among_ordinary_ones_are_no_error():
    given = np.concatenate([scenes(20, "u2"), scenes(0, "u2"), scenes(4095, "u2", 2)])
    assert gain(scenes(4095, "u2"), given) == 1


def write_mixed(folder, top):
    for name in "ab":
        (folder / name).mkdir()
        for i, x in enumerate(scenes(1, "f4", 10 + len(list(folder.iterdir())))):
            if i % 2:
                Image.fromarray(np.uint8(255 * x[..., 0])).save(folder / name / f"{i}.png")
            else:
                x[0, 0] = 900 if i == 4 else x[0, 0]
                tifffile.imwrite(folder / name / f"{i}.tif", top * x[..., 0])
    return folder


@pytest.mark.parametrize("top", [1, 255])
def test_eight_bits_beside_floats_with_a_hot_pixel_get_one_scale(tmp_path, top):
    medians = np.median(data.load(write_mixed(tmp_path, top)).train.take()[0], (1, 2, 3)) / top
    assert medians.min() > 0.15 and medians.max() < 0.7


def test_eight_bits_beside_other_floats_are_refused_with_two_names(tmp_path):
    with pytest.raises(ValueError, match=r"0\.tif, images such as .*1\.png .*--scale"):
        data.load(write_mixed(tmp_path, 30_000))
    assert data.load(tmp_path, scale=100).preprocessing.gains == (("uint8", 100),)


def test_a_test_split_of_another_type_is_converted(tmp_path):
    x, y = scenes(255, "u1"), np.arange(20) % 2
    np.savez(tmp_path / "a.npz", x_train=x, y_train=y, x_test=(255 - x) / 255, y_test=y)
    np.testing.assert_array_equal(data.load(tmp_path / "a.npz").test.take()[0], 255 - x)
