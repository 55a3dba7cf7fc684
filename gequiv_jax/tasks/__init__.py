"""Tasks: what the targets are, how they are learnt and scored, and what is written of them."""

from gequiv_jax.tasks.base import Loss, Task
from gequiv_jax.tasks.classify import Classify, cross_entropy

TASKS: dict[str, Task] = {"classify": Classify()}

__all__ = ["TASKS", "Classify", "Loss", "Task", "cross_entropy", "get"]


def get(name: str | None) -> Task:
    """The task of this name in `TASKS`."""
    if name is None or name not in TASKS:
        raise ValueError(f"Expected a task among {', '.join(TASKS)}, got {name!r}.")
    return TASKS[name]
