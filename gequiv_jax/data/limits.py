"""Limits on what a file may ask for, checked from its header before anything is decoded."""

import math
import zipfile
from collections.abc import Sequence
from pathlib import Path

from gequiv_jax import shapes

MAX_PIXELS, MAX_VOXELS = 100_000_000, 300_000_000
MAX_IMAGE_BYTES = 2 * 2**30
MAX_ARCHIVE_BYTES = 16 * 2**30
MAX_SCENE_PIXELS = 1_000_000_000
MAX_TABLE_BYTES = 2**28


def check_image(size: Sequence[int], size_in_bytes: int = 0) -> None:
    """Refuses an image, or a volume, past the limits."""
    most = MAX_PIXELS if len(size) == 2 else MAX_VOXELS
    if math.prod(size) > most or size_in_bytes > MAX_IMAGE_BYTES:
        remedy = "predict --tile takes a larger TIFF" if len(size) == 2 else "cut it into parts"
        raise ValueError(
            f"an image of {shapes.as_text(size)} is past the limit of {most // 10**6} megapixels "
            f"and {MAX_IMAGE_BYTES >> 30} GiB; {remedy}"
        )


def check_archive(archive: zipfile.ZipFile) -> None:
    """Refuses an archive that would unpack past the limit."""
    total = sum(member.file_size for member in archive.infolist())
    if total > MAX_ARCHIVE_BYTES:
        raise ValueError(
            f"it unpacks to {total / 2**30:.0f} GiB, past the limit of "
            f"{MAX_ARCHIVE_BYTES >> 30} GiB; a folder of images streams at any size"
        )


def check_scene(height: int, width: int, block_bytes: int) -> None:
    """Refuses a scene past the limit, or one that is stored in blocks that are."""
    if height * width > MAX_SCENE_PIXELS:
        raise ValueError(
            f"a scene of {height}x{width} is past the limit of {MAX_SCENE_PIXELS // 10**6} "
            "megapixels; cut it into parts"
        )
    if block_bytes > MAX_IMAGE_BYTES:
        raise ValueError(
            f"its strips are past the limit of {MAX_IMAGE_BYTES >> 30} GiB; save it in tiles"
        )


def check_table(path: Path) -> None:
    """Refuses a text or a workbook that is, or would unpack, past the limit."""
    size = path.stat().st_size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    if size > MAX_TABLE_BYTES:
        raise ValueError(f"it holds {size >> 20} MiB, past the limit of {MAX_TABLE_BYTES >> 20}")
