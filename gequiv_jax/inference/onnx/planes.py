"""Maps that stay channels-first between convolutions, with a sliding window still to apply.

ONNX convolves `[N, C, H, W]`, and a runtime fuses a convolution only with what follows it
directly. Our layers reshape their maps all the time, and pool by combining slices. So a reshape
changes nothing here, and slices only describe a window, which becomes one MaxPool or one
depthwise Conv when its values are needed.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np

from gequiv_jax.inference.onnx.graph import Graph, Operand
from gequiv_jax.inference.onnx.program import Shape

Mode = Literal["max", "sum"]
Pair = tuple[int, int]


def _with(pair: Pair, axis: int, value: int) -> Pair:
    return (pair[0], value) if axis else (value, pair[1])


@dataclasses.dataclass(frozen=True)
class Planes:
    """An array that, reshaped to `[N, *counts, C]`, is a window's view of a channels-first source.

    Pixel `(i, j)` combines the source's pixels at `(i, j) * strides + tap` for each tap, by their
    maximum or their weighted sum. Outside the source, these see minus infinity and zero.

    Attributes:
        source: The tensor `[N, C, H, W]`.
        size: The source's `(N, H, W, C)`.
        counts: The height and width of the view.
        strides: The distance between windows.
        taps: The weight of each place in the window.
        mode: How the taps combine, or None while there is one and it stays inside the source.
    """

    source: Operand
    size: Shape
    counts: Pair
    strides: Pair = (1, 1)
    taps: Mapping[Pair, float] = dataclasses.field(default_factory=lambda: {(0, 0): 1.0})
    mode: Mode | None = None

    @classmethod
    def whole(cls, source: Operand, size: Shape) -> Self:
        """All of a source, whose `size` is given channels last."""
        return cls(source, size, (size[1], size[2]))

    @property
    def shape(self) -> Shape:
        """The view's `(N, H, W, C)`."""
        return self.size[0], *self.counts, self.size[3]

    @property
    def is_whole(self) -> bool:
        """Whether the view is the source itself."""
        return list(self.taps.values()) == [1] and self.spans(0) and self.spans(1)

    def spans(self, axis: int) -> bool:
        """Whether the view leaves a spatial axis as it is."""
        same = self.counts[axis] == self.size[1 + axis] and self.strides[axis] == 1
        return same and not any(tap[axis] for tap in self.taps)

    def cut(self, axis: int, start: int, count: int, step: int = 1) -> Self:
        """`count` of the view's rows or columns, `step` apart, from `start`."""
        shift = start * self.strides[axis]
        return dataclasses.replace(
            self,
            counts=_with(self.counts, axis, count),
            strides=_with(self.strides, axis, self.strides[axis] * step),
            taps={_with(tap, axis, tap[axis] + shift): w for tap, w in self.taps.items()},
        )

    def scaled(self, factor: float) -> Self:
        """A sum, times a number."""
        taps = {tap: weight * factor for tap, weight in self.taps.items()}
        return dataclasses.replace(self, taps=taps, mode="sum")

    def merged(self, other: Self, mode: Mode) -> Self | None:
        """The maximum or sum of two views as one window, if they slide over one source together."""
        together = (self.counts, self.strides) == (other.counts, other.strides)
        if self.source != other.source or not together or {self.mode, other.mode} - {None, mode}:
            return None
        taps = dict(self.taps)
        for tap, weight in other.taps.items():
            taps[tap] = 1.0 if mode == "max" else taps.get(tap, 0) + weight
        merged = dataclasses.replace(self, taps=taps, mode=mode)
        return merged if mode == "sum" or len(taps) == math.prod(merged._window()[1]) else None

    def _window(self) -> tuple[list[int], list[int]]:
        """The first tap on each axis, and the window's size."""
        places = np.array(list(self.taps))
        return places.min(0).tolist(), (np.ptp(places, axis=0) + 1).tolist()

    def settled(self, graph: Graph) -> Planes:
        """The view as a source of its own."""
        if self.is_whole:
            return self
        corner, window = self._window()
        before = [-start for start in corner]
        after = [
            corner[a] + (self.counts[a] - 1) * self.strides[a] + window[a] - self.size[1 + a]
            for a in range(2)
        ]
        # The operators drop a remainder shorter than a stride, and pad by less than a window.
        after = [0 if -s < n < 0 else n for n, s in zip(after, self.strides, strict=True)]
        x, pads = self.source, before + after
        if not all(0 <= pad < size for pad, size in zip(pads, window * 2, strict=True)):
            fill = np.array(-np.inf if self.mode == "max" else 0, np.float32)
            x = graph.node("Pad", x, graph.integers([0, 0, *before, 0, 0, *after]), fill)
            pads = [0] * 4
        layout: dict[str, Any] = {"kernel_shape": window, "strides": self.strides, "pads": pads}
        if self.mode == "sum" and list(self.taps.values()) != [1]:
            kernel = np.zeros((self.size[3], 1, *window), np.float32)
            for (row, column), weight in self.taps.items():
                kernel[..., row - corner[0], column - corner[1]] = weight
            x = graph.node("Conv", x, kernel, group=self.size[3], **layout)
        elif window != [1, 1] or self.strides != (1, 1):
            x = graph.node("MaxPool", x, **layout)
        return Planes.whole(x, self.shape)

    def channels_last(self, graph: Graph, shape: Shape) -> Operand:
        """The array in JAX's own layout."""
        moved = graph.transpose(self.settled(graph).source, (0, 2, 3, 1))
        return graph.reshape(moved, self.shape, shape)
