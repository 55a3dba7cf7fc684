"""Whether a set of images is on the scale of those that a run was trained on.

A file's type does not give its scale: 16-bit files hold 10 to 16 bits, and floats anything. So
sets are compared by their images' peaks. A set is judged as a whole, as any one image may be dark.
"""

import dataclasses
import math

import numpy as np

# How far a set's typical peak may lie below the training's, or above the training's highest; and
# how far any one image's may lie above that.
DARKER, BRIGHTER, BRIGHTEST = 8, 3, 50


def levels(images: np.ndarray) -> np.ndarray:
    """The least value, the peak and the greatest value of each of `[N, H, W, C]`, as `[N, 3]`.

    The peak is the magnitude that several rows and several columns reach, so that a hot pixel or
    a hot line does not set it. It is 0 for a blank image.
    """
    values = np.ma.filled(images, 0).reshape(len(images), -1, *images.shape[-2:])
    flat = values.reshape(len(values), -1)
    sizes = values if values.dtype.kind == "u" else np.abs(values)
    lines = sizes.reshape(*sizes.shape[:2], -1).max(2), sizes.max(1).max(2)
    reached = [np.sort(m)[:, -min(m.shape[1], 2 + m.shape[1] // 50)] for m in lines]
    return np.stack([flat.min(1), np.minimum(*reached), flat.max(1)], 1).astype(np.float64)


@dataclasses.dataclass(frozen=True)
class Brightness:
    """The peaks of a set of images that are not blank, and whether values fall well below zero.

    `low` is their fifth percentile, `typical` their median, and `high` the highest.
    """

    low: float
    typical: float
    high: float
    signed: bool

    @classmethod
    def of(cls, found: np.ndarray) -> Brightness | None:
        """From the images' `levels`. None if all are blank."""
        least, peaks, _ = found[found[:, 1] > 0].T
        if not len(peaks):
            return None
        low, typical, high = np.percentile(peaks, (5, 50, 100)).tolist()
        return cls(low, typical, high, bool(np.median(least / peaks) < -0.25))

    def admits(self, other: Brightness, gain: float, dark: bool) -> bool:
        """Whether `other`, times `gain`, is not far off. If `dark`, it may be as dark as it is."""
        typical, high = gain * other.typical, gain * other.high
        too_dark = typical < min(self.typical / DARKER, self.low) and high < self.typical / 2
        too_bright = typical > BRIGHTER * self.high or high > BRIGHTEST * self.high
        return not (too_bright or (too_dark and not dark))

    def resembles(self, other: Brightness, gain: float) -> bool:
        """Whether `other`, times `gain`, is close enough to speak for that gain."""
        typical = gain * other.typical
        return min(self.low, self.typical / 3) <= typical <= max(self.high, 3 * self.typical)


def full_scale(dtype: str, seen: Brightness | None) -> float | None:
    """The value of white: the type's largest, 1 for floats that end there, and otherwise none."""
    if dtype != "float32":
        return np.iinfo(dtype).max
    return 1.0 if seen is None or seen.high < 1.5 else None


def rival_depths(dtype: str, found: np.ndarray) -> list[int]:
    """The whites of the shallower cameras whose values these 16-bit images could also be."""
    greatest = found[:, 2].max() if dtype == "uint16" else math.inf
    return [2**bits - 1 for bits in (10, 12, 14) if greatest < 2**bits]
