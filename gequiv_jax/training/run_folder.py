"""The files of a run, on a local disk or in a bucket."""

import contextlib
import io
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import filelock
from etils import epath

from gequiv_jax.training.config import LOCATION_FIELDS

FORMAT_VERSION = 1
PathLike = str | os.PathLike[str]
_OUTPUTS = (
    "checkpoints",
    "metrics.jsonl",
    "summary.json",
    "curves.png",
    "filters.png",
    "tensorboard",
)


def write_atomically(path: epath.Path, content: bytes) -> None:
    """Replaces a file in one move, so that a kill or a full disk leaves the old one."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    changed = [
        f"{name} is {stored['config'].get(name)!r} there and {value!r} here"
        for name, value in wanted["config"].items()
        if name not in LOCATION_FIELDS and stored["config"].get(name, value) != value
    ]
    if stored["data_fingerprint"] != wanted["data_fingerprint"]:
        changed.insert(
            0, f"the dataset's content differs from {stored['config']['dataset'] or 'the digits'}"
        )
    return changed


class RunFolder:
    """A work folder. Nothing in it depends on where it lies."""

    def __init__(self, workdir: PathLike) -> None:
        self.local = "://" not in os.fspath(workdir)
        self.path = epath.Path(
            os.path.abspath(os.path.expanduser(workdir)) if self.local else workdir
        )

    def write(self, name: str, content: str) -> None:
        """Replaces a text file."""
        write_atomically(self.path / name, content.encode())

    def write_json(self, name: str, value: Any) -> None:
        """Replaces a JSON file."""
        self.write(name, json.dumps(value, indent=2, ensure_ascii=False) + "\n")

    def write_figure(self, name: str, figure: Any) -> None:
        """Replaces a picture with a Matplotlib figure."""
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=110)
        write_atomically(self.path / name, buffer.getvalue())

    def read_json(self, name: str) -> Any:
        """Reads a JSON file."""
        try:
            return json.loads((self.path / name).read_bytes())
        except ValueError as error:
            raise ValueError(f"Cannot read {self.path / name}: {error}") from error

    def description(self) -> dict[str, Any]:
        """The content of `config.json`: settings, model, classes and preprocessing."""
        if not (self.path / "config.json").exists():
            raise FileNotFoundError(f"{self.path} is not a run folder: it has no config.json.")
        found = self.read_json("config.json")
        version = found.get("format_version") if isinstance(found, dict) else None
        if version is None:
            raise ValueError(f"{self.path} is not a run folder: its config.json is not ours.")
        if version != FORMAT_VERSION:
            raise ValueError(
                f"{self.path} has format version {version}, and this release reads "
                f"{FORMAT_VERSION}. Upgrade gequiv_jax."
            )
        return found

    def check_matches(self, description: Mapping[str, Any]) -> None:
        """Refuses a folder that holds anything but this same run."""
        if (self.path / "config.json").exists():
            if changed := _differences(self.description(), description):
                raise ValueError(
                    f"{self.path} holds a run with other settings: {'; '.join(changed)}. "
                    "Choose another workdir."
                )
        elif present := [name for name in _OUTPUTS if (self.path / name).exists()]:
            raise ValueError(f"{self.path} is not a run folder, and already holds {present[0]}.")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Creates the folder and, on a file system, keeps other runs out until we exit."""
        self.path.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            if self.local:
                try:
                    stack.enter_context(filelock.FileLock(self.path / ".lock", blocking=False))
                except filelock.Timeout:
                    raise ValueError(
                        f"{self.path} is in use by a run that is still running."
                    ) from None
            yield
