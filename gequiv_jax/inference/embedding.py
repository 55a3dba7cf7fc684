"""Invariant vectors of images, from a run or from pretrained weights alone."""

import dataclasses
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np
from jax import Array

from gequiv_jax import models
from gequiv_jax.data.dataset import Part, Source
from gequiv_jax.data.decoding import decode
from gequiv_jax.data.fitting import fitted
from gequiv_jax.data.pixels import Axes, Reading
from gequiv_jax.data.survey import survey
from gequiv_jax.inference.inputs import Inputs, image_files, in_order
from gequiv_jax.inference.predictor import Predictor, open_run
from gequiv_jax.models import pretrained as published
from gequiv_jax.models.backbones.base import Tap
from gequiv_jax.runs.folder import RunFolder, check_output, write_output
from gequiv_jax.runs.writing import PathLike

# The mean and deviation of ImageNet's 8-bit pixels, for grey and for colour.
_IMAGENET = {1: ((114.5,), (57.6,)), 3: ((123.7, 116.3, 103.5), (58.4, 57.1, 57.4))}


class _Embedder(nn.Module):
    """What a net's last dense layer takes. If it has none, the mean of its last map."""

    net: nn.Module

    def __call__(self, x: Array) -> Array:
        seen = []

        def watch(call: Callable[..., Any], args: Any, options: Any, context: Any) -> Any:
            if isinstance(context.module, Tap):
                seen.append(args[0].mean(range(1, args[0].ndim - 1)))
            elif isinstance(context.module, nn.Dense) and context.module.name == "classes":
                seen.append(args[0])
            return call(*args, **options)

        with nn.intercept_methods(watch):
            self.net(x)
        return seen[-1]


def _from_run(workdir: PathLike, unfinished: bool) -> Predictor:
    folder = RunFolder(workdir)
    if folder.description().task().dense:
        raise ValueError("A segmentation run has no vector for a whole image. Use --pretrained.")
    return open_run(folder, unfinished)


def _from_weights(source: str, group: str, files: list[Path], reading: Reading) -> Predictor:
    source = published.HUB_IDS["resnet18"] if source == "auto" else source
    part = Part(lambda row: decode(files[row], reading), np.zeros(len(files)), files)
    images, rows = Source({"train": part}, reading=reading), np.arange(len(files))
    found = fitted(images, {"train": survey(part)}, rows, None, None)
    if found.dtype == "uint8" and found.shape[2] in _IMAGENET:
        mean, std = _IMAGENET[found.shape[2]]
        found = dataclasses.replace(found, mean=mean, std=std)
    name = published.identify(published.fetch(source))
    model: Any = models.create_backbone(name, group, pretrained=source, least_side=64)
    return Predictor(model, model.published_variables(found.shape[2]), found, ())


def embed_files(
    inputs: Sequence[PathLike] | PathLike,
    output: PathLike,
    workdir: PathLike | None = None,
    *,
    pretrained: str | None = None,
    group: str | None = None,
    scale: float | None = None,
    resize: bool = False,
    axes: Axes | None = None,
    unfinished: bool = False,
) -> np.ndarray:
    """Writes a vector for each image, which the group's turns and mirrors leave as it is.

    Args:
        inputs: Image files, and folders whose images at any depth are taken.
        output: An `.npz`, which gets `files` `[N]` and `embeddings` `[N, D]`.
        workdir: A run. The vectors are what its last layer takes.
        pretrained: With no run, a hub id or a file; by default ResNet-18. The vectors are the mean
            of its last map. Their size, and unless they have 8 bits their scale, are settled from
            these images, so embed those that are to be compared in one call.
        group: With no run; by default p4m.
        scale: As in `predict_files`. So are `resize`, `axes` and `unfinished`.

    Returns:
        The embeddings.
    """
    files = list(image_files(inputs))
    if Path(output).suffix.lower() != ".npz":
        raise ValueError(f"Expected an output that ends in .npz, got {output}.")
    if workdir and (pretrained or group):
        raise ValueError("A run has its own weights and group. Give either it, or those.")
    check_output(output, "set of embeddings")
    if workdir:
        found = _from_run(workdir, unfinished)
    else:
        found = _from_weights(pretrained or "auto", group or "p4m", files, Reading(axes))
    variables = {name: {"net": tree} for name, tree in found.variables.items()}
    found = dataclasses.replace(found, model=_Embedder(found.model), variables=variables)
    reading = found.preprocessing.reading
    reading = dataclasses.replace(reading, axes=axes or reading.axes)
    images = Inputs(lambda row: decode(files[row], reading), files, scale, resize)
    batches = images.conformed(found.preprocessing, 8 * found.batch_size)
    vectors, buffer = in_order((rows, found.run(x)) for rows, x in batches), io.BytesIO()
    np.savez(buffer, files=np.array(files, str), embeddings=vectors)
    write_output(output, buffer.getvalue(), "set of embeddings")
    return vectors
