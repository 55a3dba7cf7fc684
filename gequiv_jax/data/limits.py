"""Limits on what a file may ask for, checked from its header before anything is decoded."""

import zipfile

MAX_PIXELS = 100_000_000
MAX_IMAGE_BYTES = 2 * 2**30
MAX_ARCHIVE_BYTES = 16 * 2**30


def check_image(height: int, width: int, size_in_bytes: int = 0) -> None:
    """Refuses an image past the limits."""
    if height * width > MAX_PIXELS or size_in_bytes > MAX_IMAGE_BYTES:
        raise ValueError(
            f"an image of {height}x{width} is past the limit of {MAX_PIXELS // 10**6} megapixels "
            f"and {MAX_IMAGE_BYTES >> 30} GiB; cut it into tiles"
        )


def check_archive(archive: zipfile.ZipFile) -> None:
    """Refuses an archive that would unpack past the limit."""
    total = sum(member.file_size for member in archive.infolist())
    if total > MAX_ARCHIVE_BYTES:
        raise ValueError(
            f"it unpacks to {total / 2**30:.0f} GiB, past the limit of "
            f"{MAX_ARCHIVE_BYTES >> 30} GiB; a folder of images streams at any size"
        )
