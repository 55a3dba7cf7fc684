"""Finds the image that a table's cell names, however the cell spells it."""

import collections
import functools
import os
import unicodedata
from pathlib import Path

from gequiv_jax.data import formats
from gequiv_jax.data.folders import list_files


def _parts(name: str) -> tuple[str, ...]:
    folded = unicodedata.normalize("NFC", name).casefold().replace("\\", "/")
    return tuple(part for part in folded.split("/") if part not in ("", "."))


def _bare(name: str) -> str:
    """A spreadsheet drops the zeros that a number starts with."""
    return (name.lstrip("0") or "0") if name.isdigit() else name


class Finder:
    """The images in and below a folder, by name.

    A name may be a path from that folder, or from any other machine: the file that shares the
    longest end with it is meant. Case, the suffix and leading zeros may be lost.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @functools.cached_property
    def _by_end(self) -> dict[tuple[str, ...], list[Path]]:
        found = collections.defaultdict(list)
        for file in list_files(self.folder, strict=False).images:
            *above, name = _parts(str(file))
            stem = formats.stem(Path(name))
            for spelling in {name, stem, f"\0{_bare(stem)}"}:
                for start in range(len(above) + 1):
                    found[(*above[start:], spelling)].append(file)
        return found

    def __call__(self, name: str) -> list[Path]:
        """The files that fit best: none, one, or several that the name cannot tell apart."""
        path = self.folder / name.replace("\\", "/")
        if formats.suffix(path) in formats.SUFFIXES and os.path.isfile(path):
            return [path]
        *above, last = _parts(name) or ("",)
        for spelling in last, f"\0{_bare(last)}":
            for start in range(len(above) + 1):
                if found := self._by_end.get((*above[start:], spelling)):
                    return found
        return []
