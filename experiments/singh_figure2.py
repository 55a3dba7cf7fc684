"""Singh and Singh's Figure 2: validation error against moment order, and the training curves."""

import json

from experiments import grid, protocols, report
from gequiv_jax import orim
from gequiv_jax.diagnostics import plots


def main() -> None:
    base = protocols.singh_mnist() | {"validation_fraction": 1 / 6}
    orders = grid.choose(range(1, 13), (1, 5, 9))
    settings = {
        f"{f} {n}": base | {"readout": f, "order": n} for f in orim.FAMILIES for n in orders
    }
    found = grid.run("singh_figure2", settings, seeds=grid.choose(3, 1), tuning=True)
    series = {
        family: {n: 100 * grid.values(found[k]) for n in orders if (k := f"{family} {n}") in found}
        for family in orim.FAMILIES
    }
    rows = [
        {"Family": f} | {f"Order {n}": grid.spread(v) for n, v in s.items()}
        for f, s in series.items()
    ]
    grid.table("singh_figure2", rows, found, "Validation error, %.")
    figure = grid.lines(series, xlabel="order", ylabel="validation error (%)")
    report.picture(grid.name("singh_figure2"), figure)
    lines = (grid.train(base, 0)[1] / "metrics.jsonl").read_text().splitlines()
    report.picture(grid.name("singh_figure2_curves"), plots.curves(list(map(json.loads, lines))))


if __name__ == "__main__":
    grid.launch(main)
