"""The recipes that go past the papers on rotated MNIST. They have one protocol, the full one."""

from absl import flags

from experiments import grid
from gequiv_jax.training import RECIPES

NAMES = "rotmnist_small", "rotmnist_best"


def main() -> None:
    found = grid.run("rotmnist", {n: RECIPES[n] for n in NAMES}, 3, facts=["train_seconds"])
    rows = [
        {
            "Recipe": f"`{label}`",
            "Parameters": f"{records[0].get('parameters', 0):,}",
            "Error, %": grid.spread(grid.values(records)),
            "Training, minutes": f"{grid.values(records, 'train_seconds').mean() / 60:.0f}",
        }
        for label, records in found.items()
    ]
    grid.table("rotmnist", rows, found, "12,000 training and 50,000 test digits.")


if __name__ == "__main__":
    flags.FLAGS.set_default("protocol", "full")
    grid.launch(main)
