"""Spatial pooling that samples symmetrically about the middle of the map."""

import functools
import itertools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gequiv_jax import backends, shapes
from gequiv_jax.groups import GroupLike
from gequiv_jax.ops.sampling import Padding, PoolPadding, Sampling, Size, dims_of, sample


def _pad(x: Array, axis: int, before: int, after: int, value: float) -> Array:
    config = [(0, 0, 0)] * x.ndim
    config[axis] = before, after, 0
    return lax.pad(x, jnp.asarray(value, x.dtype), config) if before or after else x


def _taps(
    x: Array, axis: int, sampling: Sampling, window: int, stride: int, fill: float
) -> list[Array]:
    """What each position of the window sees along an axis.

    Slicing a reshaped array, rather than with a stride, keeps the gradient cheap.
    """
    blocks = sampling.outputs + (window - 1) // stride
    x = _pad(x, axis, sampling.before, blocks * stride - sampling.before - x.shape[axis], fill)
    x = x.reshape(*x.shape[:axis], blocks, stride, *x.shape[axis + 1 :])
    phases = jnp.unstack(x, axis=axis + 1)
    return [
        lax.slice_in_dim(phases[j % stride], j // stride, j // stride + sampling.outputs, axis=axis)
        for j in range(window)
    ]


def neighbour_mean(x: Array, pads: Sequence[tuple[int, int] | None]) -> Array:
    """Pads, then averages adjacent pixels, on each axis of `[N, H, W, C]` that has `pads`."""
    if not any(pads):
        return x
    shifts = [[(p[0] - 1, p[1], 0), (p[0], p[1] - 1, 0)] if p else [(0, 0, 0)] for p in pads]

    def mean() -> Array:
        parts = [
            lax.pad(x, x.dtype.type(0), [(0, 0, 0), *both, (0, 0, 0)])
            for both in itertools.product(*shifts)
        ]
        return functools.reduce(jnp.add, parts) / len(parts)

    # Fused with it, whatever makes `x` would be computed once for each part.
    return backends.apart(mean)


def subsample(x: Array, samplings: Sequence[Sampling], strides: Sequence[int]) -> Array:
    """What a 1x1 kernel reads of `[N, H, W, C]`: single pixels, or the means of widened windows."""
    for axis, (sampling, stride) in enumerate(zip(samplings, strides, strict=True), 1):
        taps = _taps(x, axis, sampling, 1 + sampling.widened, stride, 0)
        x = functools.reduce(jnp.add, taps) / len(taps)
    return x


def _pool(
    along: Callable[[Array, int, Sampling, int, int], Array],
    x: Array,
    window: Size,
    strides: Size | None,
    padding: Padding,
    centered: bool,
    lifted: bool,
    group: GroupLike | None,
) -> Array:
    """Pools one axis after the other."""
    dims = dims_of(group, window, x if lifted else None)
    first, window = shapes.first_axis(x, dims, lifted), shapes.each(window, "window", dims)
    strides = window if strides is None else shapes.each(strides, "strides", dims)
    samplings = sample(x.shape[first : first + dims], window, strides, padding, centered)
    y = jnp.asarray(x, jnp.result_type(x, float))
    y = y.reshape(*x.shape[: first + dims], np.prod(x.shape[first + dims :]))
    for axis, (sampling, size, stride) in enumerate(zip(samplings, window, strides, strict=True)):
        y = along(y, first + axis, sampling, size, stride)
    return y.reshape(*y.shape[:-1], *x.shape[first + dims :])


def _weighted_mean(
    x: Array, axis: int, sampling: Sampling, weights: np.ndarray, stride: int
) -> Array:
    """A mean over the pixels inside the map alone."""
    seen = np.arange(sampling.outputs)[:, None] * stride + np.arange(len(weights)) - sampling.before
    totals = ((seen >= 0) & (seen < x.shape[axis])) @ weights
    taps = _taps(x, axis, sampling, len(weights), stride, 0)
    total = sum(float(w / weights.sum()) * tap for w, tap in zip(weights, taps, strict=True))
    scale = (weights.sum() / totals).reshape(-1, *[1] * (x.ndim - axis - 1))
    return total * jnp.asarray(scale, x.dtype)


def max_pool(
    x: Array,
    window: Size = 2,
    strides: Size | None = None,
    padding: PoolPadding = "VALID",
    *,
    centered: bool = True,
    lifted: bool = True,
    group: GroupLike | None = None,
) -> Array:
    """The maximum over each window. It is equivariant at every size, and padding never wins.

    Windows lie symmetrically about the middle. Where an odd number of pixels is left over, each
    grows by one pixel to make that possible.

    Args:
        x: A feature map `[..., H, W, G, C]`, or if not `lifted` an image `[..., H, W, C]`.
        window: One size, or one for each axis.
        strides: By default the window's size. In Flax the default is 1.
        padding: "VALID", "SAME", or a number of pixels for both sides.
        centered: If False, samples from the corner as Flax does, which is not equivariant at
            every size.
        lifted: Whether `x` has a group axis.
        group: With a group of volumes, it pools along three axes.

    Returns:
        Floats with the axes of `x`, of the size that Flax gives.

    Example:
        >>> import numpy as np, gequiv_jax as gx
        >>> row = np.arange(5.0).reshape(1, 5, 1)
        >>> gx.ops.max_pool(row, (1, 2), lifted=False).ravel().tolist()
        [2.0, 4.0]
    """

    def along(x: Array, axis: int, sampling: Sampling, size: int, stride: int) -> Array:
        taps = _taps(x, axis, sampling, size + sampling.widened, stride, -np.inf)
        return functools.reduce(jnp.maximum, taps)

    return _pool(along, x, window, strides, padding, centered, lifted, group)


def avg_pool(
    x: Array,
    window: Size = 2,
    strides: Size | None = None,
    padding: PoolPadding = "VALID",
    *,
    centered: bool = True,
    lifted: bool = True,
    group: GroupLike | None = None,
) -> Array:
    """The mean over each window, which lies as in `max_pool`.

    Padding does not count towards the mean, as with `count_include_pad=False` in Flax.

    Args:
        x: A feature map `[..., H, W, G, C]`, or if not `lifted` an image `[..., H, W, C]`.
        window: One size, or one for each axis.
        strides: By default the window's size. In Flax the default is 1.
        padding: "VALID", "SAME", or a number of pixels for both sides.
        centered: If False, samples from the corner as Flax does, which is not equivariant at
            every size.
        lifted: Whether `x` has a group axis.
        group: With a group of volumes, it pools along three axes.

    Returns:
        Floats with the axes of `x`, of the size that Flax gives.
    """

    def along(x: Array, axis: int, sampling: Sampling, size: int, stride: int) -> Array:
        return _weighted_mean(x, axis, sampling, np.ones(size + sampling.widened), stride)

    return _pool(along, x, window, strides, padding, centered, lifted, group)


def blur_pool(
    x: Array,
    strides: Size = 2,
    sigma: float = 0.7,
    *,
    lifted: bool = True,
    group: GroupLike | None = None,
) -> Array:
    """Anti-aliased pooling: a Gaussian blur, sampled symmetrically about the middle.

    The blur is round, so it also suits turns off the grid. It is cut off at about `2 * sigma`, and
    at the edge it averages the pixels inside alone.

    Args:
        x: A feature map `[..., H, W, G, C]`, or if not `lifted` an image `[..., H, W, C]`.
        strides: One number, or one for each axis.
        sigma: The blur's standard deviation, in pixels of the input.
        lifted: Whether `x` has a group axis.
        group: With a group of volumes, it pools along three axes.

    Returns:
        Floats with the axes of `x`, and `ceil(H / stride)` rows.
    """
    if sigma <= 0:
        raise ValueError(f"Expected a positive sigma, got {sigma}.")

    def along(x: Array, axis: int, sampling: Sampling, size: int, stride: int) -> Array:
        offsets = np.arange(size + sampling.widened) - (size + sampling.widened - 1) / 2
        return _weighted_mean(x, axis, sampling, np.exp(-0.5 * (offsets / sigma) ** 2), stride)

    window = (2 * max(1, round(2 * sigma)) + 1,) * dims_of(group, strides, x if lifted else None)
    return _pool(along, x, window, strides, "SAME", True, lifted, group)
