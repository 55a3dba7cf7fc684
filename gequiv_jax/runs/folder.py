"""The files of a run, on a local disk or in a bucket."""

import contextlib
import errno
import json
from collections.abc import Iterator
from typing import Any

import filelock

from gequiv_jax.runs import writing
from gequiv_jax.runs.description import Description
from gequiv_jax.runs.writing import PathLike

# What training writes. A new run claims these names, and no other output may take them.
_OWN = (
    "config.json", "checkpoints", "metrics.jsonl", "summary.json", "splits.csv", "curves.png",
    "filters.png", "tensorboard", ".lock",
)  # fmt: skip


def check_output(path: PathLike, kind: str, adopt: bool = False) -> None:
    """Refuses an output, anywhere, that would replace a file of a run or of the user's."""
    target = writing.resolved(path)
    for part in target, *target.parents:
        if part.name in _OWN and (part.parent / "checkpoints").exists():
            raise ValueError(f"{path} belongs to the run {part.parent}. Choose another output.")
    writing.check_replaceable(path, kind, adopt)


def write_output(path: PathLike, content: bytes, kind: str, adopt: bool = False) -> None:
    """`writing.write`, after `check_output`."""
    check_output(path, kind, adopt)
    writing.write(path, content, kind, adopt)


class RunFolder:
    """A work folder. Nothing in it depends on where it lies."""

    def __init__(self, workdir: PathLike) -> None:
        self.path = writing.resolved(workdir)

    @property
    def finished(self) -> bool:
        """Whether training reached its end."""
        return (self.path / "summary.json").exists()

    def write(self, name: str, content: bytes) -> None:
        """Replaces one of the files that make up the run."""
        assert name in _OWN
        writing.write(self.path / name, content, None)

    def _is_old_report(self, path: PathLike) -> bool:
        """Whether format 1, which wrote no receipts, may have left a file of ours here."""
        reports = "evaluation.json confusion.png accuracy_by_angle.png audit.json drift.png"
        names = *reports.split(), "model.jaxexport", "model.jaxexport.json"
        known = writing.resolved(path) in [self.path / name for name in names]
        return known and self.description().first_format == 1

    def check_output(self, path: PathLike, kind: str) -> None:
        """`check_output` for something made from the run, inside its folder or elsewhere."""
        check_output(path, kind, self._is_old_report(path))

    def write_output(self, path: PathLike, content: bytes, kind: str) -> None:
        """`write_output` for the same."""
        write_output(path, content, kind, self._is_old_report(path))

    def read_json(self, name: str) -> Any:
        """Reads a JSON file."""
        try:
            return json.loads((self.path / name).read_bytes())
        except ValueError as error:
            raise ValueError(f"{self.path / name} is damaged: {error}") from error

    def description(self) -> Description:
        """The content of `config.json`."""
        if not (self.path / "config.json").exists():
            raise FileNotFoundError(f"{self.path} is not a run folder: it has no config.json.")
        stored = self.read_json("config.json")
        try:
            return Description.from_json(stored)
        except ValueError as error:
            raise ValueError(f"Cannot use {self.path / 'config.json'}: {error}.") from error

    def stored_run(self) -> Description | None:
        """The run that the folder holds. If there is none, it must be free to start one."""
        if (self.path / "config.json").exists():
            return self.description()
        if present := [name for name in _OWN[:-1] if (self.path / name).exists()]:
            raise ValueError(f"{self.path} is not a run folder, and already holds {present[0]}.")
        return None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Creates the folder and, where files can be locked, keeps other runs out until we exit."""
        self.path.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            try:
                if writing.is_local(self.path):
                    stack.enter_context(filelock.FileLock(self.path / ".lock", blocking=False))
            except filelock.Timeout:
                raise ValueError(f"{self.path} is in use by a run that is still running.") from None
            except OSError as error:
                if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                    raise
            yield
