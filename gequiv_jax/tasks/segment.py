"""A class for each pixel, or numbered objects."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from gequiv_jax import groups
from gequiv_jax.data.crops import Crops
from gequiv_jax.data.masks import OBJECT_CLASSES
from gequiv_jax.tasks import objects
from gequiv_jax.tasks.base import Columns, Loss, Scores, Task, shown


class Segment(Task):
    """Logits `[N, H, W, K]` for each pixel, learnt on crops at full resolution.

    Where the masks number objects, the classes are their background, edge and middle. Scores are
    means over the images. An image's IoU is the mean over the classes but the first that are in
    its mask or its prediction, and 1 if none is. So is its Dice score.
    """

    dense = True
    chief = "iou"
    wording = "Test IoU", ".3f"

    @property
    def has_objects(self) -> bool:
        """Whether masks number objects."""
        return tuple(self.classes) == OBJECT_CLASSES

    def defaults(self) -> dict[str, Any]:
        # A class may depend on its size, brightness or handedness; being an object does not.
        augment = "flip,rotate,affine,brightness" if self.has_objects else "none"
        return {"augment": augment, "label_smoothing": 0.0}

    def examples(self, split: Any, settings: Mapping[str, Any]) -> Crops:
        target: Any = objects.depths if self.has_objects else np.asarray
        kinds, group = (
            settings["augment"].replace(" ", "").split(","),
            groups.get(settings["group"]),
        )
        return Crops(split, settings["crop_size"], kinds, group, target, settings["memory_gb"])

    def loss(self, settings: Mapping[str, Any]) -> Loss:
        def loss(logits: Array, values: Array) -> tuple[Array, dict[str, Array]]:
            # A value between two classes is shared between them.
            shares = jnp.maximum(0, 1 - jnp.abs(values[..., None] - jnp.arange(logits.shape[-1])))
            shares = optax.smooth_labels(shares, settings["label_smoothing"])
            return optax.softmax_cross_entropy(logits.astype(jnp.float32), shares).mean(), {}

        return loss

    def mask(self, strips: Iterable[np.ndarray], size: tuple[int, ...]) -> np.ndarray:
        """Class numbers or numbered objects of `size`, from an image's logits in strips of rows."""
        found, top = np.empty(size, np.uint16 if self.has_objects else np.uint8), 0
        for strip in strips:
            rows = objects.relief(strip) if self.has_objects else strip.argmax(-1)
            found[top : top + len(rows)], top = rows, top + len(rows)
        return objects.separated(found) if self.has_objects else found

    def kept(self, outputs: np.ndarray, masks: Iterator[np.ndarray]) -> np.ndarray:
        """`[N, 2 + 2 K]`: the object F1, the count, and each class's intersection and union."""
        rows, count = [], len(self.classes)
        for logits, truth in zip(outputs, masks, strict=True):
            found, head = self.mask([logits], logits.shape[:-1]), [0.0, 0.0]
            if self.has_objects:
                head, found, truth = [objects.f1(found, truth), found.max()], found > 0, truth > 0
            shared, ours, theirs = (
                np.bincount(x.ravel(), minlength=count)
                for x in (found[found == truth], found, truth)
            )
            rows.append([*head, *shared, *(ours + theirs - shared)])
        return np.array(rows, float)

    def _overlaps(self, outputs: np.ndarray) -> list[np.ndarray]:
        return np.split(outputs[:, 2:], 2, axis=1)

    def _mean_overlap(self, outputs: np.ndarray, dice: bool = False) -> np.ndarray:
        shared, union = (x[:, 1:] for x in self._overlaps(outputs))
        ratios = (1 + dice) * shared / (union + dice * shared).clip(min=1)
        present = (union > 0).sum(1)
        return np.where(present, ratios.sum(1) / present.clip(min=1), 1)

    def each(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self._mean_overlap(outputs)

    def badness(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return 1 - (outputs[:, 0] if self.has_objects else self.each(outputs, targets))

    def scores(self, outputs: np.ndarray, targets: np.ndarray) -> Scores:
        return {
            "iou": float(self.each(outputs, targets).mean()),
            "dice": float(self._mean_overlap(outputs, dice=True).mean()),
            "object_f1": float(outputs[:, 0].mean()) if self.has_objects else None,
        }

    def remarks(self, outputs: np.ndarray, targets: np.ndarray) -> list[str]:
        if self.has_objects:
            counts = f"{outputs[:, 1].sum():,.0f} objects of {targets[:, -2].sum():,}"
            return [f"Object F1: {outputs[:, 0].mean():.3f}; it counts {counts}."]
        rows = self.details(outputs, targets)[0]["by_class"]
        listed = ", ".join(f"{row['class']}: {shown(row['iou'])}" for row in rows)
        dice = self._mean_overlap(outputs, dice=True).mean()
        return [f"Dice: {dice:.3f}. Each class's IoU over all pixels: {listed}"]

    def details(
        self, outputs: np.ndarray, targets: np.ndarray
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        totals = zip(
            self.classes, *(x.sum(0).tolist() for x in self._overlaps(outputs)), strict=True
        )
        rows = [{"class": name, "iou": a / b if b else None} for name, a, b in totals]
        return {} if self.has_objects else {"by_class": rows}, {}

    def table(self, outputs: np.ndarray, probabilities: bool = False) -> Columns:
        counts = {"objects": outputs[:, 1].astype(int), "object_f1": outputs[:, 0].round(4)}
        found = (counts if self.has_objects else {}) | {"iou": self.each(outputs, outputs).round(4)}
        return {name: column.tolist() for name, column in found.items()}

    def truth(self, targets: np.ndarray) -> Columns:
        return {"true_objects": targets[:, -2].tolist()} if self.has_objects else {}
