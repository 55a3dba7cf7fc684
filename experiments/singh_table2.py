"""Singh and Singh's Table II: test error on rotated MNIST, with controls."""

from absl import flags

from experiments import grid, protocols

_UPRIGHT = flags.DEFINE_bool("upright", False, "train on upright digits, and test on rotated ones")
_PLAIN = {"group": "z2", "readout": "cohen"}
# Each row's settings, and its published error.
ROWS = {
    "Plain": (_PLAIN, 5.03),
    "Plain, augmented": (_PLAIN | {"augment": "rotate"}, 3.50),
    "p4, Cohen's read-out": ({"readout": "cohen"}, 2.28),
    "p4, mean": ({"readout": "mean"}, None),
    "p4, max": ({"readout": "max"}, None),
    "p4, Zernike": ({"readout": "zernike"}, 1.63),
    "p4, pseudo-Zernike": ({}, 1.62),
    "p4, Fourier-Mellin": ({"readout": "fourier_mellin"}, 1.67),
}
MIRRORED = {
    "p4m, 8 fields, pseudo-Zernike": ({"group": "p4m", "width": 0.8}, None),
    "p4m, 10 fields, pseudo-Zernike": ({"group": "p4m"}, None),
}


def main() -> None:
    suffix = "_upright" * _UPRIGHT.value
    base, settings = protocols.singh_mnist() | {"dataset": f"rotated_mnist{suffix}"}, {}
    models = ROWS | grid.choose(MIRRORED, {})
    for label, (own, _) in models.items():
        settings[label] = base | own | {"epochs": base["epochs"] * (3 if "Plain" in label else 1)}
    found = grid.run(settings, seeds=3)
    rows = [
        {
            "Model": label,
            "Parameters": f"{records[0].get('parameters', 0):,}",
            "Error, %": grid.spread(grid.values(records)),
        }
        | ({"Published": f"{models[label][1]:.2f}"} if models[label][1] and not suffix else {})
        for label, records in found.items()
    ]
    grid.table(f"singh_table2{suffix}", rows, found, "50,000 rotated test digits.")


if __name__ == "__main__":
    grid.launch(main)
