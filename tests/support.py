"""Small inputs and helpers that several test files use."""

import csv
import json
import os
import subprocess
import sys

import jax
import nibabel
import numpy as np
from PIL import Image

from gequiv_jax import diagnostics, training

CLASSES = "=ring", "bar é", "dot"
TINY = {
    "model": "ringnet",
    "width": 1.0,
    "model_options": json.dumps({"stages": [[3], [3]], "stem_size": 3, "kernel_size": 3}),
    "order": 2,
    "epochs": 12,
    "batch_size": 8,
    "augment": "flip",
    "dropout": 0.1,
}


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def assert_close(actual, expected, tolerance=1e-5):
    """Every leaf agrees, relative to its largest value."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert diagnostics.relative_error(a, b) <= tolerance


def random_variables(model, x, seed=0, **kwargs):
    """Variables with no zero bias and no unit scale, drawn without compiling anything."""
    random = np.random.default_rng(seed)

    def draw(path, leaf):
        values = random.standard_normal(leaf.shape).astype(leaf.dtype)
        if path[-1].key in ("var", "scale"):
            return 0.7 + 0.3 * np.abs(values)
        return values * (0.2 if leaf.ndim == 1 else float(2 / np.prod(leaf.shape[:-1])) ** 0.5)

    shapes = jax.eval_shape(lambda: model.init(jax.random.key(0), x, **kwargs))
    return jax.tree.map_with_path(draw, shapes)


def applied(model, x, **kwargs):
    """The model as a compiled function of its input, with `random_variables`."""
    variables, function = random_variables(model, x), jax.jit(model.apply)
    return lambda x: function(variables, x, **kwargs)


def shape_image(label, random, size=12):
    """A noisy ring, bar or dot."""
    rows, columns = np.mgrid[:size, :size] / (size - 1) - 0.5
    angle, radius = random.uniform(0, np.pi), np.hypot(rows, columns)
    across = np.abs(rows * np.cos(angle) + columns * np.sin(angle))
    mask = (np.abs(radius - 0.3) < 0.08, across < 0.1, radius < 0.2)[label]
    return (190 * mask[..., None] + random.integers(0, 60, (size, size, 3))).astype(np.uint8)


def write_folder(folder, per_class=6, seed=0, classes=CLASSES):
    random = np.random.default_rng(seed)
    for label, name in enumerate(classes):
        (folder / name).mkdir(parents=True)
        for i in range(per_class):
            Image.fromarray(shape_image(label % 3, random)).save(folder / name / f"{i:02}.png")
    return folder


def save_nifti(path, volume, spacing=(1, 1, 1), codes="RAS"):
    """Saves an upright `[D, H, W]` with its axes stored in the directions of `codes`."""
    upright = nibabel.Nifti1Image(volume.T, np.diag([*spacing[::-1], 1.0]))
    start, end = map(nibabel.orientations.axcodes2ornt, ("RAS", codes))
    nibabel.save(upright.as_reoriented(nibabel.orientations.ornt_transform(start, end)), path)
    return path


def tiny_config(dataset, **changes):
    return training.Config(**{"dataset": str(dataset), **TINY, **changes})


def tiny_flags(dataset, workdir, **changes):
    settings = {"dataset": dataset, "workdir": workdir, **TINY, **changes}
    return ["train", *(f"--{name}={value}" for name, value in settings.items())]


def snapshot(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def start(*arguments, devices=1):
    """Starts Python on the CPU, with its output and errors in one pipe."""
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, status=0):
    try:
        output = process.communicate(timeout=400)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    return output
