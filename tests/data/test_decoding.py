import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from gequiv_jax import data
from gequiv_jax.data import limits

RANDOM = np.random.default_rng(0)
RGB = RANDOM.integers(0, 256, (6, 9, 3), np.uint8)
DEEP = RANDOM.integers(0, 65536, (6, 9, 5), np.uint16)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("L", "a.png"),
        ("P", "a.png"),
        ("P", "a.tif"),
        ("CMYK", "a.tif"),
        ("1", "a.png"),
        ("1", "a.tif"),
    ],
)
def test_modes_look_as_in_a_viewer(tmp_path, mode, name):
    image = Image.fromarray(RGB).convert(mode)
    image.save(tmp_path / name)
    found = data.read_image(tmp_path / name)
    np.testing.assert_array_equal(np.broadcast_to(found, RGB.shape), image.convert("RGB"))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_transparency_shows_the_page(tmp_path, name):
    alpha = np.full((6, 9), 255, np.uint8)
    alpha[:2] = 0
    Image.fromarray(np.dstack([RGB, alpha])).save(tmp_path / name)
    found = data.read_image(tmp_path / name)
    assert (found[:2] == 255).all() and (found[2:] == RGB[2:]).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_tags(tmp_path, orientation):
    grey, exif = RGB[..., 0], Image.Exif()
    exif[0x0112] = orientation
    turns = [grey, grey[:, ::-1], np.rot90(grey, 2), grey[::-1]]
    turns += [grey.T, np.rot90(grey, -1), np.rot90(grey, 2).T, np.rot90(grey)]
    for name, tolerance in ("a.JPG", 4), ("a.png", 0), ("a.tif", 0):
        options = {"quality": 100} if tolerance else {}
        Image.fromarray(grey).save(tmp_path / name, exif=exif, **options)
        found = data.read_image(tmp_path / name)[..., 0].astype(int)
        np.testing.assert_allclose(found, turns[orientation - 1], atol=tolerance)


@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_are_kept(tmp_path, channels):
    pixels = np.ascontiguousarray(DEEP[..., :channels])
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels))
    tifffile.imwrite(tmp_path / "a.tif", pixels.squeeze(), byteorder=">", compression="lzw")
    for name in "a.png", "a.tif":
        np.testing.assert_array_equal(data.read_image(tmp_path / name), pixels, strict=True)


def test_every_band_and_float_measurements_are_kept(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", DEEP, photometric="minisblack", planarconfig="contig")
    tifffile.imwrite(
        tmp_path / "b.tif", DEEP.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"}
    )
    tifffile.imwrite(tmp_path / "c.tif", DEEP[..., 0] / np.float32(-7))
    np.testing.assert_array_equal(data.read_image(tmp_path / "a.tif"), DEEP)
    np.testing.assert_array_equal(data.read_image(tmp_path / "b.tif"), DEEP)
    np.testing.assert_array_equal(
        data.read_image(tmp_path / "c.tif"), DEEP[..., :1] / np.float32(-7)
    )


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_an_image_past_the_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_PIXELS", 50)
    Image.fromarray(RGB).save(tmp_path / name)
    with pytest.raises(ValueError, match=f"{name}: an image of 6x9 is past the limit"):
        data.read_image(tmp_path / name)


@pytest.mark.parametrize(("magic", "channels"), [("P5", 1), ("P6", 3)])
def test_deep_netpbm_files_keep_their_values(tmp_path, magic, channels):
    pixels = DEEP[..., :channels] // 16
    (tmp_path / "a.ppm").write_bytes(
        f"{magic} 9 6 4095\n".encode() + pixels.astype(">u2").tobytes()
    )
    np.testing.assert_array_equal(data.read_image(tmp_path / "a.ppm"), pixels, strict=True)


def test_an_animation_is_not_its_first_frame(tmp_path):
    frames = [Image.fromarray(RGB[..., i]) for i in range(3)]
    frames[0].save(tmp_path / "a.gif", save_all=True, append_images=frames[1:])
    with pytest.raises(ValueError, match="several frames"):
        data.read_image(tmp_path / "a.gif")
