"""Castro et al.'s Table I: test accuracy of each strategy, at the best lambda of the search."""

from absl import flags

from experiments import grid, protocols
from gequiv_jax.models import STRATEGIES

_DATASETS = flags.DEFINE_list("datasets", ["cifar10"], "of cifar10, cifar100, svhn and sins10")
# The published top-1 accuracies, in the order of `STRATEGIES`, by data set and number of blocks.
PUBLISHED = {
    ("cifar10", 2): (91.88, 92.04, 92.43, 92.07, 92.10, 91.66, 91.86),
    ("cifar100", 2): (69.45, 69.99, 70.48, 69.86, 70.38, 69.63, 69.64),
    ("svhn", 2): (94.53, 94.93, 94.77, 94.64, 94.84, 93.99, 94.12),
    ("svhn", 4): (94.53, 95.48, 95.45, 95.11, 95.73, 93.76, 93.92),
    ("sins10", 2): (93.20, 93.54, 93.40, 93.28, 93.57, 92.54, 92.66),
    ("sins10", 4): (93.20, 93.86, 94.01, 93.55, 94.03, 91.37, 92.17),
}


def main() -> None:
    settings, published = {}, {}
    for (dataset, blocks), accuracies in PUBLISHED.items():
        for strategy, accuracy in zip(STRATEGIES, accuracies, strict=True):
            if dataset in _DATASETS.value:
                label = f"{dataset}, {blocks} blocks, {strategy}"
                settings[label] = (
                    protocols.castro(dataset) | protocols.prior(strategy) | {"blocks": blocks}
                )
                published[label] = f"{accuracy:.2f}"
    found = grid.run("castro_table1", settings, seeds=grid.choose(5, 3))
    rows = [
        {
            "Data, strategy": label,
            "λ": records[0]["settings"].get("penalty_weight", ""),
            "Top-1, %": grid.spread(grid.values(records, "accuracy")),
            "Top-5, %": grid.spread(grid.values(records, "top5_accuracy")),
            "Measure": grid.spread(grid.values(records, "equivariance_measure"), 3),
            "Published top-1": published[label],
        }
        for label, records in found.items()
    ]
    grid.table("castro_table1", rows, found, "Test accuracy.")


if __name__ == "__main__":
    grid.launch(main)
