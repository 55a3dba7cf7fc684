"""One pass over a part's images, which finds all that splitting and preprocessing need."""

import dataclasses
import hashlib
import math
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gequiv_jax.data.brightness import levels
from gequiv_jax.data.dataset import Part

# Arrays are read in blocks of about this many values, which stay in cache.
_BLOCK_VALUES = 2**18
# A larger image gives its mean and deviation from a sparser grid of pixels.
_MOMENT_PIXELS = 2**20


@dataclasses.dataclass(frozen=True)
class Survey:
    """For each image: its shape `[3]`, type, `levels`, `moments`, and a key that copies share.

    `moments` are `[3, C]`: each channel's count of values that are not missing, their sum, and
    the sum of their squares. `checksum` covers the part's labels and pixels.
    """

    shapes: np.ndarray
    dtypes: np.ndarray
    levels: np.ndarray
    moments: list[np.ndarray]
    keys: np.ndarray
    checksum: int


def _moments(block: np.ndarray) -> np.ndarray:
    block = block.reshape(len(block), -1, *block.shape[-2:])
    step = math.ceil(math.sqrt(block.shape[1] * block.shape[2] / _MOMENT_PIXELS))
    some = block[:, ::step, ::step].reshape(len(block), -1, block.shape[3])
    values, ones = np.ma.filled(some, 0).astype(np.float64), np.ones(some.shape[1])
    sums = ones @ values
    counts = np.ma.count(some, 1) if np.ma.is_masked(some) else np.full_like(sums, len(ones))
    return np.stack([counts, sums, ones @ np.square(values, out=values)], 1)


def _keys(block: np.ndarray) -> list[int]:
    """Digests that turns and mirrors keep: of scrambled pixels, summed along each axis."""
    values = np.ma.getdata(block)
    mixed = values.view(f"u{values.itemsize}").astype(np.uint32).reshape(*values.shape[:-2], -1)
    bands = np.tile(np.arange(1, 2 * values.shape[-1], 2, dtype=np.uint32), values.shape[-2])
    mixed *= bands * np.uint32(0x9E3779B1)
    mixed ^= mixed >> 15
    along_axes = []
    for size in values.shape[1:-1]:
        mixed = mixed.reshape(len(values), size, -1)
        along_axes.append(mixed.sum(2, np.uint32))
        mixed = mixed.sum(1, np.uint32)

    def digest(*lines: np.ndarray) -> int:
        either_way = sorted(min(sums.tobytes(), sums[::-1].tobytes()) for sums in lines)
        return int.from_bytes(hashlib.blake2b(b"|".join(either_way), digest_size=7).digest())

    return list(map(digest, *along_axes, strict=True))


def _blocks(part: Part) -> Iterator[np.ndarray]:
    """Every image, in blocks `[n, H, W, C]`."""
    images, count = part.images, len(part.labels)
    if isinstance(images, np.ndarray):
        size = max(1, _BLOCK_VALUES // images[0].size)
        yield from (images[start : start + size] for start in range(0, count, size))
        return
    with ThreadPoolExecutor(4) as pool:
        for start in range(0, count, 16):
            yield from (x[None] for x in pool.map(images, range(start, min(start + 16, count))))


def survey(part: Part) -> Survey:
    """Reads every image of a part once."""
    checksum = zlib.crc32(repr(part.labels.tolist()).encode(), part.checksum)
    if part.groups is not None:
        checksum = zlib.crc32(repr(part.groups.tolist()).encode(), checksum)
    shapes, dtypes, found, moments, keys = [], [], [], [], []
    for block in _blocks(part):
        checksum = zlib.crc32(np.ascontiguousarray(np.ma.getdata(block)).data, checksum)
        shapes += [block.shape[1:]] * len(block)
        dtypes += [block.dtype.name] * len(block)
        found.append(levels(block))
        moments += list(_moments(block))
        keys += _keys(block)
    return Survey(
        np.array(shapes), np.array(dtypes), np.vstack(found), moments, np.array(keys), checksum
    )


def fingerprint(surveys: Mapping[str, Survey]) -> str:
    """A checksum of a whole source, which does not depend on where it lies."""
    return "-".join(f"{surveys[name].checksum:08x}" for name in sorted(surveys))
