"""What training and inference ask of a task."""

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jax import Array

# `(outputs, targets)` to a mean loss, and other means to log by name.
Loss = Callable[[Array, Array], tuple[Array, Mapping[str, Array]]]


class Task(abc.ABC):
    """One kind of target. The loop and the command know of targets only through this.

    Attributes:
        output_rank: The number of axes of a model's output for a batch.
        columns: What `predict` writes of each file, after its name.
    """

    output_rank: int
    columns: tuple[str, ...]

    @abc.abstractmethod
    def loss(self, settings: Mapping[str, Any]) -> Loss:
        """The training loss, given the run's settings."""

    @abc.abstractmethod
    def scores(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        """The figures of a whole split, by name. "error" is among them, and lower is better."""

    @abc.abstractmethod
    def details(
        self, outputs: np.ndarray, targets: np.ndarray, classes: Sequence[Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """What `evaluate` adds: entries of its report, and Matplotlib figures by file name."""

    @abc.abstractmethod
    def headlines(self, scores: Mapping[str, float], examples: int) -> list[str]:
        """Lines that tell a person the test scores, the chief one first."""

    @abc.abstractmethod
    def rows(self, outputs: np.ndarray, classes: Sequence[Any]) -> Iterator[Sequence[Any]]:
        """The values of `columns` for each example."""
