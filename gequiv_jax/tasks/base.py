"""What training and inference ask of a task."""

import abc
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from jax import Array

# `(outputs, targets)` to a mean loss, and other means to log by name.
Loss = Callable[[Array, Array], tuple[Array, Mapping[str, Array]]]
Scores = dict[str, float | None]
# A table, as a list of values for each heading.
Columns = dict[str, list[Any]]


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """One kind of target. The loop and the command know of targets only through this.

    Attributes:
        classes: The user's name for each of a model's outputs.
        facts: What `fit` found in the training targets.
        dense: Whether a model has outputs for each pixel.
        chief: The name of the chief score, which is the mean of `each`.
        wording: How a line gives that score: its title, and its format.
    """

    classes: Sequence[Any] = ()
    facts: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    dense: ClassVar[bool] = False
    chief: ClassVar[str] = "error"
    wording: ClassVar[tuple[str, str]] = "Test error", ".2%"

    def fit(self, targets: np.ndarray, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The `facts` of a new run, which it stores."""
        return {}

    def defaults(self) -> dict[str, Any]:
        """Settings that suit the task better than the usual ones."""
        return {}

    def model_fields(self) -> dict[str, Any]:
        """The fields of the model that follow from the targets."""
        return {"num_classes": len(self.classes)}

    def best_constant(self, targets: np.ndarray) -> np.ndarray | None:
        """The outputs `[K]` that have the least loss if they ignore the image, if that is known."""
        return None

    def examples(self, split: Any, settings: Mapping[str, Any]) -> Any:
        """What training draws its batches from, given its `Split`."""
        return split

    def kept(self, outputs: np.ndarray, masks: Iterator[np.ndarray]) -> np.ndarray:
        """All that the methods below need of a batch's outputs. They take this for `outputs`."""
        return outputs

    @abc.abstractmethod
    def loss(self, settings: Mapping[str, Any]) -> Loss:
        """The training loss, given the run's settings."""

    @abc.abstractmethod
    def each(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The chief score of each example, `[N]`."""

    def badness(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """For each example, 0 if it is right, and more the worse it is."""
        return self.each(outputs, targets)

    @abc.abstractmethod
    def scores(self, outputs: np.ndarray, targets: np.ndarray) -> Scores:
        """The figures of a whole split, by name. None stands for one that has no meaning there."""

    @abc.abstractmethod
    def remarks(self, outputs: np.ndarray, targets: np.ndarray) -> list[str]:
        """Lines that put the chief score in perspective."""

    def details(
        self, outputs: np.ndarray, targets: np.ndarray
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """What `evaluate` adds: entries of its report, and Matplotlib figures by file name."""
        return {}, {}

    @abc.abstractmethod
    def table(self, outputs: np.ndarray, probabilities: bool = False) -> Columns:
        """What is written of each example's prediction. The first column is its gist."""

    @abc.abstractmethod
    def truth(self, targets: np.ndarray) -> Columns:
        """The same of its target."""

    def report(
        self, outputs: np.ndarray, targets: np.ndarray, groups: np.ndarray | None = None
    ) -> dict[str, Any]:
        """The test scores, a 95% interval on the chief one, and the remarks."""
        from gequiv_jax.tasks import statistics

        return {
            **{f"test_{name}": value for name, value in self.scores(outputs, targets).items()},
            "interval": statistics.interval(self.each(outputs, targets), groups),
            "remarks": self.remarks(outputs, targets),
        }

    def headline(self, report: Mapping[str, Any], examples: int) -> str:
        """The line that gives the chief score of such a `report`."""
        title, form = self.wording
        line = f"{title}: {report[f'test_{self.chief}']:{form}} on {examples:,} images"
        if interval := report.get("interval"):
            line += f" (95% interval {interval[0]:{form}} to {interval[1]:{form}})"
        return line


def shown(value: float | None, form: str = ".3f") -> str:
    """A score in a line of text."""
    return "undefined" if value is None else format(value, form)
