"""Castro et al.'s search for lambda on CIFAR-10, and Figure 4: the measure against lambda."""

import numpy as np
from matplotlib.figure import Figure

from experiments import grid, protocols, report

SOFT = "decay", "align", "comp", "fixed", "learn"
FIGURES = {
    "error": "Validation error, %",
    "equivariance_measure": "Measure on images",
    "equivariance_measure_noise": "Measure on noise",
}


def main() -> None:
    base = protocols.castro() | {"validation_fraction": 0.2}
    weights = grid.choose([10.0**n for n in range(-5, 2)], [1e-3, 1e-2, 1e-1, 1.0])
    settings = {strategy: base | {"strategy": strategy} for strategy in ("baseline", "hard")}
    for strategy in SOFT:
        settings |= {
            f"{strategy} {w}": base | {"strategy": strategy, "penalty_weight": w} for w in weights
        }
    found = grid.run("castro_figure4", settings, seeds=grid.choose(5, 1), split="validation")
    # The reduced search gives its further seeds to the two best weights of each strategy alone.
    finalists = ["baseline", "hard"]
    for strategy, errors in grid.series(found, SOFT, weights).items():
        best = sorted(errors, key=lambda w: np.nan_to_num(errors[w].mean(), nan=100))[:2]
        finalists += [f"{strategy} {w}" for w in best]
    found |= grid.run(
        "castro_figure4", {k: settings[k] for k in finalists}, grid.choose(5, 3), split="validation"
    )
    rows = [
        {"Strategy and λ": label}
        | {
            title: grid.spread(grid.values(records, key), 1 if key == "error" else 3)
            for key, title in FIGURES.items()
        }
        for label, records in found.items()
    ]
    caption = "The last fifth of the training set validates. A figure without ± is of one seed."
    grid.table("castro_figure4", rows, found, caption)
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    for axes, (key, title) in zip(figure.subplots(1, 3), FIGURES.items(), strict=True):
        for label, style in ("baseline", ":"), ("hard", "--"):
            if label in found:
                axes.axhline(grid.values(found[label], key).mean(), ls=style, c="grey", label=label)
        grid.lines(
            grid.series(found, SOFT, weights, key), axes, xscale="log", xlabel="λ", title=title
        )
    report.picture(grid.name("castro_figure4"), figure)


if __name__ == "__main__":
    grid.launch(main)
