"""What a backend is asked to compute: one ordinary convolution, as a hashable value."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array, lax

from gequiv_jax.groups import Group


class Axis(NamedTuple):
    """One axis of `y[o] = sum_j w[j] * z[o * stride + j * dilation - before]`, for `o < outputs`.

    `z` is the input with `spread - 1` zeros between its samples, and zero outside it.
    """

    inputs: int
    outputs: int
    taps: int
    before: int = 0
    stride: int = 1
    dilation: int = 1
    spread: int = 1

    @property
    def window(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def after(self) -> int:
        """The zeros after the last sample; negative when samples are left over."""
        covered = (self.outputs - 1) * self.stride + self.window
        return covered - self.before - (self.inputs - 1) * self.spread - 1

    def adjoint(self) -> Axis:
        """The axis of the transposed convolution, whose taps are reversed."""
        before = self.window - 1 - self.before
        return Axis(
            self.outputs, self.inputs, self.taps, before, self.spread, self.dilation, self.stride
        )


Axes = tuple[Axis, ...]


class Convolution(NamedTuple):
    """A correlation of `[N, H, W, Ci]` with `[kh, kw, Ci / groups, Co]`, or of volumes likewise.

    With a `stack`, a hashable linear function, that kernel is `stack(kernel)`. A backend can then
    choose when it is made. With a `group`, the kernel is a base kernel `[k, k, G, Ci, Co]` whose
    stack only moves its values, and a backend need not make that at all.
    """

    axes: Axes
    groups: int = 1
    precision: lax.PrecisionLike = None
    stack: Callable[[Array], Array] | None = None
    group: Group | None = None

    @property
    def pointwise(self) -> bool:
        """Whether it is one matrix product as it stands."""
        return all(axis == Axis(axis.inputs, axis.inputs, 1) for axis in self.axes)

    def expand(self, kernel: Array) -> Array:
        """The ordinary kernel."""
        return kernel if self.stack is None else self.stack(kernel)
