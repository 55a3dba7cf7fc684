"""Tiles, scenes, heat maps and embeddings."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import gequiv_jax as gx
from gequiv_jax.cli.main import main
from gequiv_jax.inference import tiles
from tests.support import CLASSES, assert_close, normal, read_csv, shape_image


@pytest.mark.parametrize("size", [(5, 8), (8, 9), (15, 31), (30, 17)])
def test_tiles_add_up_to_the_image_and_turn_with_it(size):
    def blend(run, x):
        return np.concatenate(list(tiles.blended(run, lambda a, b: x[a:b], x.shape[:2], (8, 8))))

    def centred(batch):
        return batch - batch.mean((1, 2), keepdims=True)

    x = normal(*size, 2)
    assert_close(blend(lambda batch: batch, x), x)
    assert_close(blend(centred, np.rot90(x)), np.rot90(blend(centred, x)))


def test_a_scene_gives_located_tiles_and_a_map(run, tmp_path):
    random, truth = np.random.default_rng(0), np.array([[0, 1, 2], [2, 2, 1]])
    cut = np.array([[shape_image(label, random).clip(1) for label in row] for row in truth])
    cut[1, 1] = 0
    geo = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 5000, 9000, 0))]
    scene = cut.swapaxes(1, 2).reshape(24, 36, 3)
    tifffile.imwrite(tmp_path / "s.tif", scene, extratags=[*geo, (42113, "s", 0, "0")])
    flags = f"--workdir={run}", f"--output={tmp_path / 'out.csv'}", "--tile", "--probabilities"
    assert main(["predict", str(tmp_path / "s.tif"), *flags]) == 0
    rows, predictor = read_csv(tmp_path / "out.csv"), gx.load(run)
    expected = predictor(cut.reshape(6, 12, 12, 3)).argmax(1)
    assert [int(row["class_number"]) for row in rows] == np.delete(expected, 4).tolist()
    assert [rows[-1][k] for k in ("row", "column", "x", "y")] == ["12", "24", "5300.0", "8820.0"]
    assert sum(float(rows[0][f"probability_{c}"]) for c in CLASSES) == pytest.approx(1, abs=1e-5)
    expected[4] = 255
    with tifffile.TiffFile(tmp_path / "s_classes.tif") as file:
        assert [file.pages[0].tags[code].value for code, *_ in geo] == [tag[3] for tag in geo]
        np.testing.assert_array_equal(
            file.asarray(), np.kron(expected.reshape(2, 3), np.ones((12, 12)))
        )


def test_heat_maps_turn_with_the_image_and_embeddings_stay(run, tmp_path, xla):
    bar, predictor = shape_image(1, np.random.default_rng(0)), gx.load(run)
    (tmp_path / "in").mkdir()
    for i in range(2):
        Image.fromarray(np.rot90(bar, i)).save(tmp_path / f"in/{i}.png")
    flags = str(tmp_path / "in"), f"--workdir={run}"
    assert main(["embed", *flags, f"--output={tmp_path / 'out.npz'}"]) == 0
    vectors, last = (
        np.load(tmp_path / "out.npz")["embeddings"],
        predictor.variables["params"]["classes"],
    )
    assert_close(vectors[1], vectors[0])
    assert_close(vectors[:1] @ last["kernel"] + last["bias"], predictor(bar[None]))
    assert (
        main(["predict", *flags, f"--output={tmp_path / 'a.csv'}", f"--heatmaps={tmp_path}"]) == 0
    )
    assert Image.open(tmp_path / "1_heatmap.png").size == (24, 12)
    upright, turned = gx.inference.heat_maps(predictor, np.stack([bar, np.rot90(bar)] * 4))[:2]
    assert_close(turned, np.rot90(upright), 1e-4)
    assert gx.diagnostics.relative_error(turned, upright) > 0.05
