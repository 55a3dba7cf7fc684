"""The command's defaults on volumes, beside the plain net with as many channels.

`--data` names `vessels`, MedMNIST's `vesselmnist3d.npz`, and `hippocampus`, a folder of scans.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from absl import app

from experiments import grid, report, runs

# Each row's data set, score, group, and number of seeds.
ROWS = [
    ("vessels", "auc", "o", 3),
    ("hippocampus", "dice", "p4z", 1),
    ("hippocampus", "dice", "o", 1),
    ("hippocampus", "dice", "z3", 1),
]


def measure(own: runs.Settings) -> runs.Record:
    """One run's test score, and the time of its whole process."""
    name, score, group, seed = own["set"], own["score"], own["group"], own["seed"]
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        timing = runs.command(run, runs.located(name), f"--group={group}", f"--seed={seed}")
        summary = json.loads((run / "summary.json").read_text())
    return {score: round(summary[f"test_{score}"], 4), "parameters": summary["parameters"]} | timing


def main() -> None:
    rows, found = [], {}
    for name, score, group, seeds in ROWS:
        label, own = f"{name} {group}", {"set": name, "score": score, "group": group}
        found |= grid.repeated("volumes", {label: own}, seeds, measure)
        if records := found.get(label):
            row = {"Set": name, "Group": f"`{group}`", "Seeds": len(records)}
            row["Parameters"] = f"{records[0]['parameters']:,}"
            scores = grid.spread(grid.values(records, score), 3)
            row["Test score"] = f"{'AUC' if score == 'auc' else 'Dice'} {scores}"
            row["Longest run, s"] = round(np.max(grid.values(records, "seconds")))
            rows.append(row | {"Cores": records[0]["cores"]})
    report.table("volumes", rows, "The time is that of the whole process.", grid.hardware(found))


if __name__ == "__main__":
    app.run(lambda _: main())
