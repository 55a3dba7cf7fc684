import json
import shutil

import jax
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import special

import gequiv_jax as gx
from gequiv_jax import data, training
from gequiv_jax.backends.cpu import loops
from tests.support import (
    CLASSES,
    assert_close,
    normal,
    random_variables,
    read_csv,
    shape_image,
    snapshot,
    write_folder,
)

RING = shape_image(0, np.random.default_rng(0))


@pytest.mark.parametrize("group", ["p4", "z2"])
def test_a_turned_oblong_image_of_any_size_gets_the_same_logits(group, xla, unoptimised):
    model = gx.models.create("ringnet", group, stages=[[2]], stem_size=3, readout="mean")
    preprocessing = data.Preprocessing((8, 14, 1), "uint8", 255, (90,), (70,))
    run = training.Predictor(model, random_variables(model, normal(1, 8, 14, 1)), preprocessing, [])
    for size in (8, 14), (11, 27), (9, 9):
        x = np.random.default_rng(0).integers(0, 256, (1, *size), np.uint8)
        assert (gx.diagnostics.relative_error(run(np.rot90(x, 1, (1, 2))), run(x)) < 1e-5) == (
            group == "p4"
        )


def test_arrays_are_converted_or_refused(finished_run):
    run, x = gx.load(finished_run), RING[None]
    for same in x / 255, x.astype(int), x.astype(np.uint16) * 257:
        np.testing.assert_array_equal(run.conform(same), x)
    deep, scene = x.astype(np.uint16) * 16, np.tile(x, (1, 9, 9, 1))
    np.testing.assert_array_equal(run.conform(deep, scale=1 / 16), x)
    assert run.conform(scene, resize=True).shape == x.shape
    for wrong, cause in [
        (deep, "--scale"),
        (scene, "108x108.*tiles.*resize=True"),
        (RING, "one image"),
        (RING[:, :9], "one image"),
        (np.moveaxis(x, 3, 1), "channels last"),
    ]:
        with pytest.raises(ValueError, match=cause):
            run(wrong)


def test_files_of_any_type_and_size_agree_with_the_library_and_with_evaluate(run, tmp_path):
    folder = write_folder(tmp_path / "new", 2, 1)
    Image.fromarray(RING).resize((19, 13)).save(folder / "dot/wide.png")
    Image.new("RGB", (12, 12)).save(folder / "dot/blank.png")
    tifffile.imwrite(folder / "=ring/deep.tif", RING.astype(np.uint16) * 257)
    for _ in range(2):
        assert training.predict_files(run, [folder], tmp_path / "out.csv") == 9
    rows, predictor = read_csv(tmp_path / "out.csv"), gx.load(run)
    logits = np.concatenate([predictor(data.read_image(row["file"])[None]) for row in rows])
    assert_close(np.float32([r["probability"] for r in rows]), special.softmax(logits, 1).max(1))
    wrong = np.mean([row["label"].lstrip("'") != row["file"].split("/")[-2] for row in rows])
    assert training.evaluate_run(run, str(folder))["test_error"] == pytest.approx(wrong) and wrong


@pytest.mark.parametrize(
    ("image", "cause", "remedy"),
    [
        (RING.astype(np.uint16) * 16, "x.tif are uint16.*--scale", {"scale": 1 / 16}),
        (RING.repeat(5, 0).repeat(5, 1), "x.tif is 60x60.*--resize", {"resize": True}),
    ],
)
def test_a_file_far_from_training_needs_its_flag(run, tmp_path, image, cause, remedy):
    tifffile.imwrite(tmp_path / "x.tif", image)
    with pytest.raises(ValueError, match=cause):
        training.predict_files(run, [tmp_path / "x.tif"], tmp_path / "out.csv")
    training.predict_files(run, [tmp_path / "x.tif"], tmp_path / "out.csv", **remedy)
    assert read_csv(tmp_path / "out.csv")[0]["label"] == "'=ring"


def test_other_data_get_a_report_of_their_own(run, shapes_folder, tmp_path):
    own = training.evaluate_run(run, str(shutil.copytree(shapes_folder, tmp_path / "moved")))
    assert (own["examples"], own["folder"]) == (12, str(run))
    before = snapshot(run)
    for seed, split in enumerate(("train", "val"), 1):
        write_folder(tmp_path / "parts" / split, 6, seed, CLASSES[:1])
    training.evaluate_run(run, str(tmp_path / "parts"))
    (file,) = run.glob("evaluations/parts-*/evaluation.json")
    report = json.loads(file.read_text())
    assert report["dataset"] == str(tmp_path / "parts") and before.items() <= snapshot(run).items()
    assert np.sum(report["confusion_matrix"], 1).tolist() == [12, 0, 0]


def test_chunks_give_the_outputs_of_the_whole_batch(monkeypatch):
    monkeypatch.setattr(loops, "MAP_VALUES", 3 * 6 * 6 * 8)
    model, x = (
        gx.models.create("ringnet", "p4", stages=[[2]], stem_size=3, order=1),
        normal(11, 6, 6, 1),
    )
    variables, chunked = random_variables(model, x), gx.inference.chunked(model)
    for function, looped in (chunked, True), (model.apply, False):
        equations = jax.make_jaxpr(function)(variables, x).eqns
        assert any(e.primitive.name == "scan" for e in equations) == looped
    assert_close(jax.jit(chunked)(variables, x), jax.jit(model.apply)(variables, x))
