"""Castro et al.'s search for lambda on CIFAR-10, and Figure 4: the measure against lambda."""

from matplotlib.figure import Figure

from experiments import grid, protocols, report

# Each soft strategy, and those of `WEIGHTS` that the reduced search tries for it.
SOFT = {
    "decay": (0.001, 0.1),
    "align": (0.1, 1.0),
    "comp": (0.01, 0.1),
    "fixed": (0.1, 1.0, 10.0),
    "learn": (0.1, 1.0),
}
FIGURES = {
    "error": "Validation error, %",
    "equivariance_measure": "Measure on images",
    "equivariance_measure_noise": "Measure on noise",
}
WEIGHTS = [10.0**n for n in range(-5, 2)]


def main() -> None:
    base = protocols.castro() | grid.choose({"validation_fraction": 0.2}, {})
    settings = {strategy: base | {"strategy": strategy} for strategy in ("baseline", "hard")}
    for strategy, few in SOFT.items():
        for weight in grid.choose(WEIGHTS, few):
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
