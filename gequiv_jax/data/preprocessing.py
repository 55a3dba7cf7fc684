"""How images are brought to the one size, depth and scale that a model was trained on."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def _fit(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Scales an image to cover `size`, and keeps its middle."""
    height, width = pixels.shape[:2]
    scale = min(height / size[0], width / size[1])
    top, left = max(0, height - scale * size[0]) / 2, max(0, width - scale * size[1]) / 2
    box = left, top, width - left, height - top
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(pixels, 2, 0))
    resized = (plane.resize(size[::-1], Image.Resampling.BILINEAR, box) for plane in planes)
    return np.dstack(list(map(np.asarray, resized)))


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """The `shape` and `dtype` of a data set's images, and their normalisation.

    `white` is the value of full intensity, or None for measurements with no such value. There
    is one `mean` and `std` for each channel, as a value for each pixel would break equivariance.
    """

    shape: tuple[int, int, int]
    dtype: str
    white: float | None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Preprocessing":
        """The inverse of `dataclasses.asdict` and JSON."""
        return cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()})  # type: ignore[arg-type]

    def conform(self, pixels: np.ndarray) -> np.ndarray:
        """One image `[H, W, C]` in our shape and type, undistorted.

        8-bit and 16-bit images are rescaled to our `white`; other values are taken as they are.
        """
        if pixels.shape == self.shape and pixels.dtype == self.dtype:
            return pixels
        gain = (
            self.white / np.iinfo(pixels.dtype).max
            if self.white and pixels.dtype.kind == "u"
            else 1
        )
        channels = pixels.shape[2], self.shape[2]
        if channels[0] != channels[1] and channels not in ((1, 3), (3, 1)):
            raise ValueError(
                f"Expected images with {channels[1]} channels, got shape {pixels.shape}."
            )
        if pixels.shape[:2] != self.shape[:2]:
            pixels = _fit(pixels, self.shape[:2])
        if channels == (3, 1):
            pixels = pixels @ _LUMA[:, None]
        values = np.broadcast_to(pixels * np.float32(gain), self.shape)
        if self.dtype != "float32":
            values = np.rint(values).clip(0, self.white)
        return values.astype(self.dtype)

    def fitted(self, batches: Iterable[np.ndarray]) -> "Preprocessing":
        """A copy that standardises each channel of these images."""
        moments = np.array(
            [
                [
                    np.full(b.shape[-1], len(b)),
                    b.mean((0, 1, 2), np.float64),
                    b.var((0, 1, 2), np.float64),
                ]
                for b in batches
            ]
        )
        counts, means, variances = moments.swapaxes(0, 1)
        mean = np.average(means, 0, counts)
        std = np.sqrt(np.average(variances + (means - mean) ** 2, 0, counts))
        std[std == 0] = 1
        return dataclasses.replace(self, mean=tuple(mean.tolist()), std=tuple(std.tolist()))

    def normalize(self, images: Array | np.ndarray) -> Array:
        """Conformed images as the model's float32 input."""
        mean, std = (np.array(values, np.float32) for values in (self.mean, self.std))
        return (jnp.asarray(images, jnp.float32) - mean) / std
