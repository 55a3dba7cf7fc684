"""The one way from raw images to a model's input, in training and ever after."""

import dataclasses
import math
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from gequiv_jax import shapes
from gequiv_jax.data import resizing
from gequiv_jax.data.brightness import Brightness, full_scale, levels, rival_depths
from gequiv_jax.data.pixels import Reading

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# An image this many times as long and wide as any in training shows another kind of scene.
FAR_SIZE = 3


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """How a run brings images to one size, depth and scale. It commutes with turns and mirrors.

    `conform` runs on the host and gives images that can be batched; `normalize` runs on the
    device. Images that already conform pass through `conform` unchanged.

    Attributes:
        shape: `(H, W, C)` of the training images, once conformed; of volumes, `(D, H, W, C)`.
        dtype: Their type: "uint8", "uint16" or "float32".
        white: The value of full intensity, or None for measurements that have none.
        mean: Of each channel. It is also what missing values and margins are filled with.
        std: Of each channel. A value for each pixel would break equivariance.
        fit: "contain" scales an image to fit the shape. "cover" crops it, which runs of format 1
            did; it does not commute with quarter turns of an oblong image. "tiles" keeps its size,
            and the shape is that of the tiles that a segmenter takes.
        reading: How files are decoded.
        gains: The factor for each other type of image that training met.
        brightness: The peaks of the training images.
        sides: The least and greatest `sqrt(H * W)` of the training images as they came.
        native: Their `(H, W)`, if all had the same.
        extremes: Their least and greatest value.
        least_step: Volumes are all shrunk by this factor, and by more only if they do not fit.
    """

    shape: tuple[int, ...]
    dtype: str
    white: float | None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    fit: Literal["contain", "cover", "tiles"] = "contain"
    reading: Reading = dataclasses.field(default_factory=Reading)
    gains: tuple[tuple[str, float], ...] = ()
    brightness: Brightness | None = None
    sides: tuple[float, float] | None = None
    native: tuple[int, ...] | None = None
    extremes: tuple[float, float] | None = None
    least_step: float = 0.0

    @property
    def dims(self) -> int:
        """The number of spatial axes."""
        return len(self.shape) - 1

    def usual_gain(self, dtype: str) -> float:
        """The factor that images of this type had in training, or else the ratio of the whites."""
        by_type = self.white / np.iinfo(dtype).max if self.white and dtype != "float32" else 1.0
        return dict(self.gains).get(dtype, by_type)

    def _expected(self) -> Brightness:
        """The training images' peaks, or if they were not recorded a generous estimate."""
        high = self.white or math.inf
        typical = min(high, float(np.max(np.abs(self.mean) + 2 * np.array(self.std))))
        return self.brightness or Brightness(typical / 3, typical, high, self.dtype == "float32")

    def gain(self, dtype: str, found: np.ndarray, what: str = "The images") -> float:
        """The factor that brings a set of images, of one type and these `levels`, to our scale.

        Raises:
            ValueError: If no factor that their type suggests fits them, or several do.
        """
        expected, seen, usual = self._expected(), Brightness.of(found), self.usual_gain(dtype)
        if seen is None:
            return usual
        gains, rivals = {usual}, set()
        if dtype != self.dtype and dtype not in dict(self.gains):
            white = full_scale(dtype, seen)
            gains = {1.0, self.white / white} if self.white and white else {1.0}
            rivals = {self.white / w for w in rival_depths(dtype, found)} if self.white else set()
        if len(gains) > 1:
            fitting = {g for g in gains | rivals if expected.resembles(seen, g)}
        else:  # 8 bits leave no doubt about the depth, so such images are simply dark
            fitting = {g for g in gains if expected.admits(seen, g, dtype == self.dtype == "uint8")}
        if self.dtype != "float32":
            fitting = {g for g in fitting if g * seen.high <= 1.05 * np.iinfo(self.dtype).max}
        if len(fitting) == 1 and fitting <= gains and seen.signed <= expected.signed:
            return fitting.pop()
        raise ValueError(
            f"{what} are {dtype} and typically peak at {'±' * seen.signed}{seen.typical:.4g}; the "
            f"training images are {self.dtype} and peak at {expected.typical:.4g}. Give the factor "
            f"between the two scales with --scale (such as {expected.typical / seen.typical:.2g}), "
            "or --scale=1 to take the values as they are."
        )

    def check_size(
        self, size: tuple[int, ...], what: str = "An image", flag: str = "--resize"
    ) -> None:
        """Refuses an image of this `(H, W)` if it is far larger or smaller than training's."""
        size = size[: self.dims]
        own, side = shapes.mean_side(self.shape[:-1]), shapes.mean_side(size)
        least, greatest = self.sides or (own, own)
        near = min(own, least) / FAR_SIZE < side < max(own, greatest) * FAR_SIZE
        if not near and self.fit != "tiles":
            remedy = "If it is a scene, label its tiles with predict --tile. "
            remedy *= side > own and self.dims == 2
            raise ValueError(
                f"{what} is {shapes.as_text(size)}, and the training images are about "
                f"{greatest if side > own else least:.0f} pixels a side. {remedy}If it shows one "
                f"subject at another resolution, pass {flag}."
            )

    def canvas(self, size: tuple[int, ...]) -> tuple[int, ...]:
        """The size that an image of this `(H, W)` is brought to."""
        return size[: self.dims] if self.fit == "tiles" else self.window(size)

    def window(self, size: tuple[int, ...]) -> tuple[int, ...]:
        """What the model takes of an image of this `(H, W)`. An oblong shape turns with it."""
        if self.dims == 3:  # the longest of the axes that turn gets the longest side, and so on
            kept = 0 if self.reading.cubes else 1
            own, given = sorted(self.shape[kept:-1]), size[kept:3]
            return *self.shape[:kept], *(own[sum(m <= n for m in given) - 1] for n in given)
        height, width, _ = self.shape
        if self.fit == "cover" or (size[0] - size[1]) * (height - width) > 0:
            return height, width
        side = round(math.sqrt(height * width))
        return (side, side) if size[0] == size[1] else (width, height)

    def conform(self, pixels: np.ndarray, gain: float | None = None) -> np.ndarray:
        """One image in our channels, type and scale, on its `canvas`, with nothing missing.

        Args:
            pixels: `[H, W, C]` of uint8, uint16 or float32, masked where values are missing.
            gain: The factor for its values. By default `gain` judges the image by itself.
        """
        if pixels.ndim != len(self.shape):
            raise ValueError(f"Expected [{shapes.spatial(self.dims)}, C], got {pixels.shape}.")
        channels = pixels.shape[-1], self.shape[-1]
        if channels[0] != channels[1] and channels not in ((1, 3), (3, 1)):
            raise ValueError(
                f"Expected images with {channels[1]} channels, got shape {pixels.shape}."
            )
        if gain is None:
            gain = self.gain(pixels.dtype.name, levels(pixels[None]))
        size = self.canvas(pixels.shape)
        if self.conforms(pixels, gain):
            return pixels
        fill = np.array(self.mean if channels[0] == len(self.mean) else np.mean(self.mean)) / gain
        fill = np.rint(fill) if pixels.dtype.kind == "u" else fill
        if np.ma.is_masked(pixels):
            pixels = np.where(np.ma.getmask(pixels), np.float32(fill), np.ma.getdata(pixels))
        if pixels.shape[:-1] != size and self.fit == "cover":
            pixels = resizing.cover(pixels, size)
        elif pixels.shape[:-1] != size:
            pixels = resizing.contain(pixels, size, fill, self.least_step)
        if channels == (3, 1):
            # Only in float64 does a pixel round alike wherever it lies in the matrix product.
            pixels = pixels @ _LUMA[:, None].astype(np.float32 if self.fit == "cover" else float)
        values = np.broadcast_to(pixels * np.float32(gain), (*size, channels[1]))
        if self.dtype != "float32":
            values = np.rint(values).clip(0, self.white)
        return values.astype(self.dtype)

    def conforms(self, images: np.ndarray, gain: float) -> bool:
        """Whether `conform` would leave these images `[..., H, W, C]` as they are."""
        shape = images.shape[-len(self.shape) :]
        wanted = (*self.canvas(shape), self.shape[-1]), self.dtype, 1
        return (shape, images.dtype, gain) == wanted and not np.ma.is_masked(images)

    def normalize(self, images: Array | np.ndarray) -> Array:
        """`(images - mean) / std` in float32: conformed `[..., H, W, C]` as the model's input."""
        mean, std = (np.array(values, np.float32) for values in (self.mean, self.std))
        return (jnp.asarray(images, jnp.float32) - mean) / std
