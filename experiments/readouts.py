"""When does the moment read-out help? One change at a time, on validation digits."""

from pathlib import Path

import numpy as np

import gequiv_jax as gx
from experiments import grid, protocols

_MOMENTS = protocols.options(padded=2)
_FEW = {"train_size": 1000, "epochs": 40, "batch_size": 32}
ROWS = {
    "4x4 map, mean": {"readout": "mean"},
    "4x4 map, moments": {},
    "4x4 map, moments, standardised": protocols.options(padded=0),
    "8x8 map, mean": {"readout": "mean"} | _MOMENTS,
    "8x8 map, moments": protocols.options(padded=2, standardize=False),
    "8x8 map, moments, standardised": _MOMENTS,
    "8x8 map, moments, standardised, central": _MOMENTS | {"central": True},
    "8x8 map, moments, standardised, inner disk": _MOMENTS | {"disk": "inner"},
    "1,000 digits, 8x8 map, mean": {"readout": "mean"} | _MOMENTS | _FEW,
    "1,000 digits, 8x8 map, moments, standardised": _MOMENTS | _FEW,
}


def shifted_error(folder: Path, dataset: gx.data.Dataset) -> grid.Record:
    """The error when each digit moves by up to 3 pixels on each axis."""
    images, labels = dataset.test.take()
    padded, size = np.pad(images, [(0, 0), (3, 3), (3, 3), (0, 0)]), images.shape[1]
    corners = np.random.default_rng(0).integers(0, 7, (len(images), 2))
    moved = [x[i : i + size, j : j + size] for x, (i, j) in zip(padded, corners, strict=True)]
    return {"shifted_error": float((gx.load(folder)(np.stack(moved)).argmax(1) != labels).mean())}


def main() -> None:
    base = protocols.singh_mnist() | {"validation_fraction": 1 / 6}
    settings = {label: base | own for label, own in ROWS.items()}
    found = grid.run("readouts", settings, 3, shifted_error, tuning=True)
    rows = [
        {"Read-out": label, "Error, %": grid.spread(100 * grid.values(records))}
        | {"Shifted, %": grid.spread(100 * grid.values(records, "shifted_error"))}
        for label, records in found.items()
    ]
    grid.table("readouts", rows, found, "2,000 validation digits.")


if __name__ == "__main__":
    grid.launch(main)
