"""A few hundred labels: the default command beside fine-tuning in torch, and from scratch.

Every side is a whole process on the same files. `--data` names folders of class folders.
"""

import itertools
import json
import tempfile
from pathlib import Path

import numpy as np
from absl import app, flags

import gequiv_jax as gx
from experiments import grid, report, runs

_PEERS = flags.DEFINE_string("peers", None, "a Python with torch, safetensors and huggingface_hub")
# Each set's test images, the side that the default gives it, and its numbers of labels.
SETS = {
    "eurosat": (1000, 64, (300, 2000)),
    "galaxies": (600, 128, (300,)),
    "solar": (600, 128, (300,)),
}
SIDES = "torch", "default", "scratch"


def lay_out(source: Path, target: Path, tests: int, labels: int, seed: int) -> None:
    """Links a fixed test split, and `labels` other images drawn by the seed."""
    files = sorted(source.glob("*/*"))
    order = np.random.default_rng(0).permutation(len(files))
    drawn = np.random.default_rng(100 + seed).permutation(order[tests:])[:labels]
    for split, rows in ("test", order[:tests]), ("train", drawn):
        for file in (files[row] for row in rows):
            (target / split / file.parent.name).mkdir(parents=True, exist_ok=True)
            (target / split / file.parent.name / file.name).symlink_to(file.resolve())


def measure(own: runs.Settings) -> runs.Record:
    """One run's test error and time."""
    name, labels, side, seed = own["set"], own["labels"], own["side"], own["seed"]
    tests, size, _ = SETS[name]
    with tempfile.TemporaryDirectory() as folder:
        data, run = Path(folder, "data"), Path(folder, "run")
        lay_out(Path(runs.located(name)), data, tests, labels, seed)
        if side == "torch":
            script, epochs = (
                Path(__file__).with_name("finetuning_peer.py"),
                30 if labels < 1000 else 12,
            )
            printed, timing = runs.timed(_PEERS.value, script, data, size, epochs, seed)
            return json.loads(printed) | timing
        own = ["--group=p4m", f"--seed={seed}", *["--pretrained=none"] * (side == "scratch")]
        timing = runs.command(run, data, *own)
        summary = json.loads((run / "summary.json").read_text())
        found = {"error": summary["test_error"], "train_error": summary["train_error"], **timing}
        images, truth = gx.data.load(data).test.take()
        if side == "default":
            guesses = gx.load(run, views="canonical")(images).argmax(1)
            found["one_view_error"] = float((guesses != truth).mean())
        change = gx.diagnostics.equivariance_error(
            gx.load(run), images[:4], "p4m", outputs="invariant"
        )
        return found | {"invariance_error": change}


def main() -> None:
    settings = {
        f"{name} {labels} {side}": {"set": name, "labels": labels, "side": side}
        for name, (*_, counts) in SETS.items()
        for labels, side in itertools.product(counts, SIDES)
    }
    found = grid.repeated("finetuning", settings, 3, measure)
    rows = []
    for label, records in found.items():
        name, labels, side = label.split()
        times = [r["seconds"] for r in records if "seconds" in r]
        row = {"Set": name, "Labels": labels, "Side": side, "Seeds": len(records)}
        row["Error, %"] = grid.spread(grid.values(records), 1)
        if side != "scratch":
            row["One view, %"] = grid.spread(grid.values(records, "one_view_error"), 1)
        rows.append(row | {"Time, s": grid.spread(np.array(times), 0) if times else ""})
    report.table(
        "finetuning", rows, "Test error, and the time of the whole process.", grid.hardware(found)
    )


if __name__ == "__main__":
    app.run(lambda _: main())
