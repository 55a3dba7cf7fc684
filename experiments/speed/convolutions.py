"""Our convolution beside `lax.conv_general_dilated`, on shapes outside the benchmark's models."""

import functools
import itertools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from absl import flags
from jax import lax

import gequiv_jax as gx
from experiments import report
from experiments.speed import ours, timing
from gequiv_jax.backends import Axis, Convolution, accelerator, xla
from gequiv_jax.ops.sliding import Stack

_SEED = flags.DEFINE_integer("shape_seed", 2, "draws the random shapes")
RANDOM_SHAPES = 30
PASSES = "Forward", "With gradients"
# Batch, side, input channels, output channels, kernel, stride.
SHAPES = [
    (1, 9, 8, 8, 3, 1), (1, 224, 3, 64, 7, 2), (1, 56, 64, 64, 3, 1), (1, 7, 512, 512, 3, 1),
    (1, 512, 16, 16, 3, 1), (3, 45, 24, 56, 5, 1), (8, 96, 4, 32, 9, 1), (8, 14, 256, 1024, 1, 1),
    (16, 28, 128, 256, 3, 2), (16, 29, 128, 256, 1, 2), (24, 19, 72, 72, 7, 1),
    (64, 20, 48, 48, 2, 1), (100, 2, 512, 512, 3, 1), (512, 12, 12, 20, 3, 1),
    (512, 16, 1, 16, 5, 1), (512, 6, 96, 96, 3, 3),
]  # fmt: skip


def _race(shape: tuple[int, ...], repeats: int) -> dict[str, tuple[float, float]]:
    """Our speed-up and our time, for each of `PASSES`."""
    batch, side, fan_in, fan_out, size, stride = shape
    x, kernel = ours.images(batch, side, side, fan_in), ours.images(size, size, fan_in, fan_out)
    convs = {
        "ours": functools.partial(gx.ops.conv, strides=stride, centered=False),
        "lax": functools.partial(
            lax.conv_general_dilated, window_strides=(stride, stride), padding="SAME",
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        ),
    }  # fmt: skip
    calls = {}
    for name, conv in convs.items():
        gradient = jax.grad(lambda x, k, conv=conv: jnp.square(conv(x, k)).sum(), (0, 1))
        for label, function in zip(PASSES, (conv, gradient), strict=True):
            calls[name + label] = ours.waiting(jax.jit(function), x, kernel)
    times = timing.paired(calls, 5 * repeats)
    return {p: (times["lax" + p] / times["ours" + p], times["ours" + p]) for p in PASSES}


def _described(shape: tuple[int, ...]) -> dict[str, str]:
    batch, side, fan_in, fan_out, size, stride = shape
    layer = f"{size}x{size} to {fan_out}" + f", stride {stride}" * (stride > 1)
    return {"Input": f"{batch}x{side}x{side}x{fan_in}", "Layer": layer}


def shapes(repeats: int) -> None:
    """Shapes chosen to be awkward."""
    rows = []
    for shape in SHAPES:
        found = _race(shape, repeats).items()
        rows.append(
            _described(shape) | {p: f"{gain:.2f}x ({1e3 * t:.2g})" for p, (gain, t) in found}
        )
    report.table(report.on_platform("shapes"), rows, "Speed-up over XLA's convolution (our ms).")


def _drawn(seed: int) -> Iterator[tuple[int, ...]]:
    """Log-uniform batches, sides and widths, of 20 million to 2 billion multiply-adds."""
    random = np.random.default_rng(seed)
    while True:
        sizes = np.exp(random.uniform(np.log((1, 6, 1, 8)), np.log((513, 257, 513, 513))))
        batch, side, fan_in, fan_out = map(int, sizes)
        size, stride = int(random.choice((1, 3, 3, 5, 7))), int(random.choice((1, 1, 2)))
        pixels = batch * (side / stride) ** 2
        if 2e7 < pixels * size**2 * fan_in * fan_out < 2e9 and pixels * max(fan_in, fan_out) < 1e7:
            yield batch, side, fan_in, fan_out, size, stride


def random_shapes(repeats: int) -> None:
    """Shapes that nothing was tuned on."""
    drawn = itertools.islice(_drawn(_SEED.value), RANDOM_SHAPES)
    found, rows = {shape: _race(shape, repeats) for shape in drawn}, []
    for label in PASSES:
        gains = {shape: both[label][0] for shape, both in found.items()}
        worst = min(gains, key=gains.__getitem__)
        rows.append(
            {"Pass": label, "Median": f"{np.median(list(gains.values())):.2f}x"}
            | {"Under 1x": sum(gain < 1 for gain in gains.values())}
            | {"Under 0.9x": sum(gain < 0.9 for gain in gains.values())}
            | {"Worst": f"{gains[worst]:.2f}x: {', '.join(_described(worst).values())}"}
        )
    caption = f"Speed-up over XLA's convolution, on {RANDOM_SHAPES} shapes of seed {_SEED.value}."
    report.table(report.on_platform("random_shapes"), rows, caption)


def flops(_: int) -> None:
    """What XLA counts for a 1x1 group layer on each of an accelerator's two routes."""
    rows = []
    for name, channels in itertools.product(("p4", "p4m", "c8"), (256, 2048)):
        group, row = gx.groups.get(name), {"Group": name, "Channels": channels}
        fields = channels // group.order
        conv = Convolution((Axis(14, 14, 1),) * 2, stack=Stack(group), group=group)
        shapes = (32, 14, 14, channels), (1, 1, group.order, fields, fields)
        arrays = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
        for title, route in ("Plain", xla.convolve), ("Fourier", accelerator.by_fourier):
            layer = functools.partial(route, conv=conv)
            gradient = jax.grad(lambda x, k, layer=layer: jnp.square(layer(x, k)).sum(), (0, 1))
            counts = (jax.jit(f).lower(*arrays).cost_analysis()["flops"] for f in (layer, gradient))
            row[title] = " / ".join(f"{count / 1e9:.2f}" for count in counts)
        rows.append(row)
    report.table("flops", rows, "GFLOP, forward / with gradients, on 32 maps of 14x14.")
