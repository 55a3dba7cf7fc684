"""Which files are images, by their names."""

from pathlib import PurePath

NIFTI, TIFF = (".nii", ".nii.gz"), (".tif", ".tiff")
PICTURES = ".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".gif", ".pgm", ".ppm"
SUFFIXES = *PICTURES, *TIFF, *NIFTI


def suffix(path: PurePath) -> str:
    """A file's suffix in lower case, with ".nii.gz" as one."""
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def stem(path: PurePath) -> str:
    """Its name without that suffix."""
    return path.name[: len(path.name) - len(suffix(path))]
