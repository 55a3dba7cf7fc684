"""Singh and Singh's Figure 2: validation error against moment order, and the training curves."""

import json

from matplotlib.figure import Figure

from experiments import grid, protocols, report
from gequiv_jax import orim


def main() -> None:
    orders, settings = grid.choose(range(1, 13), (1, 5, 9)), {}
    for name, family in orim.FAMILIES.items():
        base = protocols.singh_mnist() | {"readout": name}
        # At the paper's order these are the runs of Table II.
        settings |= {
            f"{name} {n}": base | {"order": None if n == family.usual_order else n} for n in orders
        }
    found = grid.run("singh_figure2", settings, seeds=grid.choose(3, 1), split="validation")
    errors = grid.series(found, orim.FAMILIES, orders)
    rows = grid.across(errors, "Family", "Order {}")
    grid.table("singh_figure2", rows, found, "Error on 8,000 validation digits, %.")
    left, right = Figure(figsize=(10, 3.6), layout="constrained").subplots(1, 2)
    grid.lines(errors, left, xlabel="order", ylabel="validation error (%)")
    for readout in "cohen", *orim.FAMILIES:
        _, folder = grid.train(
            protocols.singh_mnist() | {"readout": readout}, 0, split="validation"
        )
        history = list(map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()))
        curve = [(row["epoch"], row["train_loss"]) for row in history]
        right.semilogy(*zip(*curve, strict=True), label=readout)
    right.set(xlabel="epoch", ylabel="training loss")
    right.legend(fontsize=8)
    report.picture(grid.name("singh_figure2"), right.figure)


if __name__ == "__main__":
    grid.launch(main)
