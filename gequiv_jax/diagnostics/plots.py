"""Pictures. Each function returns a Matplotlib figure, and touches no global state."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from gequiv_jax import groups
from gequiv_jax.groups import GroupLike


def image_grid(images: ArrayLike, title: str = "") -> Figure:
    """Shows a table of signed images, with zero as mid-grey and one scale for each column.

    Args:
        images: `[rows, columns, H, W, C]`. Three channels are colour, and others are averaged.
        title: Written above.
    """
    tiles = np.asarray(images, np.float32)
    tiles = tiles if tiles.shape[-1] == 3 else tiles.mean(-1, keepdims=True).repeat(3, -1)
    tiles = 0.5 + 0.5 * tiles / (np.abs(tiles).max((0, 2, 3, 4), keepdims=True) + 1e-12)
    rows, columns = tiles.shape[:2]
    tiles = np.pad(tiles, [(0, 0), (0, 0), (1, 0), (1, 0), (0, 0)], constant_values=1)
    figure = Figure(figsize=(0.7 * columns + 1.5, 0.7 * rows + 0.5), layout="constrained")
    axes = figure.subplots()
    axes.imshow(np.vstack([np.hstack(row) for row in tiles]), interpolation="nearest")
    axes.set_title(title, fontsize=10)
    axes.set_axis_off()
    return figure


def filter_orbits(kernel: ArrayLike, group: GroupLike = "p4", limit: int = 16) -> Figure:
    """Shows a first layer's filters, with the G copies of one filter in each column.

    Args:
        kernel: An ordinary kernel `[k, k, Ci, G * C]`, as from `first_filters`.
        group: A `Group` of order G, or its name.
        limit: The most columns to show.
    """
    stack, order = np.asarray(kernel), groups.get(group).order
    if stack.ndim == 5:  # the middle slice of a volume's filters
        stack = stack[len(stack) // 2]
    copies = stack.reshape(*stack.shape[:3], order, -1).transpose(3, 4, 0, 1, 2)
    return image_grid(copies[:, :limit], "First-layer filters; each column is an orbit")


def curves(history: Sequence[Mapping[str, Any]], score: str = "error") -> Figure:
    """Loss and a score against epoch, from the rows of `metrics.jsonl`."""
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, quantity in zip(figure.subplots(1, 2), ("loss", score), strict=True):
        for split in "train", "validation":
            if (key := f"{split}_{quantity}") in history[0]:
                axes.plot(
                    [r["epoch"] for r in history], [r[key] for r in history], ".-", label=split
                )
        axes.set(xlabel="epoch", ylabel=quantity, ylim=(0, None))
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend()
    return figure


def against_angle(angles: ArrayLike, values: ArrayLike, label: str) -> Figure:
    """Plots a quantity against the angle of rotation.

    Args:
        angles: `[A]`, in degrees from 0 to 360.
        values: `[A]`, as from `angle_drift`.
        label: The quantity's name.
    """
    figure = Figure(figsize=(6.5, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(np.asarray(angles), np.asarray(values), ".-")
    axes.set(xlabel="rotation (degrees)", ylabel=label, xticks=range(0, 361, 45), xlim=(0, 360))
    axes.grid(alpha=0.3)
    return figure


def confusion(matrix: np.ndarray, classes: Sequence[Any]) -> Figure:
    """Counts of each true class (rows) against the predicted one."""
    side = min(3 + 0.4 * len(classes), 14)
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.subplots()
    shares = matrix / matrix.sum(1, keepdims=True).clip(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted", ylabel="true")
    if len(classes) <= 30:
        names = list(map(str, classes))
        axes.set_xticks(range(len(names)), names, rotation=90, parse_math=False)
        axes.set_yticks(range(len(names)), names, parse_math=False)
        for row, column in np.argwhere(matrix).tolist():
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(
                column, row, matrix[row, column], ha="center", va="center", color=colour, size=8
            )
    return figure


def against_truth(outputs: np.ndarray, targets: np.ndarray, names: Sequence[Any]) -> Figure:
    """Predicted against true numbers `[N, K]`, for the first six targets."""
    count = min(6, len(names))
    figure = Figure(figsize=(3.6 * count, 3.6), layout="constrained")
    for i, axes in enumerate(figure.subplots(1, count, squeeze=False)[0]):
        axes.scatter(targets[:, i], outputs[:, i], s=8, alpha=0.5)
        axes.axline((targets[0, i],) * 2, slope=1, color="grey", linewidth=1)
        axes.set(xlabel="true", ylabel="predicted")
        axes.set_title(str(names[i]), parse_math=False)
    return figure


def gallery(pictures: Sequence[np.ndarray], captions: Sequence[str], title: str) -> Figure:
    """RGB pictures in rows of four, each under its caption."""
    rows = max(1, -(-len(pictures) // 4))
    figure = Figure(figsize=(10, 2.8 * rows + 0.3), layout="constrained")
    figure.suptitle(title)
    for i, (picture, caption) in enumerate(zip(pictures, captions, strict=True), 1):
        axes = figure.add_subplot(rows, 4, i)
        axes.imshow(picture)
        axes.set_title(caption.encode(errors="replace").decode(), fontsize=8, parse_math=False)
        axes.set_axis_off()
    return figure
