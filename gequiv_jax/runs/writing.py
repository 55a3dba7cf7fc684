"""The one function that writes every output, and never over a file of the user's.

An output gets a receipt: its kind and checksum, in a hidden folder beside it. A file may be
replaced only by the same kind of output, and only while it still matches its receipt.
"""

import contextlib
import csv
import hashlib
import io
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from etils import epath

PathLike = str | os.PathLike[str]
RECEIPTS = ".gequiv"


def is_local(path: PathLike) -> bool:
    """Whether a path is on a file system, and not in a bucket."""
    return "://" not in os.fspath(path)


def resolved(path: PathLike) -> epath.Path:
    """Where a path leads, through any links."""
    return epath.Path(os.path.realpath(os.path.expanduser(path)) if is_local(path) else path)


def _is_stream(path: PathLike) -> bool:
    """Whether this is a pipe, a terminal or the like, which takes bytes and holds none."""
    local = Path(path).expanduser()
    nameless = local.is_file() and not resolved(path).exists()
    return is_local(path) and (local.is_char_device() or local.is_fifo() or nameless)


def _signature(kind: str, content: bytes) -> str:
    return f"{kind} {hashlib.sha256(content).hexdigest()}"


def _receipt(target: epath.Path) -> epath.Path:
    return target.parent / RECEIPTS / target.name


def _replace(target: epath.Path, content: bytes) -> None:
    """In one move, so that a kill or a full disk leaves the old file."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        if is_local(target) and target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink(missing_ok=True)


def check_replaceable(path: PathLike, kind: str, adopt: bool = False) -> list[str]:
    """Refuses a path that `write` would refuse, and returns the signature of what lies there."""
    target = resolved(path)
    if _is_stream(path) or not target.exists():
        return []
    if target.is_dir() or (is_local(target) and not os.path.isfile(target)):
        raise ValueError(f"The output {path} is a folder or a device. Name a file.")
    if not target.stat().length:
        return []
    if _receipt(target).exists():
        found = _signature(kind, target.read_bytes())
        if found in _receipt(target).read_text().splitlines():
            return [found]
    elif adopt:
        return [_signature(kind, target.read_bytes())]
    raise ValueError(
        f"{path} exists, and is not an earlier {kind} just as we wrote it. Move or delete it, or "
        "choose another output."
    )


def write(path: PathLike, content: bytes, kind: str | None, adopt: bool = False) -> None:
    """Writes a file whole or not at all. Links and streams are written through.

    Args:
        path: Where, on a file system or in a bucket.
        content: All of it.
        kind: What it is, for its receipt. None is for the files that make up a run, which the run
            folder has claimed by name.
        adopt: Whether a file that has no receipt at all is known to be ours.
    """
    if _is_stream(path):
        with Path(path).expanduser().open("ab") as stream:
            stream.write(content)
        return
    target = resolved(path)
    if kind is not None:
        # The receipt covers the old content too, in case we are stopped between the two moves.
        signatures = *check_replaceable(path, kind, adopt), _signature(kind, content)
        _replace(_receipt(target), "\n".join(signatures).encode())
    _replace(target, content)


def as_json(value: Any) -> bytes:
    """A JSON file's content."""
    return (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode(
        errors="backslashreplace"
    )


def as_png(figure: Any) -> bytes:
    """A Matplotlib figure as a picture."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


def as_picture(pixels: Any) -> bytes:
    """An 8-bit RGB array as a PNG."""
    import imagecodecs

    return bytes(imagecodecs.png_encode(pixels))


def as_tiff(values: Any, tags: Sequence[Any] = (), palette: Any = None) -> bytes:
    """An array `[H, W]` as a compressed TIFF, with these extra tags and any palette `[3, 256]`."""
    import tifffile

    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, compression="zlib", extratags=tags, colormap=palette)
    return buffer.getvalue()


def as_table(*parts: Mapping[str, Sequence[Any]]) -> bytes:
    """`as_csv` of columns by heading, side by side."""
    columns = [column for part in parts for column in part.values()]
    return as_csv([name for part in parts for name in part], zip(*columns, strict=True))


def as_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """A table, in which text that a spreadsheet would run as a formula has a leading `'`."""

    def as_text(value: Any) -> Any:
        risky = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r"))
        return f"'{value}" if risky else value

    text = io.StringIO()
    csv.writer(text).writerows(map(as_text, row) for row in (header, *rows))
    return text.getvalue().encode(errors="surrogateescape")
