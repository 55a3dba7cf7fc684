import numpy as np
import pytest
import tifffile
from PIL import Image

from gequiv_jax import data

GEO = [(33550, "d", 3, (10.0, 10.0, 0.0)), (34735, "H", 4, (1, 1, 0, 0))]
TYPES = "uint8", "uint16", "int16", "int32", "float32", "float64"
COMPRESSIONS = None, "lzw", "zlib", "zstd", "lzma", "packbits"


def pixels(*shape, dtype="uint16", seed=0):
    values = np.random.default_rng(seed).uniform(1, 250 if dtype == "uint8" else 4000, shape)
    return (values - 2000 * (np.dtype(dtype).kind != "u")).astype(dtype)


def save(path, x, layout, **options):
    """Writes `[H, W, C]` as one kind of program would."""
    first, grey = np.moveaxis(x, 2, 0), {"photometric": "minisblack"}
    if layout == "interleaved":
        tifffile.imwrite(path, x, planarconfig="contig", metadata=None, **grey, **options)
    elif layout == "planar":
        tifffile.imwrite(path, first, planarconfig="separate", metadata=None, **grey, **options)
    elif layout == "ome":
        tifffile.imwrite(path, first, ome=True, metadata={"axes": "CYX"}, **grey, **options)
    elif layout == "hyperstack":
        tifffile.imwrite(path, first[None, None], metadata={"axes": "TZCYX"}, **grey, **options)
    elif layout == "array":
        tifffile.imwrite(path, x, **grey, **options)
    elif layout == "pages":
        tifffile.imwrite(path, first[:4], metadata=None, **grey, **options)
    else:
        for plane in first[:4]:
            tifffile.imwrite(path, plane, append=True, **options)
    return x[..., :4] if layout in ("pages", "appended") else x


@pytest.mark.parametrize(
    "layout", ["interleaved", "planar", "ome", "hyperstack", "array", "pages", "appended"]
)
def test_any_layout_type_and_compression_keeps_every_value(tmp_path, layout):
    for seed in range(30):
        random = np.random.default_rng(seed)
        shape = *random.integers(17, 40, 2), random.choice([2, 3, 4, 5, 13])
        options = {
            "compression": random.choice(COMPRESSIONS),
            "byteorder": str(random.choice(["<", ">"])),
            "bigtiff": bool(random.integers(2)),
            **({"tile": (16, 16)} if random.integers(2) else {"rowsperstrip": 7}),
        }
        x = pixels(*shape, dtype=random.choice(TYPES), seed=seed)
        expected = save(tmp_path / f"{seed}.tif", x, layout, **options)
        expected = expected if x.dtype.kind == "u" else expected.astype(np.float32)
        found = data.read_image(tmp_path / f"{seed}.tif")
        np.testing.assert_array_equal(found, expected, f"seed {seed}", strict=True)


@pytest.mark.parametrize(
    "compression", ["lzw", "zstd", "png", "webp", "jpegxl", "jpeg2000", "jpeg"]
)
def test_colour_in_any_compression(tmp_path, compression):
    x = np.dstack([*(4 * np.indices((32, 48))), np.full((32, 48), 200)]).astype(np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", x, photometric="rgb", compression=compression)
    lossy = compression in ("jpeg", "jpegxl", "jpeg2000")
    assert np.abs(data.read_image(tmp_path / "a.tif") - x.astype(int)).mean() <= 2 * lossy


def test_sixteen_bit_cmyk(tmp_path):
    inks = np.array([[[65535, 0, 0, 0], [0, 0, 0, 65535], [0, 300, 0, 0]]] * 2, np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", inks, photometric="separated")
    expected = [[0, 65535, 65535], [0, 0, 0], [65535, 65235, 65535]]
    assert data.read_image(tmp_path / "a.tif")[0].tolist() == expected


def test_a_look_up_table_leaves_measurements_alone(tmp_path):
    x, green = pixels(8, 9, dtype="uint8"), np.outer([0, 256, 0], range(256)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", x, imagej=True, colormap=green)
    np.testing.assert_array_equal(data.read_image(tmp_path / "a.tif"), x[..., None])
    shown = data.read_image(tmp_path / "a.tif", read_as="picture")
    np.testing.assert_array_equal(shown, np.dstack([0 * x, x, 0 * x]))


@pytest.mark.parametrize("fourth", ["infrared", "blank"])
def test_a_band_tagged_as_alpha_is_kept(tmp_path, fourth):
    x = pixels(8, 9, 4, dtype="uint8")
    x[..., 3] *= fourth != "blank"
    Image.fromarray(x).save(tmp_path / "a.tif")
    np.testing.assert_array_equal(data.read_image(tmp_path / "a.tif"), x)


def test_a_geotiffs_cut_out_and_mask_page_mark_missing_pixels(tmp_path):
    x = pixels(16, 16, 4, dtype="uint8")
    x[..., 3] = 255 * (np.arange(16) > 2)
    tifffile.imwrite(tmp_path / "a.tif", x, photometric="rgb", extratags=GEO)
    with tifffile.TiffWriter(tmp_path / "b.tif") as file:
        file.write(x[..., :3], photometric="rgb", metadata=None)
        file.write(x[..., 3] > 0, photometric="mask", subfiletype=4, metadata=None)
    for name in "a.tif", "b.tif":
        expected = np.where(x[..., 3:], x[..., :3], np.nan)
        np.testing.assert_array_equal(data.read_image(tmp_path / name), expected)


@pytest.mark.parametrize(
    ("dtype", "marker", "tagged"),
    [
        ("float32", np.nan, False), ("float32", -9999, False), ("float32", -1, True),
        ("float32", np.finfo("f4").min, True), ("float64", np.finfo("f8").min, False),
        ("int16", -32768, False), ("uint16", 0, True), ("uint16", 65535, True),
    ],
)  # fmt: skip
def test_missing_values_are_not_measurements(tmp_path, dtype, marker, tagged):
    x = np.abs(pixels(20, 12, 12, dtype=dtype))
    x[:, :3] = marker
    for i, image in enumerate(x):
        (folder := tmp_path / "ab"[i % 2]).mkdir(exist_ok=True)
        tags = [(42113, "s", 0, repr(float(marker)))] * tagged
        tifffile.imwrite(folder / f"{i}.tif", image, extratags=tags)
    assert np.isnan(data.read_image(tmp_path / "a/0.tif")[:, 0, 0]).tolist() == [1] * 3 + [0] * 9
    dataset = data.load(tmp_path)
    images, found = dataset.train.take()[0], dataset.preprocessing
    measured = images[:, 3:].astype(float)
    assert (*found.mean, *found.std) == pytest.approx((measured.mean(), measured.std()))
    assert np.abs(found.normalize(images)[:, :3]).max() < 1e-3


def test_many_unlabelled_pages_need_to_be_explained(tmp_path):
    x = pixels(9, 20, 24)
    tifffile.imwrite(tmp_path / "pages.tif", x)
    tifffile.imwrite(tmp_path / "slices.tif", x[:2], imagej=True, metadata={"axes": "ZYX"})
    for name, expected in ("pages.tif", x), ("slices.tif", x[:2]):
        with pytest.raises(ValueError, match=f"{name}: .*--axes=CYX"):
            data.read_image(tmp_path / name)
        found = data.read_image(tmp_path / name, axes="CYX")
        np.testing.assert_array_equal(found, np.moveaxis(expected, 0, 2))
    np.testing.assert_array_equal(data.read_image(tmp_path / "pages.tif", axes="YXC"), x)


def test_a_thumbnail_is_passed_over_and_a_second_image_is_not(tmp_path):
    x = pixels(16, 16)
    for name, reduced in ("a.tif", 1), ("b.tif", 0):
        with tifffile.TiffWriter(tmp_path / name) as file:
            file.write(x, metadata=None)
            file.write(x[:5, :7], subfiletype=reduced, metadata=None)
    np.testing.assert_array_equal(data.read_image(tmp_path / "a.tif")[..., 0], x)
    with pytest.raises(ValueError, match="2 separate images"):
        data.read_image(tmp_path / "b.tif")


def test_an_ome_set_is_read_whole_or_refused(tmp_path):
    x = pixels(2, 8, 9)
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in range(2)
    )
    for c in range(2):
        xml = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{c}"><Image ID="Image:0"><Pixels '
            'DimensionOrder="XYCZT" Type="uint16" SizeX="9" SizeY="8" SizeC="2" SizeZ="1" '
            f'SizeT="1">{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"{c}.ome.tif", x[c], description=xml, metadata=None, ome=False)
    np.testing.assert_array_equal(data.read_image(tmp_path / "0.ome.tif"), np.moveaxis(x, 0, 2))
    (tmp_path / "1.ome.tif").unlink()
    with pytest.raises(ValueError, match="planes are missing"):
        data.read_image(tmp_path / "0.ome.tif")
