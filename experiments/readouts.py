"""When does the moment read-out help? One change at a time, on validation digits."""

import numpy as np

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


def shifted(images: np.ndarray) -> np.ndarray:
    """Moves each digit by up to 3 pixels on each axis."""
    padded, size = np.pad(images, [(0, 0), (3, 3), (3, 3), (0, 0)]), images.shape[1]
    corners = np.random.default_rng(0).integers(0, 7, (len(images), 2))
    return np.stack(
        [x[i : i + size, j : j + size] for x, (i, j) in zip(padded, corners, strict=True)]
    )


def main() -> None:
    settings = {label: protocols.singh_mnist() | own for label, own in ROWS.items()}
    found = grid.run("readouts", settings, 3, split="validation", probes=[shifted])
    rows = [
        {"Read-out": label, "Error, %": grid.spread(grid.values(records))}
        | {"Shifted, %": grid.spread(grid.values(records, "shifted_error"))}
        for label, records in found.items()
    ]
    grid.table("readouts", rows, found, "8,000 validation digits.")


if __name__ == "__main__":
    grid.launch(main)
