"""The comparisons with escnn, torch and mahotas."""

import contextlib
import functools
import itertools
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from absl import flags
from scipy import ndimage

import gequiv_jax as gx
from experiments import report
from experiments.speed import ours, timing
from gequiv_jax.cli import process

_PEERS = flags.DEFINE_string("peers", None, "the Python of an environment with the peers")
_ONLY = flags.DEFINE_list("models", [], "compare only these, such as gcnn_p4")
MODELS = [
    ("gcnn", "p4", (128, 28, 28, 1), {}),
    ("gcnn", "p4m", (128, 28, 28, 1), {}),
    ("allcnn", "p4", (32, 32, 32, 3), {}),
    ("allcnn", "p4m", (32, 32, 32, 3), {}),
    ("ringnet", "c8", (64, 29, 29, 1), {"stem_size": 5}),
    ("resnet18", "p4", (16, 224, 224, 3), {}),
    ("resnet50", "p4m", (16, 224, 224, 3), {}),
]
VOLUMES = [
    ("gcnn", "o", (4, 28, 28, 28, 1), {"width": 0.2}),
    ("gcnn", "o", (2, 28, 28, 28, 1), {"width": 0.4}),
    ("resnet10", "o", (32, 28, 28, 28, 1), {"width": 0.375, "depths": (1, 1, 1), "stem": "medium"}),
]
Ask = Callable[[str], Any]


def _peer(builder: str, tuned: bool = False, **settings: Any) -> Any:
    if _PEERS.value is None:
        raise SystemExit("This suite needs --peers; docs/speed.md says how to install them.")
    return timing.worker(_PEERS.value, builder, process.MALLOC_TUNABLES * tuned, **settings)


def _own(command: bool, **settings: Any) -> Any:
    tunables = process.MALLOC_TUNABLES * command
    return timing.worker(sys.executable, "ours.model", tunables, command=command, **settings)


def _sides(cases: Sequence[dict[str, Any]]) -> Iterator[tuple[dict[str, Any], dict[str, Ask]]]:
    """Each case with its workers, once they are built.

    On a CPU they are built one at a time, so that compilation is timed alone. On an accelerator
    all are built at once, and glibc's settings make no difference to the peer.
    """
    cpu = jax.default_backend() == "cpu"
    for together in [[case] for case in cases] if cpu else [cases]:
        with contextlib.ExitStack() as stack:

            def start(worker: Any) -> Ask:
                ask = stack.enter_context(worker)
                if cpu:
                    ask("train facts")
                return ask

            found = []
            for case in together:
                sides = {"jit": start(_own(False, **case)), "command": start(_own(True, **case))}
                sides["peer jit"] = start(_peer("peers.model", **case))
                tuned = start(_peer("peers.model", True, **case)) if cpu else sides["peer jit"]
                found.append(sides | {"peer command": tuned})
            for ask in (ask for sides in found for ask in sides.values()):
                ask("train facts")
            yield from zip(together, found, strict=True)


def _race(sides: Mapping[str, Ask], task: str, repeats: int) -> dict[str, list[float]]:
    timers = {name: functools.partial(ask, f"{task} seconds") for name, ask in sides.items()}
    return timing.samples(timers, repeats)


def _cell(times: Mapping[str, list[float]], interface: str) -> str:
    """The median of the rounds' ratios, half their interquartile range, and the median times."""
    own, peer = np.array(times[interface]), np.array(times[f"peer {interface}"])
    low, ratio, high = np.percentile(peer / own, (25, 50, 75))
    ms = (np.format_float_positional(1e3 * np.median(t), 3, False, False, "-") for t in (own, peer))
    return f"**{ratio:.2f}x** ± {(high - low) / 2:.2f} ({' / '.join(ms)})"


def _beside_escnn(table: str, nets: Sequence[tuple], repeats: int) -> tuple[list[Any], float]:
    """Writes the speed-ups. Gives the rows of other costs, and the peak multiply-adds a second."""
    with timing.worker(sys.executable, "ours.matrix_peak") as ask:
        peak = ask("peak facts")["products"] / min(ask("peak seconds") for _ in range(5))
    speed, costs = [], []
    for dtype in ("float32",) if jax.default_backend() == "cpu" else ("float32", "bfloat16"):
        cases = [
            {"name": name, "group": group, "shape": shape, "dtype": dtype, "options": options}
            for name, group, shape, options in nets
            if not _ONLY.value or f"{name}_{group}" in _ONLY.value
        ]
        for case, sides in _sides(cases):
            facts = sides["jit"]("train facts")
            if facts["products"] != sides["peer jit"]("train facts")["products"]:
                raise RuntimeError(f"The two versions of {case['name']} do different work.")
            train, infer = (_race(sides, task, repeats) for task in ("train", "infer"))
            memory = [sides[side]("train peak") >> 20 for side in ("jit", "peer jit")]
            compiling = facts["compile"], sides["jit"]("infer facts")["compile"]
            model = "`{name}` {group}".format(**case) + f", {dtype}" * (dtype != "float32")
            width = case["options"].get("width")
            label = {"Model": model + f", width {width}" * bool(width)}
            speed.append(
                label
                | {"Batch": "x".join(map(str, case["shape"]))}
                | {f"Training, {side}": _cell(train, side) for side in ("jit", "command")}
                | {f"Inference, {side}": _cell(infer, side) for side in ("jit", "command")}
            )
            rates = (
                n * facts["products"] / np.median(t["jit"]) for n, t in ((3, train), (1, infer))
            )
            costs.append(
                label
                | {"Compile s: training, inference": "{:.1f}, {:.1f}".format(*compiling)}
                | {"Step's peak host MB: ours / escnn": "{} / {}".format(*memory)}
                | {
                    "Share of peak: training, inference": ", ".join(
                        f"{r / peak:.0%}" for r in rates
                    )
                }
            )
            print(speed[-1], costs[-1], flush=True)
    report.table(report.on_platform(table), speed, "Speed-up over escnn (ms: ours / escnn).")
    return costs, peak


def volumes(repeats: int) -> None:
    """Training and inference beside escnn's layers for the cube's rotations."""
    _beside_escnn("volumes", VOLUMES, repeats)


def models(repeats: int) -> None:
    """Training and inference beside escnn."""
    costs, peak = _beside_escnn("models", MODELS, repeats)
    report.table(
        report.on_platform("costs"),
        costs,
        f"Under `jax.jit`; the peak is {peak / 5e8:.0f} GFLOP/s.",
    )


def plain(repeats: int) -> None:
    """Group nets beside the plain net with as many channels, and fine-tuning beside torch."""
    rows, tuned = [], {"pretrained": "timm/resnet18.a1_in1k", "stages": 3}
    for name, shape, options in (
        ("convnext", (8, 224, 224, 3), {}),
        ("resnet50", (8, 224, 224, 3), {}),
        ("resnet18", (32, 64, 64, 3), tuned),
    ):
        case = {"name": name, "shape": shape, "dtype": "float32", "options": options}
        workers = {
            "command": _own(True, group="p4m", **case),
            "torch": _peer("plain_peers.model", True, orbit=bool(options), **case),
        } | ({} if options else {"ours": _own(True, group="z2", **case)})
        row = {"Model": f"`{name}` p4m" + ", pretrained" * bool(options)}
        row["Batch"] = "x".join(map(str, shape))
        with contextlib.ExitStack() as stack:
            sides = {side: stack.enter_context(worker) for side, worker in workers.items()}
            for ask in sides.values():
                ask("train facts")
            for task, title in ("train", "Training"), ("infer", "Inference"):
                times = _race(sides, task, repeats)
                best = min(set(times) - {"command"}, key=lambda side: np.median(times[side]))
                cell = _cell(times | {"peer command": times[best]}, "command")
                row[title] = f"{cell}, {best}"
        rows.append(row)
        print(row, flush=True)
    report.table(
        "plain", rows, "Speed-up over the faster plain net (ms: ours / that), and whose it is."
    )


def vgg(repeats: int) -> None:
    """Our step with the decay penalty beside plain torch."""
    rows = []
    for width in 0.25, 1.0:
        settings = {"shape": (128, 32, 32, 3), "width": width}
        own = {"name": "vgg19", "group": "p4", "dtype": "float32", "command": True}
        own |= {"shape": settings["shape"], "options": {"width": width, "strategy": "decay"}}
        with (
            _own(**own) as ask,
            _peer("peers.vgg", True, **settings) as peer,
        ):
            times = _race({"command": ask, "peer command": peer}, "train", repeats)
        rows.append({"`vgg19` width": width, "Training step": _cell(times, "command")})
    report.table("vgg", rows, "Speed-up over plain torch (ms: ours / torch), batch 128.")


def moments(repeats: int) -> None:
    """Zernike magnitudes beside mahotas."""
    orders, rows = [8, 12, 20], []
    with _peer("peers.zernike", size=64, orders=orders) as ask:
        for order in orders:
            timers = {"peer": functools.partial(ask, f"{order} seconds")}
            function = functools.partial(
                gx.orim.invariants, family="zernike", order=order, disk="inner"
            )
            for batch in 1, 512:
                call = ours.waiting(function, ours.images(batch, 64, 64, 1))
                timers[f"Batch {batch}"] = lambda call=call, n=batch: timing.seconds(call) / n
            times = timing.interleave(timers, repeats)
            peer = times.pop("peer")
            cells = {name: f"**{peer / t:.0f}x** ({1e6 * t:.1f})" for name, t in times.items()}
            rows.append({"Order": order, "mahotas, µs": f"{1e6 * peer:.0f}", **cells})
    report.table("moments", rows, "Speed-up over mahotas (our µs an image), 64x64.")


def objects(repeats: int) -> None:
    """Zernike magnitudes of the objects in label images, beside mahotas on each one's box."""
    from mahotas.features import zernike_moments
    from scipy import ndimage

    def theirs(labels: np.ndarray) -> None:
        for number, box in enumerate(ndimage.find_objects(labels), 1):
            points = np.argwhere(inside := labels[box] == number)
            radius = np.linalg.norm(points - points.mean(0), axis=1).max() + 0.5
            zernike_moments(inside, radius, 9, cm=points.mean(0))

    rows, random = [], np.random.default_rng(0)
    for height, width, blur in (130, 170, 3), (520, 696, 4), (1040, 1388, 12):
        noise = ndimage.gaussian_filter(random.standard_normal((height, width)), blur)
        labels, count = ndimage.label(noise > noise.std())
        sides = {"ours": gx.orim.object_invariants, "peer": theirs}
        first = timeit.timeit(functools.partial(sides["ours"], labels), number=1)
        times = timing.compare({k: functools.partial(f, labels) for k, f in sides.items()}, repeats)
        ratio = f"**{times['peer'] / times['ours']:.1f}x** ({1e3 * times['ours']:.1f})"
        row = {
            "Image": f"{height}x{width}",
            "Objects": count,
            "First call, ms": f"{1e3 * first:.0f}",
        }
        rows.append(row | {"mahotas, ms": f"{1e3 * times['peer']:.0f}", "Later calls": ratio})
    report.table("objects", rows, "Speed-up over mahotas (our ms), order 9, on random blobs.")


def angle(repeats: int) -> None:
    """The error at 45 degrees of fresh C8 nets of the same shape, on the same smooth images."""
    rows, seeds = [], 4 * repeats
    for sigma, margin in itertools.product((1.5, 3.0), (16, 0)):
        canvas = ndimage.gaussian_filter(ours.images(8, 65, 65, 1), (0, sigma, sigma, 0))
        turned = [ndimage.rotate(canvas, a, (1, 2), False, order=5) for a in (0, 45)]
        x = np.asarray(gx.ops.disk_mask(np.stack(turned)[:, :, 16:49, 16:49] / canvas.std(), 4))
        # A margin keeps the square's border, which no basis can turn, out of the measurement.
        x = np.pad(x, [(0, 0), (0, 0), (margin, margin), (margin, margin), (0, 0)])
        with tempfile.NamedTemporaryFile(suffix=".npy") as file:
            np.save(file.name, x)
            with _peer("peers.turned", pairs=file.name, seeds=seeds) as ask:
                features = {"escnn": np.array(ask("features facts")["features"])}
        model = gx.models.create("ringnet", "c8", readout="mean", stem_size=5)

        @jax.jit
        def fresh(key: jax.Array, x: jax.Array, model: Any = model) -> jax.Array:
            options = {"train": True, "mutable": "batch_stats"}
            maps = gx.diagnostics.trace(model, model.init(key, x[0]), x, **options)["stage2"]
            return maps.mean((-4, -3, -2))

        features["Ours"] = np.array([fresh(jax.random.key(s), x) for s in range(seeds)])
        row: dict[str, Any] = {"Blur, pixels": sigma, "Margin, pixels": margin}
        for name, y in features.items():
            change = np.linalg.norm(y[:, 1] - y[:, 0], axis=(1, 2))
            errors = change / np.linalg.norm(y[:, 0] - y[:, 0].mean(1, keepdims=True), axis=(1, 2))
            row[name] = f"{errors.mean():.3f} ± {errors.std(ddof=1):.3f}"
        rows.append(row)
    caption = "The change of the pooled features, over their spread among images"
    report.table("angle", rows, f"{caption}; {seeds} seeds.")
