"""Runs a command, and turns a user's mistake into one line."""

import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any

from gequiv_jax import __version__, training
from gequiv_jax.cli import flags, process


def _train(workdir: str, recipe: str = "digits", distributed: bool = False, **given: Any) -> int:
    hosts = [given.pop(name, None) for name in ("coordinator", "num_processes", "process_id")]
    config = training.from_recipe(recipe, **given)
    if distributed or hosts != [None] * 3:
        process.join_hosts(*hosts)
    try:
        summary = training.train_and_evaluate(config, workdir)
    except training.Interrupted as stop:
        print(f"gequiv: {stop}", file=sys.stderr)
        return 128 + stop.number
    print(f"Run folder: {workdir} ({summary['parameters']:,} parameters)")
    print(f"Test error: {summary['test_error']:.2%} on {summary['examples']['test']:,} images")
    print(f"Invariance error: {summary['invariance_error']:.1e} (relative, under quarter turns)")
    return 0


def _evaluate(workdir: str, dataset: str | None = None) -> int:
    report = training.evaluate_run(workdir, dataset)
    accuracy = report["accuracy_by_angle"]
    print(f"Test error: {report['test_error']:.2%} on {report['examples']:,} images")
    print(f"Top-5 error: {report['test_top5_error']:.2%}")
    print(f"Accuracy over {len(accuracy)} angles: {min(accuracy):.2%} to {max(accuracy):.2%}")
    print(f"Wrote evaluation.json, confusion.png and accuracy_by_angle.png in {workdir}")
    return 0


def _predict(workdir: str, input: list[str], output: str) -> int:
    print(f"Wrote {training.predict_files(workdir, input, output):,} predictions to {output}")
    return 0


def _audit(workdir: str, group: str | None = None) -> int:
    print(training.audit_run(workdir, group))
    print(f"Wrote audit.json and drift.png in {workdir}")
    return 0


def _export(workdir: str, output: str | None = None) -> int:
    path = training.export_run(workdir, output)
    print(f"Wrote {path}, and its classes and input format to {path.name}.json")
    return 0


_RUNNERS: dict[str, Callable[..., int]] = {
    "train": _train, "evaluate": _evaluate, "predict": _predict, "audit": _audit, "export": _export,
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
    try:
        if command not in _RUNNERS:
            raise ValueError(f"Expected a command among {', '.join(_RUNNERS)}, got {command!r}.")
        given = flags.parse(command, arguments)
        for chatty in "absl", "tifffile":
            logging.getLogger(chatty).setLevel(logging.CRITICAL)
        process.tune(cpu_devices=command in ("train", "evaluate", "predict"))
        return _RUNNERS[command](**given)
    except (ValueError, OSError, FloatingPointError) as error:
        print("gequiv: error:", *str(error).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("gequiv: Interrupted.", file=sys.stderr)
        return 130


def program() -> int:
    """`main` as a process of its own."""
    process.restart_with_tuned_malloc()
    return main()
