"""Orbax checkpoints of the weights, the optimiser and the progress through a run."""

import functools
import hashlib
import json
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util

from gequiv_jax.runs import migrations
from gequiv_jax.runs.folder import RunFolder


class Checkpoint(NamedTuple):
    """A run at one step, in NumPy arrays. The `optimizer`'s are named, as "mu/conv0/kernel"."""

    step: int
    variables: dict[str, Any]
    optimizer: dict[str, Any]
    progress: dict[str, Any]


def _checksum(tree: dict[str, Any], progress: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(progress, sort_keys=True).encode())
    for path, leaf in sorted(traverse_util.flatten_dict(tree).items()):
        digest.update(repr((path, np.shape(leaf))).encode())
        digest.update(np.ascontiguousarray(leaf).data)
    return digest.hexdigest()


class Checkpoints:
    """The two latest checkpoints of a run. Each appears whole or not at all."""

    def __init__(self, folder: RunFolder, read_only: bool = False) -> None:
        self.folder, self.path, self.read_only = folder, folder.path / "checkpoints", read_only

    @functools.cached_property
    def _manager(self) -> Any:
        import orbax.checkpoint as ocp  # slow to load, and not needed before the first save

        options = ocp.CheckpointManagerOptions(
            max_to_keep=2,
            enable_async_checkpointing=False,
            create=not self.read_only,
            cleanup_tmp_directories=not self.read_only,
        )
        return ocp.CheckpointManager(self.path, options=options)

    def save(self, checkpoint: Checkpoint) -> None:
        """Saves from every process. Refuses weights that are not finite."""
        import orbax.checkpoint as ocp

        step, variables, optimizer, progress = checkpoint
        named = traverse_util.unflatten_dict(optimizer, sep="/")
        tree = {**variables, "optimizer": named, "step": np.asarray(step, np.int32)}
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
            raise FloatingPointError(f"The weights turned NaN or infinite by step {step}.")
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(tree),
            progress=ocp.args.JsonSave(progress | {"checksum": _checksum(tree, progress)}),
        )
        try:
            self._manager.save(step, args=items, force=True)
        except (OSError, ValueError) as error:
            raise OSError(
                f"Cannot save a checkpoint in {self.path}; earlier ones are intact: {error}"
            ) from error

    def _read(self, step: int) -> Checkpoint:
        import orbax.checkpoint as ocp

        wanted = {"state": ocp.args.StandardRestore(), "progress": ocp.args.JsonRestore()}
        found = self._manager.restore(step, args=ocp.args.Composite(**wanted))
        tree, progress = found["state"], found["progress"]
        optimizer = traverse_util.flatten_dict(tree["optimizer"], sep="/")
        if "00000" in optimizer:
            optimizer = migrations.optimizer_from_1(optimizer, tree["params"])
        elif progress.pop("checksum") != _checksum(tree, progress):
            raise ValueError("its content does not match its checksum")
        variables = {name: tree[name] for name in ("params", "batch_stats")}
        return Checkpoint(int(tree["step"]), variables, optimizer, progress)

    def latest(self) -> Checkpoint | None:
        """The latest checkpoint, if there is one. A finished run must have that of its end."""
        finished, found = self.folder.finished, None
        try:
            if self.path.exists() and (step := self._manager.latest_step()) is not None:
                found = self._read(step)
        except Exception as error:  # Orbax and TensorStore raise many types
            raise ValueError(
                f"The latest checkpoint in {self.path} is damaged ({str(error)[:150]}). Restore it "
                "from a copy; or delete it and any summary.json, and train again to resume from "
                "the one before."
            ) from error
        epochs = len(found.progress["history"]) if found else 0
        if finished and epochs != self.folder.read_json("summary.json")["epochs"]:
            raise ValueError(
                f"The last checkpoint of the finished run {self.folder.path} is missing. Restore "
                "it from a copy; or delete summary.json, and train again to resume from epoch "
                f"{epochs}."
            )
        return found
