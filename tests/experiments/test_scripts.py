import importlib
import json
import re
from pathlib import Path

import numpy as np
import pytest
from absl import flags
from absl.testing import flagsaver

import gequiv_jax as gx
from experiments import grid, protocols, report, runs
from experiments.speed import timing
from experiments.whitening import whitened
from gequiv_jax.data import digits
from gequiv_jax.data.dataset import Part, Source
from gequiv_jax.runs.config import USUAL
from gequiv_jax.training import builders
from tests.support import assert_close, shape_image

RESULTS = Path(report.__file__).with_name("results")
TABLES = "singh_table2 singh_table3 castro_figure4 castro_table1 castro_figures5_6 rotmnist eurosat"
TABLES += " singh_figure2 readouts"
SCRIPTS = {name: importlib.import_module(f"experiments.{name}") for name in TABLES.split()}


@pytest.fixture(autouse=True)
def workdir(tmp_path):
    flags.FLAGS.mark_as_parsed()
    with flagsaver.flagsaver(workdir=str(tmp_path)):
        yield


@pytest.mark.parametrize("protocol", ["reduced", "full"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_every_row_is_a_valid_model_and_reaches_the_table(name, protocol, tmp_path, monkeypatch):
    def train(settings, **_):
        builders.model_spec(gx.training.Config(**settings).filled(**USUAL))
        figures = "error top5_error shifted_error train_seconds equivariance_measure"
        names = *figures.split(), "equivariance_measure_noise"
        return dict.fromkeys(names, (0.4, 0.6)[settings["seed"]]), tmp_path

    (tmp_path / "metrics.jsonl").write_text('{"epoch": 1, "train_loss": 1}')
    monkeypatch.setattr(runs, "train", train)
    monkeypatch.setattr(report, "published", lambda _: [])
    with flagsaver.flagsaver(protocol=protocol, seeds=2):
        SCRIPTS[name].main()
    (table,) = tmp_path.glob("*.md")
    rows = [line for line in table.read_text().splitlines()[2:] if line.startswith("|")]
    assert rows and all(re.search(r"\| 50\.0+ ± 14\.1", row) for row in rows)


def test_table_one_trains_on_small_sins_files_and_keeps_finished_runs(tmp_path, xla):
    random, labels = np.random.default_rng(0), np.arange(30, dtype=np.uint8) % 6
    images = np.stack([shape_image(label % 3, random, 96) for label in labels])
    images.transpose(0, 3, 1, 2).tofile(tmp_path / "X.bin")
    labels.tofile(tmp_path / "y.bin")
    small = json.dumps({"epochs": 1, "width": 1 / 16, "batch_size": 7, "image_size": 32})
    options = {"datasets": ["sins10"], "data": [f"sins10={tmp_path}"], "only": ["4 blocks, hard"]}
    with flagsaver.flagsaver(seeds=1, set=small, **options):
        SCRIPTS["castro_table1"].main()
        (summary,) = tmp_path.glob("runs/*/summary.json")
        written = summary.stat().st_mtime_ns
        SCRIPTS["castro_table1"].main()
    assert summary.stat().st_mtime_ns == written
    images, labels = gx.data.load(tmp_path, image_size=32).test.take()
    logits = gx.load(summary.parent)(images)
    best, five = 100 * np.mean([logits.argmax(1) == labels, logits.argmin(1) != labels], 1)
    row = (tmp_path / "castro_table1_reduced.md").read_text().splitlines()[2]
    assert row == f"| sins10, 4 blocks, hard |  | {best:.2f} | {five:.2f} | 1.000 | 93.86 |"


def test_published_runs_are_skipped_and_new_ones_published_at_once(tmp_path, monkeypatch):
    trained = []

    def train(settings, **_):
        trained.append(settings)
        return {"settings": settings, "error": len(report.published("x_reduced"))}, tmp_path

    monkeypatch.setattr(report, "_ROOT", tmp_path)
    monkeypatch.setattr(runs, "train", train)
    with flagsaver.flagsaver(publish=True):
        grid.run("x", {"a": {"epochs": 1}}, 1)
        found = grid.run("x", {"a": {"epochs": 1}, "b": {"epochs": 2}}, 2)
    assert len(trained) == 4
    assert [[r["error"] for r in found[label]] for label in "ab"] == [[0, 2], [1, 3]]
    with flagsaver.flagsaver(seeds=1):
        assert grid.run("x", {"a": {"epochs": 1}}, 2) == {"a": found["a"]}


@pytest.mark.parametrize("results", sorted(RESULTS.glob("*.jsonl")), ids=lambda path: path.stem)
def test_the_manual_shows_every_published_run(results, tmp_path):
    name, _, protocol = re.sub("_(full|reduced)$", r" \1", results.stem).partition(" ")
    with flagsaver.flagsaver(protocol=protocol or "full", only=["^$"]):
        importlib.import_module(f"experiments.{name}").main()
    table = (tmp_path / f"{results.stem}.md").read_text()
    assert table in (RESULTS.parents[1] / "docs/results.md").read_text()


def test_a_prior_takes_the_lambda_with_the_least_mean_error(monkeypatch):
    found = [("decay", 1, 0.1), ("decay", 1, 0.5), ("decay", 2, 0.2), ("align", 3, 0.0)]
    records = [{"settings": {"strategy": s, "penalty_weight": w}, "error": e} for s, w, e in found]
    records.append({"settings": {"strategy": "decay", "penalty_weight": 4}, "diverged": True})
    monkeypatch.setattr(report, "published", lambda _: records)
    assert protocols.prior("decay") == {"strategy": "decay", "penalty_weight": 2}
    assert protocols.prior("comp") == {"strategy": "comp"}


@pytest.mark.parametrize("strategy", SCRIPTS["castro_figure4"].SOFT)
def test_a_default_lambda_raised_the_measure_and_cost_under_a_point(strategy):
    search = report.published("castro_figure4_reduced")
    label = f"{strategy} {gx.models.STRATEGIES[strategy].penalty_weight}"
    plain, soft = ([r for r in search if r["row"] == row] for row in ("baseline", label))
    measure = "equivariance_measure"
    assert grid.values(soft, measure).min() > grid.values(plain, measure).max()
    assert grid.values(soft).mean() < grid.values(plain).mean() + 1


def test_spare_digits_are_in_neither_split_of_rotated_mnist(monkeypatch):
    numbered = Source({"train": Part(np.zeros((70_000, 28, 28, 1), np.uint8), np.arange(70_000))})
    monkeypatch.setattr(runs.sources, "read", lambda *_: numbered)
    monkeypatch.setattr(digits, "rotate_randomly", lambda images, _: images)
    used = [part.labels for part in digits.rotated_mnist(numbered, 3).parts.values()]
    everything = np.concatenate([*used, runs.spare_digits("mnist", 3).labels])
    assert sorted(everything) == list(range(70_000))


def test_whitening_decorrelates_and_commutes_with_turns(tmp_path):
    x = np.random.default_rng(0).standard_normal((2000, 4, 4, 2)).cumsum(1).cumsum(2)
    test = np.stack([x[0], np.rot90(x[0]), x[0, ::-1]])
    np.savez(
        tmp_path / "a.npz", x_train=x, y_train=np.arange(2000) % 2, x_test=test, y_test=[0] * 3
    )
    dataset = whitened(gx.data.load(tmp_path / "a.npz"))
    upright, turned, mirrored = dataset.test.take()[0]
    assert_close((turned, mirrored), (np.rot90(upright), upright[::-1]))
    white = dataset.train.take()[0]
    before, after = (np.corrcoef(v[:, 1:].ravel(), v[:, :-1].ravel())[0, 1] for v in (x, white))
    assert abs(after) < 0.3 < 0.7 < before


def test_timers_alternate_and_give_medians():
    samples = iter([1, 10, 2, 20, 9, 90])
    assert timing.interleave(dict.fromkeys("ab", samples.__next__), 3) == {"a": 2, "b": 20}
