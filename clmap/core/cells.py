"""Splits a delimited file into rows of cells, whatever its separator, and reads the numbers in them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from clmap.core.errors import InputError
from clmap.core.numerals import is_number, readings
from clmap.core.text import read_text

# In order of preference: a comma is the likeliest to be part of a cell instead.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_SAMPLE_ROWS = 60
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*(?=\n)', re.IGNORECASE)
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]$|#+$)")
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
_FORMULA_START = ("=", "+", "-", "@", "#", "'", "\t", "\r", "\n", " ")


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: tuple[str, ...]

    @property
    def width(self) -> int:
        """The number of cells, less the empty ones at the end."""
        return next((end for end in range(len(self.cells), 0, -1) if self.cells[end - 1]), 0)

    @property
    def is_comment(self) -> bool:
        """`#1,2.5` is a label with a number, and `#N/A` a spreadsheet's error: neither is a comment."""
        first = self.cells[0]
        return bool(_COMMENT.match(first)) and (first[1:2].isspace() or self.width == 1)


@dataclass(frozen=True, slots=True)
class Cells:
    text: str
    separator: str
    rows: tuple[Row, ...]
    """Every row that holds something. There is at least one."""


def read_cells(path: Path, *, max_bytes: int, is_header: Callable[[Row], bool] = lambda row: False) -> Cells:
    """A separator under which `is_header` recognises a row is preferred to any other."""
    text = read_text(path, max_bytes=max_bytes)
    if declared := _SEPARATOR_LINE.match(text):
        separator, text = declared[1], text[declared.end() :]
    else:
        separator = max(_SEPARATORS, key=lambda candidate: _fit(path, text, candidate, is_header))
    rows = tuple(_split(path, text, separator))
    if not rows:
        raise InputError(f"{path}: the file is empty.")
    return Cells(text, separator, rows)


def _fit(path: Path, text: str, separator: str, is_header: Callable[[Row], bool]) -> tuple[bool, int, bool]:
    sample: list[Row] = []
    with suppress(InputError):
        sample.extend(islice(_split(path, text[:200_000], separator), _SAMPLE_ROWS))
    rows = [row for row in sample if not row.is_comment]
    divided = [row for row in rows if len(row.cells) > 1]
    numbers = sum(is_number(cell) for row in divided for cell in row.cells[:40])
    # Spaces also divide titles and labels, so only numbers can speak for them.
    mostly_divided = 2 * len(divided) > len(rows) and separator != " "
    return any(map(is_header, sample)), numbers, mostly_divided


def _split(path: Path, text: str, separator: str) -> Iterator[Row]:
    stream = io.StringIO(text)
    ended = False

    def lines() -> Iterator[str]:
        nonlocal ended
        yield from stream
        ended = True

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if ended:
                raise InputError(f"{path}, line {line}: a quotation mark is opened and never closed.")
            if any(stripped := tuple(unicodedata.normalize("NFC", cell.strip()) for cell in cells)):
                yield Row(line, stripped)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Is a quotation mark left open?") from None


@dataclass(frozen=True, slots=True)
class _Habits:
    """What the unambiguous cells show about how numbers are spelled."""

    decimal_marks: frozenset[str]
    marks_thousands: bool
    has_whole_numbers: bool


class Numbers:
    """Reads the numbers in some rows. Where `1,234` could be either of two, its neighbours decide."""

    def __init__(self, rows: Sequence[Row], separator: str) -> None:
        self._rows = rows
        self._separator = separator
        self._known_habits: dict[int | None, _Habits] = {}

    def read(self, text: str, column: int) -> float:
        """The finite value of a cell. Raises `ValueError` with the cause."""
        values = readings(text)
        if not values:
            raise ValueError(f"{quoted(text)} is not a number" if text else "the cell is empty")
        ambiguous = len(values) > 1 and values["."] != values[","]
        value = values[self._decimal_mark(text, column)] if ambiguous else values.popitem()[1]
        if not math.isfinite(value):
            raise ValueError(f"{quoted(text)} is too large a number")
        return value

    def _decimal_mark(self, text: str, column: int) -> str:
        own, other = (",", ".") if "," in text else (".", ",")
        nearby = self._habits(column)
        marks = nearby.decimal_marks or self._habits(None).decimal_marks
        if marks == {own} or (not marks and self._is_usual(own, nearby)):
            return own
        if marks == {other} and self._habits(None).marks_thousands:
            return other
        raise ValueError(
            f"in {quoted(text)} the {own!r} could mark decimals or thousands. "
            "Save the file with one decimal mark and no thousands marks"
        )

    def _is_usual(self, mark: str, nearby: _Habits) -> bool:
        # Spreadsheets write semicolons where the comma marks decimals: there, 4.000 under 2 may be 4000.
        if self._separator == ";":
            return mark == "," or not nearby.has_whole_numbers
        return mark == "."

    def _habits(self, column: int | None) -> _Habits:
        """Of one column, or of them all."""
        if column not in self._known_habits:
            part = slice(None) if column is None else slice(column, column + 1)
            cells = {cell for row in self._rows for cell in row.cells[part]}
            certain = [(cell, *values) for cell in cells if len(values := readings(cell)) == 1]
            self._known_habits[column] = _Habits(
                decimal_marks=frozenset(mark for _, mark in certain),
                marks_thousands=any(("," if mark == "." else ".") in cell for cell, mark in certain),
                has_whole_numbers=any(map(str.isdigit, cells)),
            )
        return self._known_habits[column]


def without_total(rows: Sequence[Row], numbers: Numbers) -> Sequence[Row]:
    """Drop a last row that calls itself the total, if it really is the sum of a column above it."""
    if len(rows) < 3 or not _TOTAL.fullmatch(next(filter(None, rows[-1].cells), "")):
        return rows
    sums = []
    for column in range(len(rows[-1].cells)):
        with suppress(ValueError, IndexError):
            *parts, total = (numbers.read(row.cells[column], column) for row in rows)
            sums.append(math.isclose(sum(parts), total, rel_tol=5e-3))
    return rows[:-1] if sums and all(sums) else rows


def quoted(text: str) -> str:
    """A cell as a message shows it."""
    return repr(text if len(text) <= 40 else text[:37] + "...")


def escape_cell(text: str) -> str:
    """Keep text from being taken for a formula by a spreadsheet, or for a comment by our reader."""
    return "'" + text if text.startswith(_FORMULA_START) else text


def unescape_cell(text: str) -> str:
    return text[1:] if text.startswith("'") and text[1:].startswith(_FORMULA_START) else text
