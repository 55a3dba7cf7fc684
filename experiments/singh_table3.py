"""Singh and Singh's Table III: test error on CIFAR-10, with and without augmentation."""

from experiments import grid, protocols
from experiments.whitening import whitened

# Each row's settings, and its published errors.
ROWS = {
    "Plain": ({"group": "z2", "readout": "cohen"}, (9.44, 8.86)),
    "p4m": ({"readout": "cohen"}, (7.59, 7.04)),
    "p4m, strides from the corner": (
        {"readout": "cohen"} | protocols.options(centered=False),
        (7.59, 7.04),
    ),
    "p4m, Zernike": ({"readout": "zernike"}, (6.98, 6.45)),
    "p4m, pseudo-Zernike": ({}, (6.90, 6.40)),
    "p4m, Fourier-Mellin": ({"readout": "fourier_mellin"}, (7.02, 6.52)),
}


def main() -> None:
    settings, published = {}, {}
    for i, augment in enumerate(("none", "crop,flip")):
        for model, (own, errors) in ROWS.items():
            label = model + "; augmented" * i
            settings[label] = protocols.singh_cifar() | own | {"augment": augment}
            published[label] = f"{errors[i]:.2f}"
    found = grid.run("singh_table3", settings, seeds=grid.choose(3, 1), change=whitened)
    rows = [
        {
            "Model": label,
            "Parameters": f"{r[0].get('parameters', 0):,}",
            "Error, %": grid.spread(grid.values(r)),
            "Published": published[label],
        }
        for label, r in found.items()
    ]
    grid.table("singh_table3", rows, found, "10,000 test images.")


if __name__ == "__main__":
    grid.launch(main)
