import mahotas
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import gequiv_jax as gx
from gequiv_jax.cli.main import main
from tests.support import assert_close, normal, read_csv

LABELS = 3 * ndimage.label(ndimage.gaussian_filter(normal(150, 131), 4) > 0)[0]
IMAGE = np.abs(normal(150, 131, 2, seed=1))


def disk(number):
    points = np.argwhere(number == LABELS)
    return tuple(points.mean(0)), np.linalg.norm(points - points.mean(0), axis=1).max() + 0.5


@pytest.mark.parametrize("family", gx.orim.FAMILIES)
def test_each_row_equals_the_basis_on_that_objects_disk(family):
    found, numbers = gx.orim.object_invariants(LABELS, IMAGE, family, 4), np.unique(LABELS)[1:]
    factors = np.array([p + 1 for p, _ in gx.orim.indices(family, 4)]) / np.pi
    assert len(found) == len(numbers) > 5
    for row, number in zip(found, numbers, strict=True):
        middle, radius = disk(number)
        basis = gx.orim.basis(LABELS.shape, family, 4, center=middle, radius=radius)
        sums = IMAGE[number == LABELS].T @ basis[number == LABELS]
        assert_close(row, np.abs(sums) * factors / radius**2, 1e-4)
    assert_close(gx.orim.object_invariants(LABELS.T, IMAGE.swapaxes(0, 1), family, 4), found)


def test_the_command_agrees_with_mahotas(tmp_path):
    Image.fromarray(np.uint16(LABELS)).save(tmp_path / "a_masks.png")
    Image.fromarray(np.full(LABELS.shape, 7, np.uint8)).save(tmp_path / "a.png")
    for flags, brightness in ([], 1), (["--intensity"], 7):
        output = tmp_path / "out.csv"
        assert main(["moments", str(tmp_path), f"--output={output}", "--order=4", *flags]) == 0
        for row in read_csv(output)[:3]:
            (middle, radius), mask = disk(int(row["object"])), int(row["object"]) == LABELS
            theirs = mahotas.features.zernike_moments(mask, radius, 4, cm=middle)
            assert int(row["area"]) == mask.sum()
            expected = brightness * theirs * mask.sum() / radius**2
            assert_close(np.float64(list(row.values())[5:]), expected, 1e-4)


def test_no_objects_and_bad_labels():
    assert gx.orim.object_invariants(np.zeros((3, 4), int), order=4).shape == (0, 9)
    for labels, image in (-LABELS, None), (LABELS / 2, None), (LABELS, IMAGE[1:]):
        with pytest.raises(ValueError, match="Expected labels"):
            gx.orim.object_invariants(labels, image)
