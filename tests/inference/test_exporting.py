import json

import jax
import numpy as np
import onnxruntime
import pytest

import gequiv_jax as gx
from gequiv_jax import data, training
from gequiv_jax.inference import exporting
from tests.support import assert_close, finish, normal, random_variables, start

pytestmark = pytest.mark.usefixtures("unoptimised")

WITHOUT_US = """
import sys
sys.modules["gequiv_jax"] = sys.modules["flax"] = None
import jax, numpy as np
model = jax.export.deserialize(bytearray(open(sys.argv[1], "rb").read()))
images = np.load(sys.argv[2])
np.save(sys.argv[2], np.concatenate([model.call(images[:1]), model.call(images[1:])]))
print(*model.platforms)
"""


def test_an_export_runs_at_any_batch_size_without_the_package(run, shapes_folder, tmp_path):
    path, images = (
        training.export_run(run, tmp_path / "model"),
        data.load(shapes_folder).test.take()[0],
    )
    np.save(tmp_path / "x.npy", images)
    assert "cpu cuda rocm tpu" in finish(start("-c", WITHOUT_US, path, tmp_path / "x.npy"))
    assert_close(np.load(tmp_path / "x.npy"), gx.load(run)(images))
    assert b".py" not in path.read_bytes()
    described = json.loads((tmp_path / "model.json").read_text())
    assert (described["format_version"], described["classes"]) == (2, gx.load(run).classes)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ringnet", {"group": "c8", "stages": [[2], [2]], "central": True, "hidden": 4}),
        ("resnet18", {"width": 0.1, "depths": [1, 1]}),
        ("wide_resnet", {"width": 0.25, "depth": 10, "widen": 1, "readout": "cohen"}),
        ("vgg19", {"width": 1 / 16, "strategy": "comp", "blocks": 1}),
    ],
)
def test_folding_keeps_the_logits_and_leaves_no_work_on_weights(name, options, xla):
    model = gx.models.create(name, **options)
    images = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), np.uint8)
    preprocessing = data.Preprocessing((16, 16, 3), "uint8", 255, (128,), (60,))
    variables = random_variables(model, images.astype(np.float32))
    predictor = training.Predictor(model, variables, preprocessing, range(10))
    exported = exporting.export(predictor)
    assert_close(jax.jit(exported.call)(images), predictor(images))
    assert "rsqrt" not in exported.mlir_module()


def test_an_export_takes_a_large_batch_in_chunks_and_stores_each_kernel_once():
    model = gx.models.create("ringnet", "p4", stages=[[48, 48]], kernel_size=3, readout="mean")
    images = normal(2 * exporting.CPU_CHUNK + 3, 6, 6, 1)
    variables, preprocessing = (
        random_variables(model, images),
        data.Preprocessing((6, 6, 1), "float32", None),
    )
    exported = exporting.export(training.Predictor(model, variables, preprocessing, range(10)))
    assert_close(exported.call(images), jax.jit(model.apply)(variables, images))
    assert "stablehlo.while" in exported.mlir_module()
    assert len(exported.serialize()) < 1.3 * 4 * 9 * 192**2


def test_an_export_asks_for_the_highest_precision_and_fills_missing_values(xla):
    model, x = gx.models.create("ringnet", "p4", stages=[[2]], readout="mean"), normal(2, 6, 6, 1)
    preprocessing = data.Preprocessing((6, 6, 1), "float32", None, (0.3,))
    predictor = training.Predictor(model, random_variables(model, x), preprocessing, range(10))
    exported, holed = exporting.export(predictor), np.where(x > 1, np.nan, x)
    lines = [
        line for line in exported.mlir_module().splitlines() if "stablehlo.convolution" in line
    ]
    assert lines and all("HIGHEST" in line for line in lines)
    filled = predictor(np.where(x > 1, 0.3, x))
    assert_close((exported.call(holed), predictor(holed)), (filled, filled))


@pytest.mark.parametrize("mine", ["notes", "notes.json"])
def test_another_file_is_not_overwritten(run, tmp_path, mine):
    (tmp_path / mine).write_text("mine")
    with pytest.raises(ValueError, match=f"{mine} exists, and is not an earlier export"):
        training.export_run(run, tmp_path / "notes")


def test_onnx_takes_raw_images_of_the_size_that_training_read(run, tmp_path):
    stored = json.loads((run / "config.json").read_text())
    stored["preprocessing"]["native"] = [24, 24]
    (run / "config.json").write_text(json.dumps(stored))
    session = onnxruntime.InferenceSession(str(training.export_run(run, tmp_path / "a.onnx")))
    images, predictor = (
        np.random.default_rng(0).integers(0, 256, (5, 24, 24, 3), np.uint8),
        gx.load(run),
    )
    for batch in images, images[:1]:
        assert_close(session.run(None, {"images": batch})[0], predictor(images)[: len(batch)], 1e-3)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == predictor.classes
    with pytest.raises(ValueError, match=r"ends in \.jaxexport or \.onnx, got a\.pt"):
        training.export_run(run, tmp_path / "a.pt")
