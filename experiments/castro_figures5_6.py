"""Castro et al.'s Figures 5 (svhn) and 6 (sins10): accuracy against the regularised blocks."""

from absl import flags

from experiments import grid, protocols, report

_DATASET = flags.DEFINE_string("dataset", "cifar10", "the paper's are svhn and sins10")
STRATEGIES = "hard", "decay", "align", "comp"


def main() -> None:
    base, script = protocols.castro(_DATASET.value), f"castro_figures5_6_{_DATASET.value}"
    counts = grid.choose((2, 3, 4, 5), (2, 4, 5))
    settings = {"baseline": base | {"strategy": "baseline", "blocks": 2}}
    settings |= {
        f"{s} {n}": base | {"strategy": s, "blocks": n} for s in STRATEGIES for n in counts
    }
    found = grid.run(script, settings, seeds=grid.choose(5, 3))
    series = {}
    for strategy in "baseline", *STRATEGIES:
        labels = {n: strategy if strategy == "baseline" else f"{strategy} {n}" for n in counts}
        series[strategy] = {
            n: 100 - 100 * grid.values(found[k]) for n, k in labels.items() if k in found
        }
    rows = [
        {"Strategy": s} | {f"{n} blocks": grid.spread(v) for n, v in p.items()}
        for s, p in series.items()
    ]
    grid.table(script, rows, found, "Test accuracy, %.")
    figure = grid.lines(series, xlabel="regularised blocks", ylabel="accuracy (%)", xticks=counts)
    report.picture(grid.name(script), figure)


if __name__ == "__main__":
    grid.launch(main)
