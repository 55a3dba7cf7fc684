"""Reading a `.safetensors` file into a backbone's variables."""

import contextlib
import math
import os
from collections.abc import Iterator
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
from jax import Array

from gequiv_jax.models.pretrained.base import PlainBackbone
from gequiv_jax.models.pretrained.dinov2 import DINOv2
from gequiv_jax.models.pretrained.resnet import ResNet18, ResNet50

Name = Literal["resnet18", "resnet50", "dinov2"]

BACKBONES: dict[Name, type[PlainBackbone]] = {
    "resnet18": ResNet18,
    "resnet50": ResNet50,
    "dinov2": DINOv2,
}
HUB_IDS: dict[Name, str] = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "dinov2": "facebook/dinov2-small",
}

# The number of tensors tells a network from its deeper or embellished relatives, and the shape of
# one of them from its wider or grouped ones.
_SIGNATURES: dict[Name, tuple[int, str, list[int]]] = {
    "resnet18": (100, "layer1.1.conv2.weight", [64, 64, 3, 3]),
    "resnet50": (265, "layer1.2.conv2.weight", [64, 64, 3, 3]),
    "dinov2": (222, "embeddings.position_embeddings", [1, 1370, 384]),
}
_UNUSED = "fc.weight", "fc.bias", "num_batches_tracked", "mask_token"
_FIRST_LAYERS = "conv1.weight", "embeddings.patch_embeddings.projection.weight"


@contextlib.contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except safetensors.SafetensorError as error:
        raise ValueError(f"Cannot read {path} as safetensors: {error}.") from None


def identify(path: str | os.PathLike[str]) -> Name:
    """Which of `BACKBONES` a `.safetensors` file holds, from its header alone.

    ResNets have timm's or torchvision's tensor names, and DINOv2 those of `transformers`.

    Raises:
        ValueError: If the file is damaged, or holds another network.
    """
    with _opened(path) as file:
        names = [name for name in list(file.keys()) if not name.endswith(_UNUSED)]
        for kind, (count, name, shape) in _SIGNATURES.items():
            if len(names) == count and name in names and file.get_slice(name).get_shape() == shape:
                return kind
    raise ValueError(
        f"Expected the weights of a network like {', '.join(HUB_IDS.values())}, but {path} holds "
        f"another, of {len(names)} tensors ({', '.join(names[:2])}, ...)."
    )


def for_bands(kernel: np.ndarray, bands: int) -> np.ndarray:
    """A first layer's kernel `[..., C, F]` as `[..., bands, F]`, with the same sum over bands."""
    colours = kernel.shape[-2]
    shares = np.arange(colours)[:, None] == np.arange(bands) % colours
    shares |= ~shares.any(axis=1, keepdims=True)
    return np.einsum("...cf,cb->...bf", kernel, shares / shares.sum(axis=1, keepdims=True))


def _converted(tensor: np.ndarray, name: str, shape: tuple[int, ...]) -> np.ndarray | None:
    """Torch's tensor, which has its outputs first, in Flax's layout; or None if it does not fit."""
    if tensor.ndim == 4:
        tensor = tensor.transpose(2, 3, 1, 0)
        if name in _FIRST_LAYERS and tensor.shape[2] == 3:
            tensor = for_bands(tensor, shape[2])
        return tensor if tensor.shape == shape else None
    tensor = tensor.T if tensor.ndim == 2 else tensor
    return tensor.reshape(shape) if tensor.size == math.prod(shape) else None


def load(
    path: str | os.PathLike[str], backbone: PlainBackbone, channels: int = 3
) -> dict[str, Any]:
    """A backbone's variables, read from a `.safetensors` file.

    For other than three bands, band `i` takes the first layer's filters for colour `i % 3`, and
    bands with one colour share them equally. A colour that no band takes is shared by all. So an
    image whose bands are equal gives exactly the response of that grey image in RGB, and a single
    band gets the sum over the colours. A file made for `channels` bands is used as it is.

    Args:
        path: The file, as `fetch` gives it.
        backbone: The backbone. Only the stages that it keeps are read.
        channels: The number of bands in the images.

    Returns:
        What `backbone.init` would: "params", and for a ResNet "batch_stats".

    Raises:
        ValueError: If the file is damaged, or a tensor is missing or has the wrong shape.
    """
    if channels < 1:
        raise ValueError(f"Expected at least one band, got {channels}.")
    images = jax.ShapeDtypeStruct((1, 32, 32, channels), jnp.float32)
    wanted = jax.eval_shape(lambda x: backbone.init(jax.random.key(0), x), images)
    with _opened(path) as file:
        names, kind = set(file.keys()), type(backbone).__name__

        def read(keys: jax.tree_util.KeyPath, leaf: jax.ShapeDtypeStruct) -> Array:
            name = backbone.tensor_name(tuple(key.key for key in keys[1:]))
            if name not in names:
                raise ValueError(f"Expected the weights of {kind}, but {path} has no {name}.")
            tensor = file.get_tensor(name)
            value = _converted(tensor.astype(np.float32), name, leaf.shape)
            if value is None:
                raise ValueError(
                    f"Expected {name} in {path} to fit {kind}'s {leaf.shape}, got {tensor.shape}."
                )
            return jax.device_put(np.ascontiguousarray(value, leaf.dtype))

        return jax.tree.map_with_path(read, dict(wanted))
