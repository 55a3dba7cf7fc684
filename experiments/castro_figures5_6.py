"""Castro et al.'s Figures 5 (svhn) and 6 (sins10): accuracy against the regularised blocks."""

from absl import flags

from experiments import grid, protocols, report

_DATASET = flags.DEFINE_string("dataset", "cifar10", "the paper's are svhn and sins10")
STRATEGIES = "hard", "decay", "align", "comp"


def main() -> None:
    base, script = protocols.castro(_DATASET.value), f"castro_figures5_6_{_DATASET.value}"
    counts = grid.choose((2, 3, 4, 5), (2, 4))
    settings = {"baseline": base | {"strategy": "baseline", "blocks": 2}}
    settings |= {
        f"{s} {n}": base | protocols.prior(s) | {"blocks": n} for s in STRATEGIES for n in counts
    }
    found = grid.run(script, settings, seeds=grid.choose(5, 3))
    baseline = {f"baseline {n}": found["baseline"] for n in counts if "baseline" in found}
    accuracies = grid.series(found | baseline, ("baseline", *STRATEGIES), counts, "accuracy")
    grid.table(script, grid.across(accuracies, "Strategy", "{} blocks"), found, "Test accuracy, %.")
    figure = grid.lines(
        accuracies, xlabel="regularised blocks", ylabel="accuracy (%)", xticks=counts
    )
    report.picture(grid.name(script), figure)


if __name__ == "__main__":
    grid.launch(main)
