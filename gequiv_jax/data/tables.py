"""A data set whose labels, and perhaps splits and groups, are columns of a table."""

import re
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from gequiv_jax.data import targets, volumes
from gequiv_jax.data.dataset import SPLITS, Part, Source
from gequiv_jax.data.decoding import decode
from gequiv_jax.data.naming import Finder
from gequiv_jax.data.pixels import Reading
from gequiv_jax.data.sheets import Sheet, read_sheet
from gequiv_jax.data.splitting import role
from gequiv_jax.data.targets import Request

_LABEL_HEADINGS = "label", "labels", "class", "target", "category", "tags"
_SPLIT_HEADINGS = "split", "subset", "partition"
_YES, _NO = {"1", "1.0", "1,0", "true", "yes", "y", "x"}, {"0", "0.0", "0,0", "false", "no", "n"}
_UNKNOWN = "", "NA", "N/A", "n/a", "#N/A", "nan", "NaN"
_BETWEEN_TAGS = re.compile(r"\s*[;|,]\s*")


def _files(sheet: Sheet, finder: Finder) -> np.ndarray:
    """Each row's image."""
    names = sheet.columns[sheet.key].tolist()
    found = list(map(finder, names))
    for name, line, files in zip(names, sheet.lines, found, strict=True):
        where = f"Row {line} of {sheet.path} names {name}"
        if not files:
            others = sum(not files for files in found) - 1
            more = f" Nor are those of {others:,} more rows." * bool(others)
            raise FileNotFoundError(f"{where}, which is not in or below {finder.folder}.{more}")
        if len(files) > 1:
            raise ValueError(f"{where}, which could be {files[0]} or {files[1]}. Give its path.")
    return np.array([files[0] for files in found], object)


def _split_column(sheet: Sheet, others: list[str]) -> tuple[str | None, np.ndarray]:
    """The column that gives the splits, if any, and each row's split."""
    for name in others:
        cells = sheet.columns[name]
        roles = {cell: role(cell) for cell in set(cells.tolist())}
        known = [found for found in roles.values() if found]
        mostly = len(roles) <= 6 and (2 * len(known) > len(roles) or len(set(known)) > 1)
        if not mostly and name.casefold() not in _SPLIT_HEADINGS:
            continue
        if None in roles.values():
            row = next(i for i, cell in enumerate(cells) if roles[cell] is None)
            raise ValueError(
                f"Expected train, val or test for {name} in row {sheet.lines[row]} of "
                f"{sheet.path}, got {str(cells[row])!r}."
            )
        return name, np.array([roles[cell] for cell in cells])
    return None, np.full(len(sheet.lines), "train")


def _ticks(cells: np.ndarray) -> np.ndarray | None:
    """A column of yes and no as 1 and 0. A blank is a no, unless the column spells some out."""
    words = np.char.lower(cells)
    yes, no = np.isin(words, list(_YES)), np.isin(words, list(_NO))
    if not (yes | no | np.isin(cells, _UNKNOWN)).all():
        return None
    return np.where(yes | no | ((cells == "") & ~no.any()), yes, np.nan)


def _label_columns(sheet: Sheet, others: list[str], request: Request) -> list[str]:
    known = {name.casefold() for name in sheet.columns}
    if request.label and (request.training or {n.casefold() for n in request.label} <= known):
        return list(dict.fromkeys(map(sheet.heading, request.label)))
    named = [name for name in others if name.casefold() in _LABEL_HEADINGS]
    if len(named) == 1 or len(others) == 1:
        return named or others
    if others and all(_ticks(sheet.columns[name]) is not None for name in others):
        return others
    listed = (f"{name} (such as {sheet.columns[name][0]})" for name in others)
    raise ValueError(
        f"Say which column of {sheet.path} holds the labels, with --label. Besides the images' "
        f"names it has: {', '.join(listed) or 'none'}."
    )


def _tags(cells: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Cells that list an image's labels, as a column for each label."""
    between = _BETWEEN_TAGS if any(map(_BETWEEN_TAGS.search, cells)) else re.compile(r"\s+")
    listed = [set(between.split(cell)) - set(_UNKNOWN) for cell in cells]
    names = sorted(set().union(*listed))
    return np.array([[name in tags for name in names] for tags in listed], float), names


def _check_words(cells: np.ndarray, what: str) -> None:
    """Refuses text that would give classes which the user cannot have meant."""
    words = set(cells.tolist()) - set(_UNKNOWN)
    if lists := [w for w in sorted(words) if words & set(_BETWEEN_TAGS.split(w)) - {w}]:
        raise ValueError(
            f"{what} has cells such as {lists[0]!r}, which look like several labels. If they are, "
            "pass --task=multilabel; if each is one class, --as_classes."
        )
    seen: dict[str, str] = {}
    for word in sorted(words):
        if seen.setdefault(word.casefold(), word) != word:
            raise ValueError(
                f"{what} has both {seen[word.casefold()]!r} and {word!r}. Spell them alike or, if "
                "they are two classes, pass --as_classes."
            )
    if len(words) > max(targets.MANY_VALUES, len(cells) / 3):
        raise ValueError(
            f"{what} has {len(words):,} different texts in {len(cells):,} rows. For numbers, pass "
            "--task=regress; if each is a class, --as_classes."
        )


def _labels(
    sheet: Sheet, columns: list[str], request: Request, what: str
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The columns' values, `[N]` or `[N, K]`; which rows have them all; and the K names."""
    cells = np.array([unicodedata.normalize("NFC", cell) for cell in sheet.columns[columns[0]]])
    ticks: list[Any] = [_ticks(sheet.columns[name]) for name in columns]
    several = len(columns) > 1 or request.task == "multilabel"
    if several and request.task != "regress" and all(t is not None for t in ticks):
        values = np.stack(ticks, 1)
    elif request.task == "multilabel" and len(columns) == 1:
        values, columns = _tags(cells)
    elif several or request.task == "regress":
        numbers: list[Any] = [sheet.numbers(name, insist=True) for name in columns]
        values = np.stack(numbers, 1)
    elif (found := sheet.numbers(columns[0])) is not None:
        values = found
    else:
        if request.training and not (request.as_classes or request.task):
            _check_words(cells, what)
        return cells, ~np.isin(cells, _UNKNOWN), columns
    return values, np.isfinite(values.reshape(len(values), -1)).all(1), columns


def _once_each(sheet: Sheet, files: np.ndarray, kept: np.ndarray, *facts: np.ndarray) -> np.ndarray:
    """The `kept` rows, less those that repeat another. Two rows that disagree are refused."""
    first: dict[Path, int] = {}
    for row in np.flatnonzero(kept).tolist():
        other = first.setdefault(files[row], row)
        if not all(np.array_equal(fact[row], fact[other]) for fact in facts):
            raise ValueError(
                f"Rows {sheet.lines[other]} and {sheet.lines[row]} of {sheet.path} both name "
                f"{files[row]}, and disagree. Give each image one row."
            )
    return np.array(list(first.values()), int)


def _groups(sheet: Sheet, name: str, splits: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each row's value of `split_by`, of which none may lie in two of the given splits."""
    groups = np.char.lower(sheet.columns[name])
    homes: dict[Any, Any] = {}
    for row in rows:
        if not groups[row]:
            raise ValueError(f"Row {sheet.lines[row]} of {sheet.path} has no {name}.")
        if homes.setdefault(groups[row], splits[row]) != splits[row]:
            raise ValueError(
                f"{sheet.path} puts the {name} {sheet.columns[name][row]} in both the "
                f"{homes[groups[row]]} and the {splits[row]} split, which --split_by forbids."
            )
    return groups


def read_table(path: Path, folder: Path, reading: Reading, request: Request) -> Source:
    """The images in or below `folder` that a table names, with their labels."""
    request.refuse_for(path, "labels", ("classify", "multilabel", "regress"), "label", "split_by")
    finder = Finder(folder)
    sheet = read_sheet(path, finder)
    files, by = _files(sheet, finder), request.split_by
    by = sheet.heading(by) if by and (request.training or by in sheet.columns) else None
    others = [name for name in sheet.columns if name not in (sheet.key, by)]
    asked = {name.casefold() for name in request.label}
    given, splits = _split_column(sheet, [name for name in others if name.casefold() not in asked])
    columns = _label_columns(sheet, [name for name in others if name != given], request)
    what = f"The column {', '.join(columns)} of {path}"
    values, labelled, names = _labels(sheet, columns, request, what)
    if not labelled.any():
        raise ValueError(f"{what} is empty.")
    rows = _once_each(sheet, files, labelled, values, splits)
    groups = _groups(sheet, by, splits, rows)[rows] if by else None
    task = targets.task_of(values[rows], request, what)
    labels, files = targets.shaped(values[rows], task, what, names), files[rows]
    reading = volumes.settled(reading, files.tolist())

    def part(chosen: np.ndarray) -> Part:
        paths, some = files[chosen].tolist(), None if groups is None else groups[chosen]
        return Part(lambda row: decode(paths[row], reading), labels[chosen], paths, some)

    parts = {name: part(splits[rows] == name) for name in SPLITS if name in splits[rows]}
    notes = [f"The labels are the column {', '.join(columns)}."] * (not request.label)
    if passed := sorted([*sheet.skipped, *sheet.lines[~labelled]]):
        notes.append(
            f"Passed over {len(passed):,} rows with no image or no label, such as row {passed[0]}."
        )
    if task == "classify" and labels.dtype.kind == "f" and not request.task:
        notes.append("Its few values are taken for classes. For a number, pass --task=regress.")
    return Source(parts, reading=reading, notes=tuple(notes), task=task, names=names, label=columns)
