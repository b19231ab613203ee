"""Splits a CSV file into lines of cells, whatever its separator."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from clmap.core.errors import InputError, warn_once
from clmap.core.numerals import NumberReader, is_number

MAX_BYTES = 64 * 2**20
# In order of preference: a comma is the likeliest to be part of a cell instead.
_SEPARATORS = "\t;|, "
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*(?=\n)', re.IGNORECASE)
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]$|#+$)")
_SUMMARY = re.compile(r"(?:(?:grand )?totals?|(sum)|(average|avg)):?", re.IGNORECASE)
_FORMULA_START = ("=", "+", "-", "@", "#", "'", "\t", "\r", "\n", " ")


class CellRow(NamedTuple):
    """A row of a file that holds something."""

    line: int
    cells: tuple[str, ...]

    @property
    def width(self) -> int:
        """The number of cells, less the empty ones at the end."""
        return next((end for end in range(len(self.cells), 0, -1) if self.cells[end - 1]), 0)

    @property
    def is_comment(self) -> bool:
        """`#1,2.5` is a label with a number, and `#N/A` a spreadsheet's error: neither is a comment."""
        return bool(_COMMENT.match(self.cells[0])) and (self.cells[0][1:2].isspace() or self.width == 1)


def split_lines(path: Path, text: str, is_header: Callable[[CellRow], bool]) -> tuple[list[CellRow], str]:
    """At least one line, and the separator: the one that shows the header, or else the most numbers."""

    def split(text: str, separator: str) -> Iterator[CellRow]:
        for row in _split(path, text, separator):
            # The space that marks a comment has been taken for a separator.
            is_comment = separator == " " and row.cells[0] == "#" and not is_header(row)
            yield CellRow(row.line, (" ".join(row.cells).strip(),)) if is_comment else row

    def fit(separator: str) -> tuple[bool, int, bool]:
        sample: list[CellRow] = []
        with suppress(InputError):
            sample.extend(islice(split(text[:200_000], separator), 60))
        rows = [row.cells for row in sample if not row.is_comment]
        divided = [cells for cells in rows if len(cells) > 1]
        if separator == " ":
            # Spaces also divide titles, labels and lists in a cell, so only numbers can speak for them,
            # and not in a row that has another separator.
            divided = [cells for cells in divided if is_number(cells[0]) or not re.search("[,;|]", cells[0])]
        numbers = sum(is_number(cell) for cells in divided for cell in cells[:40])
        return any(map(is_header, sample)), numbers, 2 * len(divided) > len(rows) and separator != " "

    declared = _SEPARATOR_LINE.match(text)
    separator = declared[1] if declared else max(_SEPARATORS, key=fit)
    if not (rows := list(split(text[declared.end() if declared else 0 :], separator))):
        raise InputError(f"{path}: the file is empty.")
    return rows, separator


def _split(path: Path, text: str, separator: str) -> Iterator[CellRow]:
    # An extra empty line at the end comes back as an empty row, unless an open quotation swallows it.
    reader = csv.reader(chain(io.StringIO(text), "\n"), delimiter=separator, skipinitialspace=True)
    start = end = 0
    try:
        for cells in reader:
            start, end = end + 1, reader.line_num
            if any(stripped := tuple(unicodedata.normalize("NFC", cell.strip()) for cell in cells)):
                yield CellRow(start, stripped)
    except csv.Error as error:
        raise InputError(f"{path}, line {end + 1}: {error}. Is a quotation mark left open?") from None
    if cells:
        raise InputError(f"{path}, line {start}: a quotation mark is opened and never closed.")


def without_total(path: Path, rows: Sequence[CellRow], read: NumberReader) -> Sequence[CellRow]:
    """Drop a last row that only sums up the rest."""

    def columns() -> Iterator[list[float]]:
        for column in range(len(rows[-1].cells)):
            with suppress(ValueError, IndexError):
                yield [read(row.cells[column], column) for row in rows]

    name = next(filter(None, rows[-1].cells), "")
    return rows[:-1] if is_total(f"{path}, line {rows[-1].line}", "row", name, columns()) else rows


def is_total(where: str, kind: str, name: str, series: Iterable[Sequence[float]]) -> bool:
    """Whether a last row or column is the `Total` or `Average` of the rest. It ends each of `series`.

    Warns if so. One named `sum` may as well be a kernel, and is refused.
    """
    if not (match := _SUMMARY.fullmatch(name)):
        return False
    fits = [
        len(parts) > 1 and math.isclose(sum(parts) / (len(parts) if match[2] else 1), last, rel_tol=5e-3)
        for *parts, last in series
    ]
    if not (fits and all(fits)):
        return False
    found = f"{where}: the {kind} {name!r} equals the {'mean' if match[2] else 'sum'} of the other {kind}s"
    if match[1]:
        raise InputError(
            f"{found}, so it may be data or a total. Rename it if it is data, or else delete it."
        )
    warn_once(f"{found}, and is left out. Rename it if it is data.")
    return True


def escape_cell(text: str) -> str:
    """Keep text from being taken for a formula by a spreadsheet, or for a comment by our reader."""
    return "'" + text if text.startswith(_FORMULA_START) else text


def unescape_cell(text: str) -> str:
    return text[1:] if text.startswith("'") and text[1:].startswith(_FORMULA_START) else text
