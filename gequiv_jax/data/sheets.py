"""A table as a spreadsheet saves it: its heading and its rows, wherever in the file they lie."""

import csv
import dataclasses
import io
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from gequiv_jax.data import formats, limits

SUFFIXES = ".csv", ".tsv", ".txt", ".xlsx", ".xlsm"
_FILE_HEADING = re.compile(r"file|image|img|path|name|id\b", re.I)
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?", re.I)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")

Grid = list[list[str]]


@dataclasses.dataclass(frozen=True)
class Sheet:
    """Columns of text by heading. One of them, `key`, names an image in each row.

    Attributes:
        lines: Each row's number in the file.
        skipped: The numbers of the other rows below the heading that hold something.
        delimiter: What parted the cells; empty for a workbook.
    """

    path: Path
    columns: dict[str, np.ndarray]
    key: str
    lines: np.ndarray
    skipped: list[int]
    delimiter: str

    def heading(self, name: str) -> str:
        """The column of this name, in any case."""
        for found in name, *self.columns:
            if found in self.columns and found.casefold() == name.casefold():
                return found
        raise ValueError(f"{self.path} has no column {name!r}; it has {', '.join(self.columns)}.")

    def numbers(self, name: str, insist: bool = False) -> np.ndarray | None:
        """A column's numbers, NaN where it has none. None if it holds text, unless we `insist`."""
        cells = [re.sub(r"[\s']|%$", "", c).replace("\u2212", "-") for c in self.columns[name]]
        given = {i: cell for i, cell in enumerate(cells) if cell.casefold() not in _MISSING}
        odd = [i for i, cell in given.items() if not _NUMBER.fullmatch(cell)]
        point = "." if odd else self._decimal_mark(name, list(given.values()))
        grouping, found = "." if point == "," else ",", np.full(len(cells), np.nan)
        for i, cell in () if odd else given.items():
            whole, _, rest = cell.partition(point)
            if re.search("[.,]", rest) or (grouping in whole and not _THOUSANDS.fullmatch(whole)):
                odd.append(i)
            else:
                found[i] = float(cell.replace(grouping, "").replace(point, "."))
        if odd and insist:
            raise ValueError(
                f"Expected a number for {name} in row {self.lines[odd[0]]} of {self.path}, got "
                f"{str(self.columns[name][odd[0]])!r}."
            )
        return None if odd else found

    def _decimal_mark(self, name: str, cells: Sequence[str]) -> str:
        marked = [cell for cell in cells if re.search("[.,]", cell)]
        for cell in marked:
            if not _THOUSANDS.fullmatch(cell):
                return re.findall("[.,]", cell)[-1]
        if not any("," in cell for cell in marked):
            return "."
        if self.delimiter != ";":
            raise ValueError(
                f"The commas in {name} of {self.path}, as in {marked[0]}, could mark thousands or "
                "decimals. Save the numbers without a thousands separator, or with a point."
            )
        return ","


def _grids(path: Path) -> Iterator[tuple[Grid, str]]:
    """Each way to read the file: a workbook's sheets, or a text by each delimiter."""
    limits.check_table(path)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        import pandas as pd

        sheets = pd.read_excel(path, None, header=None, dtype=str, na_filter=False)
        yield from ((sheet.to_numpy().tolist(), "") for sheet in sheets.values())
        return
    import charset_normalizer

    found = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if found is None:
        raise ValueError("its encoding is unknown; save it as UTF-8")
    text = str(found)
    for delimiter in "\t;,| ":
        lines = io.StringIO(text, newline=None)
        yield list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True)), delimiter


def _cells(grid: Grid) -> np.ndarray:
    cells = np.full((len(grid), max(map(len, grid), default=0)), "", object)
    for row, values in zip(cells, grid, strict=True):
        row[: len(values)] = [value.strip() for value in values]
    return cells


def _is_name(cell: str) -> bool:
    """Whether a cell looks like an image's name, and not like a heading."""
    return formats.suffix(Path(cell)) in formats.SUFFIXES or bool(re.search(r"\d", cell))


def _sheet(
    path: Path, cells: np.ndarray, column: int, first: int, last: int, delimiter: str
) -> Sheet:
    """The table in whose `column` the rows from `first` to `last` name images."""
    filled = (cells != "").sum(1)
    above = [i for i in range(first) if filled[i] > 1 and not _is_name(cells[i, column])]
    start = above[-1] + 1 if above else 0
    # Titles above, and totals or remarks below, are no rows. A lost image's row is one.
    rows = [
        i
        for i in range(start, len(cells))
        if (first <= i <= last and cells[i, column])
        or (_is_name(cells[i, column]) and (filled[i] > 1 or " " not in cells[i, column]))
    ]
    used = [j for j in range(cells.shape[1]) if (cells[rows, j] != "").any()]
    names = {j: (cells[start - 1, j] if above else "") or str(j + 1) for j in used}
    if repeated := [name for name in names.values() if list(names.values()).count(name) > 1]:
        raise ValueError(f"{path} has two columns named {repeated[0]!r}.")
    skipped = sorted(set((start + np.flatnonzero(filled[start:])).tolist()) - set(rows))
    columns = {name: cells[rows, j].astype(str) for j, name in names.items()}
    return Sheet(path, columns, names[column], np.add(rows, 1), [i + 1 for i in skipped], delimiter)


def read_sheet(path: Path, images_named: Callable[[str], Sequence[Path]]) -> Sheet:
    """The table in a file: the sheet, delimiter and column by which most images are named."""
    try:
        grids = [(_cells(grid), delimiter) for grid, delimiter in _grids(path)]
    except Exception as error:  # parsers raise many types, and none names the file
        raise ValueError(f"Cannot read the table {path}: {error}.") from error
    found = []
    for cells, delimiter in grids:
        for column, values in enumerate(cells.T):
            labelled = np.flatnonzero((values != "") & ((cells != "").sum(1) > 1)).tolist()
            named = {i: tuple(files) for i in labelled if (files := images_named(values[i]))}
            if named:
                first = min(named)
                headed = any(_FILE_HEADING.search(cell) for cell in values[:first])
                score = len(set(named.values())), headed, not values[first].isdigit()
                found.append((score, named, (cells, column, first, max(named), delimiter)))
    if not found:
        raise ValueError(
            f"Expected a column of image names and a column of labels in {path}, found none that "
            "names an image in or below its folder. If they lie elsewhere, pass --data_dir."
        )
    score, named, place = max(found, key=lambda entry: entry[0])
    if any(s == score and set(n.items()) != set(named.items()) for s, n, _ in found):
        raise ValueError(
            f"Two columns or sheets of {path} could each name the images. Keep one sheet, and "
            'head that column "file".'
        )
    return _sheet(path, *place)
