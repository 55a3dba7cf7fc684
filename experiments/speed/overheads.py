"""What each feature costs, beside the same work without it."""

import time
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

import gequiv_jax as gx
from experiments import report
from experiments.speed import ours, timing


def _added(times: dict[str, float], name: str, base: str) -> str:
    return f"{times[name] / times[base] - 1:+.1%}"


def readouts(repeats: int) -> None:
    """A training step with each read-out."""
    rows, moments = [], {"readout": "pseudo_zernike"}
    kinds: dict[str, Any] = {"Mean": {}, "Fixed": moments, "Central": moments | {"central": True}}
    for name, shape, options in (
        ("gcnn", (128, 28, 28, 1), {"padded": 2}),
        ("allcnn", (32, 32, 32, 3), {}),
    ):
        x = ours.images(*shape)
        steps = {
            k: ours.own_step(*ours.create(name, x, **options, **o), x) for k, o in kinds.items()
        }
        times = timing.paired(steps, 15 * repeats)
        added = {kind: _added(times, kind, "Mean") for kind in ("Fixed", "Central")}
        rows.append({"Model": f"`{name}` p4", "Mean, ms": f"{1e3 * times['Mean']:.0f}", **added})
    report.table("readouts", rows, "What pseudo-Zernike moments of order 5 add to a step.")


def penalties(repeats: int) -> None:
    """A step of VGG19 with each strategy, and one pass through the regularised blocks."""
    x, steps = ours.images(128, 32, 32, 3), {}
    for strategy in gx.models.STRATEGIES:
        model, variables = ours.create("vgg19", x, width=0.25, strategy=strategy)
        steps[strategy] = ours.trainer_step(model, variables, x)

    def blocks(variables: Any, x: jax.Array) -> jax.Array:
        backbone = gx.models.create_backbone("vgg19", width=0.25, strategy=strategy)
        maps, _ = backbone.apply(variables, x, True, mutable="batch_stats")
        return jnp.square(maps[backbone.blocks - 1]).mean()

    steps["pass"] = ours.waiting(jax.jit(jax.grad(blocks)), variables, x)
    times = timing.paired(steps, 15 * repeats)
    rows = [
        {"Strategy": name, "Step, ms": f"{1e3 * times[name]:.0f}"}
        | {"Added": _added(times, name, "baseline")}
        | {"Added, in passes": f"{(times[name] - times['baseline']) / times['pass']:.2f}"}
        for name in gx.models.STRATEGIES
    ]
    caption = (
        f"A pass, forward and back through the two blocks, takes {1e3 * times['pass']:.0f} ms."
    )
    report.table("penalties", rows, f"`vgg19` at width 0.25, batch 128. {caption}")


def _through_flax(call: Any, args: Any, options: Any, context: Any) -> Any:
    """Makes a plain model of ours compute with Flax's own convolution and batch norm."""
    layer = context.module
    if context.method_name != "__call__" or not isinstance(
        layer, gx.nn.conv.ConvBase | gx.nn.BatchNorm
    ):
        return call(*args, **options)
    x, key = args[0], layer.make_rng("params")
    if isinstance(layer, gx.nn.BatchNorm):
        return nn.BatchNorm(True, parent=None).init_with_output(key, x)[0]
    size = (layer.kernel_size,) * 2
    flax = nn.Conv(layer.features, size, layer.strides, layer.padding, use_bias=False, parent=None)
    y, variables = flax.init_with_output(key, x.reshape(*x.shape[:3], -1))
    layer.put_variable("params", "kernel", variables["params"]["kernel"])
    return y[..., None, :]


def initialisation(repeats: int) -> None:
    """A first `model.init`, beside the plain model made of Flax's layers."""
    rows, x = [], ours.images(1, 32, 32, 3)
    for name in gx.models.MODELS:
        row, group = {"Model": f"`{name}`"}, "c8" if name == "ringnet" else "p4m"
        for label, wrap in ("Eager", lambda init: init), ("Under jit", jax.jit):
            times = []
            for plain in False, True:
                model = gx.models.create(name, "z2" if plain else group)
                jax.clear_caches()
                start = time.perf_counter()
                with nn.intercept_methods(
                    _through_flax if plain else lambda f, a, k, _: f(*a, **k)
                ):
                    jax.block_until_ready(wrap(model.init)(jax.random.key(0), x))
                times.append(time.perf_counter() - start)
            row[label] = f"{times[0] / times[1]:.1f}x ({times[0]:.1f} / {times[1]:.1f})"
        rows.append(row)
    report.table("initialisation", rows, "Time over the plain model's (s: p4m or c8 / plain).")
