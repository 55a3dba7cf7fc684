"""Random crops of images and their masks, at full resolution, to train a segmenter on."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import ndimage

from gequiv_jax.data.dataset import Batch, Split
from gequiv_jax.groups import AxialGroup, Group

# The augmentations that move pixels. They are made here, where the masks move along.
MOVES = "flip", "rotate", "affine"
# An epoch's crops cover images this many times, and volumes once. They are at least so many.
PASSES, _LEAST_CROPS = 4, 256
# The shares of the crops that lie on a class other than the first, and that are interpolated.
# Interpolation smooths noise, so a model must also see pixels as they are.
_ON_FOREGROUND, _WARPED = 1 / 3, 0.6
_ZOOM, _STRETCH = 1.5, 1.15


def per_epoch(split: Split, side: int) -> int:
    """The number of crops in an epoch."""
    sizes = split.labels[:, :-2]
    crops = int(np.ceil(sizes.prod(1) / side ** sizes.shape[1]).sum())
    return max(_LEAST_CROPS, crops * (PASSES if sizes.shape[1] == 2 else 1))


class Crops:
    """Stands in for a `Split` in training.

    Args:
        split: Images with masks.
        side: Of a crop. Past an image's edge, it shows the reflection. If the group keeps the
            depth axis, a crop is no deeper than the median volume.
        kinds: Those of `MOVES` among them are made.
        group: Each crop is also a random view under its quarter turns and mirrors.
        target: From a mask to the numbers `[H, W]` that a model learns.
        gigabytes: How much of the decoded data to keep.
    """

    def __init__(
        self,
        split: Split,
        side: int,
        kinds: Sequence[str],
        group: Group,
        target: Callable[[np.ndarray], np.ndarray],
        gigabytes: float,
    ) -> None:
        self.split, self.side, self.kinds, self.target = split, side, kinds, target
        self.views, sizes = group.matrices[list(group.grid_elements)].round(), split.labels[:, :-2]
        self.size = np.full(group.dims, side)
        if isinstance(group, AxialGroup):
            self.size[0] = min(side, np.median(sizes[:, 0]))
        pixel = split.image(0)[(0,) * group.dims]
        each = sizes.prod(1).mean() * (pixel.nbytes + 4)
        self._example = functools.lru_cache(max(1, int(gigabytes * 2**30 / each)))(self._read)

    def __len__(self) -> int:
        return per_epoch(self.split, self.side)

    def _read(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An image, its target, and as many places in each of its foreground's classes."""
        target = self.target(self.split.mask(index)).astype(np.float32)
        classes, places = np.ceil(target).ravel(), [np.arange(0)]
        for value in np.unique(classes[classes > 0]):
            inside = np.flatnonzero(classes == value)
            places.append(inside[np.linspace(0, len(inside) - 1, 256).astype(int)])
        return self.split.image(index), target, np.concatenate(places)

    def _matrix(self, random: np.random.Generator) -> np.ndarray:
        """From a crop's offsets to the image's."""
        matrix, dims = random.choice(self.views).copy(), len(self.size)
        matrix[:, -1] *= random.choice((1, -1)) if "flip" in self.kinds else 1
        if random.random() < _WARPED:
            if "affine" in self.kinds:
                matrix *= _ZOOM ** random.uniform(-1, 1) * _STRETCH ** random.uniform(-1, 1, dims)
            angle = random.uniform(0, 2 * math.pi) * ("rotate" in self.kinds)
            cos, sin = math.cos(angle), math.sin(angle)
            matrix[-2:] = np.array([[cos, -sin], [sin, cos]]) @ matrix[-2:]
        return matrix

    def _crop(self, random: np.random.Generator) -> Batch:
        image, target, places = self._example(int(random.integers(len(self.split))))
        size, half = np.array(target.shape), (self.size - 1) / 2
        middle = random.uniform(0, size)
        if len(places) and random.random() < _ON_FOREGROUND:
            middle = np.unravel_index(random.choice(places), size) + random.uniform(-half, half)
        spare = size - self.size
        corner = np.rint(middle - half).clip(np.minimum(spare, 0), np.maximum(spare, 0))
        matrix = self._matrix(random)
        sample = functools.partial(
            ndimage.affine_transform,
            matrix=matrix,
            offset=corner + half - matrix @ half,
            output_shape=tuple(self.size),
            output=np.float32,
            mode="reflect",
        )
        bands = [sample(band, order=1) for band in np.moveaxis(image, -1, 0)]
        return np.stack(bands, -1), sample(target, order=0)

    def shuffled(
        self, size: int, seed: int, steps: range, share: slice = slice(None)
    ) -> Iterator[Batch]:
        """A host's `share` of each training batch, which depends on the seed and step alone."""
        for step in steps:
            crops = (self._crop(np.random.default_rng([seed, step, i])) for i in range(size)[share])
            images, targets = map(np.stack, zip(*crops, strict=True))
            yield images, targets
