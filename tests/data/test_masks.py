"""Masks as people save them, crops that keep them aligned, and scenes read in blocks."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import gequiv_jax as gx
from gequiv_jax.data import crops, scenes
from gequiv_jax.data.decoding import decode
from gequiv_jax.data.pixels import Reading

CLASSES = np.arange(12)[:, None] // 2 % 3 * np.ones((1, 14), np.uint8)
COLOURS = np.uint8([[0, 0, 0], [0, 200, 0], [255, 0, 0]])


def with_palette(i):
    order = np.roll(range(3), i)  # an editor gives each file a palette of its own
    image = Image.fromarray(np.argsort(order)[CLASSES].astype(np.uint8))
    image.putpalette(COLOURS[order].tobytes())
    return image


def write(folder, mask, image_name="{}.png", mask_name="{}_masks.png"):
    for i in range(8):
        pixels = Image.fromarray((CLASSES * 100 + i).astype(np.uint8))
        for name, content in (image_name, pixels), (mask_name, mask(i)):
            (path := folder / name.format(f"n{i}")).parent.mkdir(exist_ok=True)
            (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(path)
    return gx.data.load(folder)


@pytest.mark.parametrize(
    ("mask", "names", "classes"),
    [
        (lambda _: np.uint8(CLASSES), (), [0, 1, 2]),
        (lambda _: np.uint16(CLASSES) * 300, ("images/{}.png", "masks/{}.tif"), [0, 300, 600]),
        (lambda _: COLOURS[CLASSES], (), ["#000000", "#00c800", "#ff0000"]),
        (with_palette, (), ["#000000", "#00c800", "#ff0000"]),
        (lambda i: np.uint8(CLASSES > 0) * (1, 255)[i % 2], (), [0, 255]),
    ],
)
def test_masks_of_classes(tmp_path, mask, names, classes):
    dataset = write(tmp_path, mask, *names)
    assert (dataset.task, dataset.classes) == ("segment", classes)
    for i in range(len(dataset.train)):
        np.testing.assert_array_equal(dataset.train.mask(i), CLASSES.clip(max=len(classes) - 1))


def test_numbered_objects_stay_apart(tmp_path):
    numbers = np.arange(12)[:, None] // 2 * 7 + np.arange(14) // 2
    dataset = write(tmp_path, lambda _: np.uint16(numbers * 9))
    assert dataset.classes == ["background", "edge", "middle"]
    np.testing.assert_array_equal(dataset.train.mask(0), numbers)


def test_a_mask_of_another_size_or_of_no_image_is_named(tmp_path):
    with pytest.raises(ValueError, match="is 12x14, and its mask 12x13"):
        write(tmp_path, lambda _: np.uint8(CLASSES[:, 1:]))
    (tmp_path / "n3.png").unlink()
    with pytest.raises(ValueError, match=r"n3_masks\.png looks like a mask"):
        gx.data.load(tmp_path)


def test_crops_move_with_their_masks_and_hosts_share_them(tmp_path):
    split = write(tmp_path, lambda _: np.uint8(CLASSES)).train
    source = crops.Crops(split, 8, (), gx.groups.get("p4m"), np.asarray, 1)
    ((images, masks),) = source.shuffled(16, 0, range(3, 4))
    np.testing.assert_array_equal(images[..., 0] // 100, masks)
    assert 0 < (masks[:, 0] == masks[:, 0, :1]).all(1).sum() < 16  # some are turned
    np.testing.assert_array_equal(
        next(source.shuffled(16, 0, range(3, 4), slice(8, 16)))[1], masks[8:]
    )


@pytest.mark.parametrize(
    "layout",
    [{}, {"tile": (16, 32), "compression": "zlib"}, {"rowsperstrip": 7, "compression": "lzw"}],
)
@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_a_scene_in_blocks_equals_the_whole_file(tmp_path, monkeypatch, layout, planes):
    monkeypatch.setattr(scenes, "WHOLE_BYTES", 0)
    monkeypatch.setattr(scenes, "_BLOCK_ROWS", 10)
    values, path = np.random.default_rng(0).integers(0, 9999, (45, 50, 5), "u2"), tmp_path / "a.tif"
    stored = values if planes == "contig" else np.moveaxis(values, 2, 0)
    tifffile.imwrite(path, stored, photometric="minisblack", planarconfig=planes, **layout)
    with scenes.opened(path, Reading()) as scene:
        assert len(list(scene.blocks())) > 2
        np.testing.assert_array_equal(scene.rows(5, 45), values[5:])
        np.testing.assert_array_equal(scene.rows(0, 45), decode(path, Reading()))
