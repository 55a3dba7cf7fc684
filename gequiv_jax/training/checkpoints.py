"""Orbax checkpoints of the state and of the progress through a run."""

import functools
from typing import Any

import jax
import numpy as np

from gequiv_jax.training.run_folder import RunFolder
from gequiv_jax.training.step import State


class Checkpoints:
    """The two latest checkpoints of a run. Each appears whole or not at all."""

    def __init__(self, folder: RunFolder, read_only: bool = False) -> None:
        self.path, self.read_only = folder.path / "checkpoints", read_only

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

    def save(self, state: State, progress: dict[str, Any]) -> None:
        """Saves from every process. Refuses weights that are not finite."""
        import orbax.checkpoint as ocp

        state = jax.device_get(state)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise FloatingPointError(f"The weights turned NaN or infinite by step {state.step}.")
        # Numbered leaves, so that the format does not depend on how optax names its states.
        optimizer = {f"{i:05}": leaf for i, leaf in enumerate(jax.tree.leaves(state.opt_state))}
        tree = {**state.variables, "optimizer": optimizer, "step": state.step}
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(tree), progress=ocp.args.JsonSave(progress)
        )
        try:
            self._manager.save(int(state.step), args=items, force=True)
        except (OSError, ValueError) as error:
            raise OSError(
                f"Cannot save a checkpoint in {self.path}; earlier ones are intact: {error}"
            ) from error

    def read(self) -> tuple[dict[str, Any], dict[str, Any]] | None:
        """The latest tree of NumPy arrays and its progress, or None if there is no checkpoint."""
        if not self.path.exists() or (step := self._manager.latest_step()) is None:
            return None
        import orbax.checkpoint as ocp

        items = ocp.args.Composite(
            state=ocp.args.StandardRestore(), progress=ocp.args.JsonRestore()
        )
        found = self._manager.restore(step, args=items)
        return found["state"], found["progress"]

    def restore(self, optimizer: Any) -> tuple[State, dict[str, Any]] | None:
        """The latest state, for any number of devices, and its progress."""
        if (found := self.read()) is None:
            return None
        tree, progress = found
        structure = jax.tree.structure(jax.eval_shape(optimizer.init, tree["params"]))
        opt_state = jax.tree.unflatten(structure, jax.tree.leaves(tree["optimizer"]))
        return State(
            np.asarray(tree["step"], np.int32), tree["params"], tree["batch_stats"], opt_state
        ), progress
