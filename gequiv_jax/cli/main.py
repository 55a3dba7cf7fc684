"""Runs a command, and turns a user's mistake into one line."""

import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from gequiv_jax import __version__, inference, training
from gequiv_jax.cli import flags, process
from gequiv_jax.runs.config import Config

# What the user can mend. Any other error is ours, or a library's.
_MISTAKES = ValueError, OSError, FloatingPointError, MemoryError


def _headline(report: dict[str, Any], examples: int) -> str:
    from gequiv_jax import tasks

    return tasks.get(report.get("task", "classify")).headline(report, examples)


def _train(workdir: str, distributed: bool = False, **given: Any) -> int:
    hosts = [given.pop(name, None) for name in ("coordinator", "num_processes", "process_id")]
    config = (
        training.from_recipe(given["recipe"], **given) if "recipe" in given else Config(**given)
    )
    if distributed or hosts != [None] * 3:
        process.join_hosts(*hosts)
    try:
        summary = training.train_and_evaluate(config, workdir)
    except training.Interrupted as stop:
        print(f"gequiv: {stop}", file=sys.stderr)
        return 128 + stop.number
    print(f"Run folder: {workdir} ({summary['parameters']:,} parameters)")
    examples, crossed = summary["examples"]["test"], summary.get("cross_validation", {})
    for remark in summary.get("remarks", ()):
        print(remark)
    if crossed and examples:
        print(
            "Cross-validated.", _headline(crossed | {"task": summary["task"]}, crossed["examples"])
        )
    elif crossed:
        print(f"The test scores are means over {len(crossed['folds'])} folds.")
    print(_headline(summary, examples or crossed["examples"]))
    print(f"Invariance error: {summary['invariance_error']:.1e} (relative, under quarter turns)")
    return 0


def _evaluate(workdir: str, **given: Any) -> int:
    report = training.evaluate_run(workdir, **given)
    print(f"Scored {report['dataset']}: {report['split']}")
    notes = (f"Note: {note}" for note in report["notes"])
    print(*notes, _headline(report, report["examples"]), *report["remarks"], sep="\n")
    for row in [row for row in report.get("by_class", ()) if "recall" in row][:30]:
        shares = (f"{k} {row[k]:.1%}" for k in ("recall", "precision") if row[k] is not None)
        print(f"  {row['class']}: {row['examples']:,} images", *shares, sep=", ")
    if accuracy := report.get("accuracy_by_angle"):
        print(f"Accuracy over {len(accuracy)} angles: {min(accuracy):.2%} to {max(accuracy):.2%}")
    print(f"Wrote evaluation.json, test_predictions.csv and pictures in {report['folder']}")
    return 0


def _predict(workdir: str, input: list[str], output: str, **given: Any) -> int:
    count = training.predict_files(workdir, input, output, **given)
    print(f"Wrote the predictions for {count:,} image{'s' * (count != 1)} to {output}")
    return 0


def _embed(input: list[str], output: str, **given: Any) -> int:
    count, size = inference.embed_files(input, output, **given).shape
    print(f"Wrote {count:,} vectors of {size:,} numbers to {output}")
    return 0


def _moments(input: list[str], output: str, **given: Any) -> int:
    print(f"Wrote {inference.measure_objects(input, output, **given):,} objects to {output}")
    return 0


def _audit(workdir: str, **given: Any) -> int:
    print(training.audit_run(workdir, **given))
    print(f"Wrote audit.json and drift.png in {workdir}")
    return 0


def _export(workdir: str, **given: Any) -> int:
    path = training.export_run(workdir, **given)
    beside = f", and its classes and input format to {path.name}.json"
    print(f"Wrote {path}{beside * (path.suffix.lower() != '.onnx')}")
    return 0


_RUNNERS: dict[str, Callable[..., int]] = {
    "train": _train, "evaluate": _evaluate, "predict": _predict, "embed": _embed,
    "moments": _moments, "audit": _audit, "export": _export,
}  # fmt: skip


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `gequiv` with these arguments, and returns its exit status."""
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command == "--version":
        print(__version__)
        return 0
    if command == "help" or {command, *arguments} & {"--help", "-h", "--helpfull", "--helpshort"}:
        print(flags.usage(command if command in _RUNNERS else None))
        return 0
    traceback = False
    try:
        if command not in _RUNNERS:
            raise ValueError(f"Expected a command among {', '.join(_RUNNERS)}, got {command!r}.")
        given = flags.parse(command, arguments)
        traceback = given.pop("traceback", False)
        for chatty in "absl", "tifffile", "matplotlib", "asyncio":
            logging.getLogger(chatty).setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", module="PIL")
        alone = not (given.get("distributed") or given.get("coordinator"))
        process.tune(cpu_devices=command in ("train", "evaluate", "predict", "embed"), cache=alone)
        return _RUNNERS[command](**given)
    except Exception as error:
        if traceback:
            raise
        words = str(error).split()
        if not isinstance(error, _MISTAKES):
            words = [f"{type(error).__name__}:", *words[:100], "(--traceback shows where)"]
        print("gequiv: error:", *words, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("gequiv: Interrupted.", file=sys.stderr)
        return 130


def program() -> int:
    """`main` as a process of its own."""
    if sys.argv[1:2] != ["predict"]:  # it must give memory back, to make room for a scene's mask
        process.restart_with_tuned_malloc()
    return main()
