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
from jax.interpreters import partial_eval

from gequiv_jax.backends import in_chunks
from gequiv_jax.nn import BatchNorm
from gequiv_jax.nn.conv import ConvBase
from gequiv_jax.training.predictor import Predictor, load
from gequiv_jax.training.run_folder import PathLike, RunFolder, write_atomically

EXPORT_FORMAT_VERSION = 1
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

        # All that depends on the weights alone is computed now, and stored as constants.
        with nn.intercept_methods(fold), jax.ensure_compile_time_eval():
            return predictor.model.apply(
                predictor.variables, predictor.preprocessing.normalize(images)
            )  # type: ignore[return-value]

    return logits


def _for_any_platform(predictor: Predictor) -> Callable[[Array], Array]:
    """The `frozen` model. A CPU takes chunks, as its fast convolution needs a known batch size."""

    def whole(images: Array) -> Array:
        # Within a loop, the layers that folding leaves unused would be stored with their kernels.
        traced = jax.make_jaxpr(frozen(predictor))(images)
        live, _ = partial_eval.dce_jaxpr(traced.jaxpr, [True], instantiate=True)
        return jax.core.eval_jaxpr(live, traced.consts, images)[0]

    def on_cpu(images: Array) -> Array:
        chunked = functools.partial(in_chunks, whole, size=CPU_CHUNK)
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


def export_run(workdir: PathLike, output: PathLike | None = None) -> epath.Path:
    """Writes the model, by default to `model.jaxexport` in the run folder, and a `.json` beside it.

    It takes any number of images of the training size and type, on a CPU, GPU or TPU.
    """
    predictor = load(workdir)
    target = (
        RunFolder(workdir).path / "model.jaxexport"
        if output is None
        else epath.Path(output).expanduser()
    )
    sidecar = target.with_name(target.name + ".json")
    if target.exists() and not sidecar.exists():
        raise ValueError(f"{target} exists and is not an export. Choose another output.")
    preprocessing = predictor.preprocessing
    exported = export(predictor)
    description = {
        "format_version": EXPORT_FORMAT_VERSION,
        "classes": predictor.classes,
        "preprocessing": dataclasses.asdict(preprocessing),
        "jax_version": jax.__version__,
    }
    target.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(sidecar, json.dumps(description, indent=2).encode())
    write_atomically(target, bytes(exported.serialize()))
    return target
