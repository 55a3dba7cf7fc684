"""Singh and Singh's Table II: test error on rotated MNIST, with controls."""

from absl import flags

from experiments import grid, protocols

_UPRIGHT = flags.DEFINE_bool("upright", False, "train on upright digits, and test on rotated ones")
_PLAIN = {"group": "z2", "readout": "cohen"}
_STANDARDISED = protocols.options(padded=2)
_CYCLE = {"schedule": "cosine", "learning_rate": 1e-2}
# Each row's settings, and its published error.
ROWS = {
    "p4, Cohen's read-out": ({"readout": "cohen"}, 2.28),
    "p4, pseudo-Zernike": ({}, 1.62),
    "p4, Zernike": ({"readout": "zernike"}, 1.63),
    "p4, Fourier-Mellin": ({"readout": "fourier_mellin"}, 1.67),
    "Plain": (_PLAIN, 5.03),
    "p4, pseudo-Zernike, 8x8 map, standardised": (_STANDARDISED, None),
    "p4m, 8 fields, central pseudo-Zernike": (
        {"group": "p4m", "width": 0.8, "central": True},
        1.62,
    ),
    "p4m, 10 fields, central pseudo-Zernike": ({"group": "p4m", "central": True}, 1.62),
    "p4, Cohen's read-out, one cycle": ({"readout": "cohen"} | _CYCLE, None),
    "p4, pseudo-Zernike, one cycle": (_CYCLE, None),
    "p4, pseudo-Zernike, 8x8 map, standardised, one cycle": (_STANDARDISED | _CYCLE, None),
}


def main() -> None:
    suffix = "_upright" * _UPRIGHT.value
    base, settings = protocols.singh_mnist() | {"dataset": f"rotated_mnist{suffix}"}, {}
    base |= {"augment": "none"} if _UPRIGHT.value else {}
    for label, (own, _) in ROWS.items():
        settings[label] = base | own | {"epochs": base["epochs"] * (3 if "Plain" in label else 1)}
    found = grid.run(f"singh_table2{suffix}", settings, seeds=2)
    rows = [
        {
            "Model": label,
            "Parameters": f"{records[0].get('parameters', 0):,}",
            "Error, %": grid.spread(grid.values(records)),
        }
        | ({"Published": f"{ROWS[label][1]:.2f}"} if ROWS[label][1] and not suffix else {})
        for label, records in found.items()
    ]
    grid.table(f"singh_table2{suffix}", rows, found, "50,000 rotated test digits.")


if __name__ == "__main__":
    grid.launch(main)
