"""Castro et al.'s search for lambda on CIFAR-10, and Figure 4: the measure against lambda."""

from matplotlib.figure import Figure

from experiments import grid, protocols, report

SOFT = "decay", "align", "comp", "fixed", "learn"
FIGURES = {
    "error": "Validation error, %",
    "equivariance_measure": "Measure on images",
    "equivariance_measure_noise": "Measure on noise",
}
WEIGHTS = [10.0**n for n in range(-5, 2)]
# The reduced search tries three weights for each strategy, from this one up.
_LEAST = {"decay": 1e-3, "align": 1e-2, "comp": 1e-2, "fixed": 1e-3, "learn": 1e-3}


def main() -> None:
    base = protocols.castro() | grid.choose({"validation_fraction": 0.2}, {})
    settings = {strategy: base | {"strategy": strategy} for strategy in ("baseline", "hard")}
    for strategy in SOFT:
        for weight in grid.choose(WEIGHTS, [w for w in WEIGHTS if w >= _LEAST[strategy]][:3]):
            settings[f"{strategy} {weight}"] = base | {
                "strategy": strategy,
                "penalty_weight": weight,
            }
    found = grid.run("castro_figure4", settings, seeds=grid.choose(5, 1), split="validation")
    rows = [
        {"Strategy and λ": label}
        | {
            title: grid.spread(grid.values(records, key), 1 if key == "error" else 3)
            for key, title in FIGURES.items()
        }
        for label, records in found.items()
    ]
    grid.table("castro_figure4", rows, found, "Validation images.")
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    for axes, (key, title) in zip(figure.subplots(1, 3), FIGURES.items(), strict=True):
        for label, style in ("baseline", ":"), ("hard", "--"):
            if label in found:
                axes.axhline(grid.values(found[label], key).mean(), ls=style, c="grey", label=label)
        grid.lines(
            grid.series(found, SOFT, WEIGHTS, key), axes, xscale="log", xlabel="λ", title=title
        )
    report.picture(grid.name("castro_figure4"), figure)


if __name__ == "__main__":
    grid.launch(main)
