"""Tasks: what the targets are, how they are learnt and scored, and what is written of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from gequiv_jax.tasks.base import Loss, Task
from gequiv_jax.tasks.classify import Classify, cross_entropy
from gequiv_jax.tasks.multilabel import Multilabel
from gequiv_jax.tasks.regress import Regress
from gequiv_jax.tasks.segment import Segment

TASKS: dict[str, type[Task]] = {
    "classify": Classify, "multilabel": Multilabel, "regress": Regress, "segment": Segment,
}  # fmt: skip

__all__ = [
    "TASKS", "Classify", "Loss", "Multilabel", "Regress", "Segment", "Task", "cross_entropy", "get",
]  # fmt: skip


def get(
    name: str | None, classes: Sequence[Any] = (), facts: Mapping[str, Any] | None = None
) -> Task:
    """The task of this name in `TASKS`, with these attributes."""
    if name is None or name not in TASKS:
        raise ValueError(f"Expected a task among {', '.join(TASKS)}, got {name!r}.")
    return TASKS[name](classes, facts or {})
