"""A trained run as one `jax.export` file, which needs JAX alone."""

import dataclasses
import functools
import json
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from jax import Array, lax

from gequiv_jax import backends
from gequiv_jax.data import Preprocessing, resizing
from gequiv_jax.data.pixels import PEAK_PERCENTILE
from gequiv_jax.inference.predictor import Predictor, Views, open_run
from gequiv_jax.nn import BatchNorm
from gequiv_jax.nn.conv import ConvBase
from gequiv_jax.runs import writing
from gequiv_jax.runs.description import FORMAT_VERSION
from gequiv_jax.runs.folder import RunFolder
from gequiv_jax.runs.writing import PathLike

PLATFORMS = "cpu", "cuda", "rocm", "tpu"
CPU_CHUNK = 16


def _with_norm(layer: nn.Module, x: Array, norm: BatchNorm) -> Array:
    """A linear layer and the batch norm after it, as the layer alone with other weights."""
    stats, affine, params = (
        norm.variables["batch_stats"],
        norm.variables.get("params", {}),
        layer.variables["params"],
    )
    scale = np.asarray(affine.get("scale", 1) / np.sqrt(stats["var"] + norm.epsilon))
    folded = {name: w * np.tile(scale, w.shape[-1] // len(scale)) for name, w in params.items()}
    folded["bias"] = folded.get("bias", 0) + affine.get("bias", 0) - stats["mean"] * scale
    return layer.clone(parent=None, use_bias=True).apply({"params": folded}, x)  # type: ignore[return-value]


def _inputs(preprocessing: Preprocessing, images: Array) -> Array:
    """`conform` and `normalize` inside a program, for images of the training type and scale."""
    x, mean = images.astype(jnp.float32), np.array(preprocessing.mean, np.float32)
    if images.dtype == jnp.float32:
        x = jnp.where(jnp.isnan(x), mean, x)
    if preprocessing.reading.relative:
        sizes = jnp.where(images == 0, jnp.nan, jnp.abs(images)).reshape(x.shape[0], -1)
        peak = jnp.nan_to_num(jnp.nanpercentile(sizes, PEAK_PERCENTILE, 1), nan=1)
        x = jnp.where(jnp.isnan(images), mean, x / peak[:, None, None, None, None])
    if x.shape[1:-1] != preprocessing.shape[:-1]:
        whole = (lambda v: v) if images.dtype == jnp.float32 else jnp.rint
        down, across = map(np.float32, resizing.matrices(x.shape[1:3], preprocessing.shape[:2]))
        x = jnp.einsum("ah,nhwc->nawc", down, x - whole(mean), precision="highest")
        x = whole(jnp.einsum("bw,nawc->nabc", across, x, precision="highest") + whole(mean))
    return preprocessing.normalize(x)


def frozen(predictor: Predictor) -> Callable[[Array], Array]:
    """Raw images to logits, with kernels expanded and batch norm folded when it is traced."""

    def logits(images: Array) -> Array:
        latest: list[Any] = [None, None, None]

        def fold(call: Callable[..., Any], args: Any, options: Any, context: Any) -> Any:
            if context.method_name != "__call__":
                return call(*args, **options)
            layer, x, y = latest
            if isinstance(context.module, BatchNorm) and args[0] is y:
                return _with_norm(layer, x, context.module)  # the unfolded call is now dead code
            result = call(*args, **options)
            if isinstance(context.module, ConvBase | nn.Dense):
                latest[:] = context.module, args[0], result
            return result

        x = _inputs(predictor.preprocessing, images)
        # All that depends on the weights alone is computed now, and stored as constants.
        with (
            nn.intercept_methods(fold),
            jax.ensure_compile_time_eval(),
            jax.default_matmul_precision("highest"),
        ):
            return predictor.model.apply(predictor.variables, x)  # type: ignore[return-value]

    return logits


def _for_any_platform(predictor: Predictor) -> Callable[[Array], Array]:
    """The `frozen` model. A CPU takes chunks, as its fast convolution needs a known batch size."""
    whole = frozen(predictor)
    if not backends.is_tuned():
        return whole
    # Within a loop, the layers that folding leaves unused would be stored with their kernels.
    whole = backends.without_dead_code(whole)

    def on_cpu(images: Array) -> Array:
        chunked = functools.partial(backends.in_chunks, whole, size=CPU_CHUNK)
        return lax.cond(jnp.asarray(images.shape[0]) >= CPU_CHUNK, chunked, whole, images)

    return lambda images: lax.platform_dependent(images, cpu=on_cpu, default=whole)


def export(predictor: Predictor) -> jax.export.Exported:
    """The `frozen` model for a batch of any size, on every platform."""
    shape = *jax.export.symbolic_shape("batch"), *predictor.preprocessing.shape
    images = jax.ShapeDtypeStruct(shape, predictor.preprocessing.dtype)
    # An export is made to be shared, and source locations would carry the user's paths.
    setting = "jax_traceback_in_locations_limit"
    limit = jax.config.values[setting]
    jax.config.update(setting, 0)
    try:
        return jax.export.export(jax.jit(_for_any_platform(predictor)), platforms=PLATFORMS)(images)
    finally:
        jax.config.update(setting, limit)


def _as_onnx(predictor: Predictor, description: dict[str, Any]) -> bytes:
    from gequiv_jax.inference.onnx import to_onnx

    if (found := predictor.preprocessing).dims == 3:
        raise ValueError("A run on volumes exports to .jaxexport, and not to ONNX.")
    return to_onnx(
        lambda images: predictor.model.apply(predictor.variables, _inputs(found, images)),  # type: ignore[arg-type, return-value]
        (*(found.native or found.shape[:2]), found.shape[2]),
        found.dtype,
        {key: json.dumps(value, ensure_ascii=False) for key, value in description.items()},
    )


def export_run(
    workdir: PathLike,
    output: PathLike | None = None,
    *,
    unfinished: bool = False,
    views: Views = "all",
) -> epath.Path:
    """Writes a run's model as one file, from raw images `[N, H, W, C]` to logits.

    It takes any number of images of the training type and scale, in which NaN marks a missing
    value.

    Args:
        workdir: The run folder.
        output: By default `model.jaxexport` in the run folder. With that suffix or none, it is a
            `jax.export` program for a CPU, GPU or TPU. It takes images of the preprocessing's
            `shape`, which a `.json` beside it gives, with the classes. With ".onnx" it holds those
            as metadata, and if the training images had one size it takes that and scales them.
        unfinished: As in `load`. So is `views`.

    Returns:
        The path of the model.
    """
    folder = RunFolder(workdir)
    target = folder.path / "model.jaxexport" if output is None else epath.Path(output).expanduser()
    if (suffix := target.suffix.lower()) not in ("", ".jaxexport", ".onnx"):
        raise ValueError(f"Expected an output that ends in .jaxexport or .onnx, got {target.name}.")
    sidecar, predictor = (
        target.with_name(target.name + ".json"),
        open_run(folder, unfinished, views),
    )
    folder.check_output(target, "export")
    description = {
        "format_version": FORMAT_VERSION,
        "task": folder.description().config.task,
        "classes": predictor.classes,
        "preprocessing": dataclasses.asdict(predictor.preprocessing),
        "jax_version": jax.__version__,
    }
    if suffix == ".onnx":
        folder.write_output(target, _as_onnx(predictor, description), "export")
    else:
        folder.check_output(sidecar, "export")
        folder.write_output(target, bytes(export(predictor).serialize()), "export")
        folder.write_output(sidecar, writing.as_json(description), "export")
    return target
