"""The audit of a trained run."""

from typing import Any

import numpy as np
from scipy import ndimage

from gequiv_jax import diagnostics, groups
from gequiv_jax.diagnostics import plots
from gequiv_jax.inference.predictor import open_run
from gequiv_jax.runs import writing
from gequiv_jax.runs.folder import RunFolder
from gequiv_jax.runs.writing import PathLike


def audit_run(
    workdir: PathLike, group: str | None = None, *, unfinished: bool = False
) -> diagnostics.Audit:
    """Audits a run's model on smooth random images, and writes `audit.json` and `drift.png`.

    Args:
        workdir: The run folder.
        group: The group to check: by default the model's, or p4 for a plain model.
        unfinished: As in `load`.
    """
    folder = RunFolder(workdir)
    predictor, own = open_run(folder, unfinished), groups.get(folder.description().model["group"])
    shape = 8, *predictor.preprocessing.shape
    noise = np.random.default_rng(0).standard_normal(shape, np.float32)
    images = ndimage.gaussian_filter(noise, 1.5, axes=range(1, noise.ndim - 1))
    images /= images.std()
    chosen = group or (own if own.order > 1 else "p4" if own.dims == 2 else "p4z")
    report = diagnostics.audit(predictor.model, predictor.variables, images[:4], chosen)
    angles = list(range(0, 361, 5))

    def outputs(x: Any) -> Any:
        y = predictor.logits(x)
        return y.mean(range(1, y.ndim - 1))

    drift = diagnostics.angle_drift(outputs, images, angles)
    content = {
        "group": str(report.group),
        "tried": report.tried,
        "first_broken": report.first_broken,
        "layers": {layer.name: min(layer.error, 2.0) for layer in report.layers},
        "off_grid": {
            layer.name: min(layer.off_grid_error, 2.0)
            for layer in report.layers
            if layer.off_grid_error is not None
        },
        "angles": angles,
        "drift": drift.tolist(),
    }
    picture = plots.against_angle(angles, drift, "relative change of the logits")
    folder.write_output(folder.path / "audit.json", writing.as_json(content), "report")
    folder.write_output(folder.path / "drift.png", writing.as_png(picture), "report")
    return report
