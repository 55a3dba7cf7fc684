"""Volumes as people save them: in any orientation, voxel size and scale."""

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

import gequiv_jax as gx
from gequiv_jax.data import volumes
from tests.support import normal, save_nifti

VOLUME = np.random.default_rng(0).integers(1, 200, (6, 8, 10)).astype(np.uint16)


def read(path):
    return gx.data.read_image(path, axes="ZYX")


def folder_of(folder, write, count=8):
    for i in range(count):
        (folder / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        write(folder / "ab"[i % 2] / f"{i}", i)
    return folder


@pytest.mark.parametrize("codes", ["RAS", "LPS", "SLA", "PIR"])
def test_any_orientation_reads_alike_and_is_written_back(codes, tmp_path):
    path = save_nifti(tmp_path / "a.nii.gz", VOLUME, (3, 2, 1), codes)
    np.testing.assert_array_equal(read(path)[..., 0], VOLUME)
    assert volumes.geometry(path)[:2] == ((6, 8, 10), (3, 2, 1))
    (tmp_path / "b.nii.gz").write_bytes(volumes.as_file(VOLUME, path))
    given, written = nibabel.load(path), nibabel.load(tmp_path / "b.nii.gz")
    np.testing.assert_array_equal(written.dataobj, given.dataobj)
    np.testing.assert_array_equal(written.affine, given.affine)


@pytest.mark.parametrize(
    ("options", "spacing"),
    [
        ({}, ()),
        ({"metadata": None}, ()),
        (
            {"imagej": True, "resolution": (4, 2)}
            | {"metadata": {"axes": "ZYX", "spacing": 3, "unit": "micron"}},
            (3e-3, 5e-4, 2.5e-4),
        ),
        (
            {"ome": True} | {"metadata": {"axes": "ZYX"} | {f"PhysicalSize{a}": 2 for a in "XYZ"}},
            (2e-3,) * 3,
        ),
    ],
)
def test_stacks_and_their_voxels(options, spacing, tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", VOLUME, **options)
    (copy := tmp_path / "b.tif").write_bytes(volumes.as_file(VOLUME, path))
    for file in path, copy:
        np.testing.assert_array_equal(read(file)[..., 0], VOLUME)
        np.testing.assert_allclose(volumes.geometry(file).spacing, spacing)


def test_channels_stay_channels(tmp_path):
    both = np.stack([VOLUME, 2 * VOLUME], -1)
    tifffile.imwrite(tmp_path / "a.tif", both.transpose(0, 3, 1, 2), imagej=True)
    tifffile.imwrite(tmp_path / "b.tif", both, photometric="minisblack")
    nibabel.save(nibabel.Nifti1Image(both.transpose(2, 1, 0, 3), np.eye(4)), tmp_path / "c.nii")
    for name in "a.tif", "b.tif", "c.nii":
        np.testing.assert_array_equal(read(tmp_path / name), both)


def test_what_is_not_one_volume_is_refused(tmp_path):
    for axes in "TYX", "CYX":
        tifffile.imwrite(tmp_path / f"{axes}.tif", VOLUME, imagej=True, metadata={"axes": axes})
    nibabel.save(nibabel.Nifti1Image(normal(4, 4, 4, 9), np.eye(4)), tmp_path / "series.nii")
    Image.new("L", (8, 8)).save(tmp_path / "flat.png")
    (tmp_path / "cut.nii.gz").write_bytes(
        save_nifti(tmp_path / "a.nii.gz", VOLUME).read_bytes()[:300]
    )
    causes = {"TYX.tif": "not one volume", "CYX.tif": "flat", "series.nii": "9 volumes"}
    for name, cause in (causes | {"flat.png": "flat", "cut.nii.gz": "cut.nii.gz"}).items():
        with pytest.raises(ValueError, match=cause):
            read(tmp_path / name)
    with pytest.raises(ValueError, match="is a volume"):
        gx.data.read_image(tmp_path / "a.nii.gz")


@pytest.mark.filterwarnings("ignore:.*copies")
def test_a_ball_stays_a_ball_of_its_size_in_any_voxels(tmp_path):
    def write(path, i):
        spacing, size = ((1, 1, 1), (20, 20, 20)) if i else ((2, 0.5, 1), (9, 36, 15))
        offsets = (np.moveaxis(np.indices(size), 0, -1) - (np.array(size) - 1) / 2) * spacing
        ball = np.exp(-np.square(offsets).sum(-1) / 20) + i / 1e3
        save_nifti(path.with_suffix(".nii"), ball.astype("f4"), spacing, "LAS")

    found = gx.data.load(folder_of(tmp_path, write))
    assert found.preprocessing.reading.spacing == (1, 1, 1)
    images = np.concatenate([split.take()[0] for split in found.splits.values()])
    assert np.ptp(images[:, 4:-4, 4:-4, 4:-4], axis=0).max() < 0.07


def test_volumes_with_no_common_unit_are_scaled_each_by_itself(tmp_path):
    def write(path, i, factor):
        save_nifti(path.with_suffix(".nii"), (5 + normal(6, 6, 6, seed=i)) * np.float32(factor**i))

    even, uneven = (
        gx.data.load(folder_of(tmp_path / str(f), lambda p, i, f=f: write(p, i, f))) for f in (1, 5)
    )
    assert (even.preprocessing.reading.relative, uneven.preprocessing.reading.relative) == (0, 1)
    assert np.ptp(uneven.train.take()[0].mean((1, 2, 3, 4))) < 0.1


def test_a_mask_must_lie_on_its_image(tmp_path):
    for i in range(4):
        save_nifti(tmp_path / f"{i}.nii", VOLUME + i)
        save_nifti(tmp_path / f"{i}_mask.nii", np.uint8(VOLUME + i > 100), codes="SLA")
    found = gx.data.load(tmp_path).train
    np.testing.assert_array_equal(found.mask(0), found.image(0)[..., 0] > 100)
    save_nifti(tmp_path / "0_mask.nii", np.uint8(VOLUME > 100), (1, 1, 2))
    with pytest.raises(ValueError, match="does not lie on"):
        gx.data.load(tmp_path)


def test_arrays_are_never_taken_for_channels_in_silence(tmp_path):
    def load(shape, **options):
        x, y = normal(8, *shape), np.arange(8)[:, None] % 2
        np.savez(tmp_path / "a.npz", train_images=x, train_labels=y)
        return gx.data.load(tmp_path / "a.npz", **options)

    with pytest.raises(ValueError, match="--axes=ZYX"):
        load((8, 8, 8))
    assert "--axes=ZYX" in str(load((12, 12, 8)))
    assert load((8, 8, 8), axes="ZYX").preprocessing.shape == (8, 8, 8, 1)
    assert load((5, 8, 8, 2)).preprocessing.shape == (5, 8, 8, 2)
    with pytest.raises(ValueError, match="flat images"):
        load((8, 8, 3), axes="ZYX")
