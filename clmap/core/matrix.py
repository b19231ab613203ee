"""A matrix of numbers in a CSV file, with or without a title, a header and row labels."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from clmap.core.cells import Numbers, Row, quoted, read_cells, unescape_cell, without_total
from clmap.core.errors import InputError
from clmap.core.numerals import is_number

MAX_BYTES = 64 * 2**20
# What stands where a number went missing. Taking one for a label would silently drop a row or a column.
_LOST_NUMBER = re.compile(
    r"[+-]?(nan|inf(inity)?)|n/?a|null|none|-+|\?|#n/a|#[a-z/0]+[!?]|##+"
    r"|\d[\d.,]* ?([mun\u00b5]?s|m?[jw]|[gm]hz|ipc|%|x)",
    re.IGNORECASE,
)
_MINUS_INFINITY = ("-inf", "-infinity")
_REMARKS = re.compile(r"(note|remark|comment)s?", re.IGNORECASE)
_CORNER = re.compile(
    r"|#|id|index|no\.?|(name|label|row|workload|job|task|program|benchmark|app|kernel)s?([ /\\].*)?",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Matrix:
    values: tuple[tuple[float, ...], ...]
    """At least one row, and all rows of one length."""
    row_labels: tuple[tuple[str, ...], ...]
    """Each row's leading text cells; empty tuples where the file has none."""
    column_labels: tuple[str, ...] | None
    label_headings: tuple[str, ...]
    """What the header, if any, calls the columns of row labels."""
    lines: tuple[int, ...]
    """Each row's line in the file."""


def read_matrix(path: Path, *, max_bytes: int = MAX_BYTES, minus_infinity: bool = False) -> Matrix:
    """With `minus_infinity`, a cell may hold `-inf`."""
    cells = read_cells(path, max_bytes=max_bytes)
    above, rows = _split_heading(_without_margin([row for row in cells.rows if not row.is_comment]))
    if not rows:
        raise InputError(f"{path}: there are no numbers in this file.")
    width = _usual_width(rows)
    header = _header(above, width)
    if header:
        width = len(header)
    if header and width > 1 and _REMARKS.fullmatch(header[-1]):
        header, width = header[:-1], width - 1
        rows = [Row(row.line, row.cells[:width] + row.cells[width + 1 :]) for row in rows]
    first = _label_columns(rows, header, width)
    _check_one_header(path, above, first, width)
    numbers = Numbers(rows, cells.separator)
    rows = without_total(rows, numbers)

    def read(text: str, column: int) -> float:
        return -math.inf if minus_infinity and text.lower() in _MINUS_INFINITY else numbers.read(text, column)

    return Matrix(
        values=tuple(_values(path, row, range(first, width), header, read) for row in rows),
        row_labels=tuple(tuple(map(unescape_cell, row.cells[:first])) for row in rows),
        column_labels=header[first:] if header else None,
        label_headings=header[:first] if header else (),
        lines=tuple(row.line for row in rows),
    )


def _is_label(cell: str) -> bool:
    return bool(cell) and not is_number(cell) and not _LOST_NUMBER.fullmatch(cell)


def _is_heading(row: Row) -> bool:
    return all(map(_is_label, filter(None, row.cells)))


def _usual_width(rows: Sequence[Row]) -> int:
    counts = Counter(row.width for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _without_margin(rows: Sequence[Row]) -> Sequence[Row]:
    """A table need not start in a spreadsheet's first column."""
    filled = (row for row in rows if row.width > 1)
    margin = min((next(i for i, cell in enumerate(row.cells) if cell) for row in filled), default=0)
    return [Row(row.line, row.cells[margin:]) for row in rows if row.width > margin] if margin else rows


def _split_heading(rows: Sequence[Row]) -> tuple[Sequence[Row], Sequence[Row]]:
    """The title and header rows, and the rows of numbers under them."""
    width = _usual_width([row for row in rows if not _is_heading(row)])
    # Details of an export, such as `Rows,12`, may hold numbers. They count as a title only above a header.
    top = takewhile(lambda row: _is_heading(row) or (row.width < width and _is_label(row.cells[0])), rows)
    start = max((index + 1 for index, row in enumerate(top) if _is_heading(row)), default=0)
    if len(rows) > start + 1 and not _header(rows[:start], width) and _numbers_the_columns(rows[start:]):
        start += 1
    return rows[:start], rows[start:]


def _numbers_the_columns(rows: Sequence[Row]) -> bool:
    """Whether the first row is a header such as `,0,1,2`, which pandas writes for unnamed columns."""
    cells = rows[0].cells[: rows[0].width]
    counting = tuple(map(str, range(len(cells) + 1)))
    if _CORNER.fullmatch(cells[0]) and " " not in cells[0]:
        return len(cells) > 2 and cells[1:] in (counting[:-2], counting[1:-1])
    has_fractions = not any(all(map(str.isdigit, filter(None, row.cells))) for row in rows[1:])
    return len(cells) > 2 and cells == counting[:-1] and has_fractions


def _header(above: Sequence[Row], width: int) -> tuple[str, ...] | None:
    if not above or (above[-1].width == 1 and width > 1):
        return None
    names = tuple(map(unescape_cell, above[-1].cells[: above[-1].width]))
    if len(names) < width - 1:
        return None
    # R leaves out the cell above the row labels.
    return ("",) * (width - len(names)) + names


def _label_columns(rows: Sequence[Row], header: tuple[str, ...] | None, width: int) -> int:
    def holds_labels(column: int) -> bool:
        cells = [row.cells[column] for row in rows if column < len(row.cells) and row.cells[column]]
        if 2 * sum(map(_is_label, cells)) > len(cells):
            return True
        numbered = all(cell.isdigit() or _is_label(cell) for cell in cells) and len(set(cells)) == len(cells)
        return column == 0 and numbered and header is not None and _is_corner(header)

    return len(list(takewhile(holds_labels, range(width - 1))))


def _is_corner(header: tuple[str, ...]) -> bool:
    """`job` stands above labels, unless it is one of `job 1,job 2`."""
    return bool(_CORNER.fullmatch(header[0])) and not any(map(_CORNER.fullmatch, header[1:2]))


def _check_one_header(path: Path, above: Sequence[Row], first: int, width: int) -> None:
    full = [row for row in above if row.width == width and all(row.cells[first:width])]
    if len(full) > 1 and width > 1:
        raise InputError(
            f"{path}, line {full[1].line}, column {first + 1}: {quoted(full[1].cells[first])} is not a "
            f"number, and line {full[0].line} is already a header. Keep one row of column names."
        )


def _values(
    path: Path, row: Row, columns: range, header: tuple[str, ...] | None, read: Callable[[str, int], float]
) -> tuple[float, ...]:
    def error(column: int, cause: str) -> InputError:
        name = f" ({quoted(header[column])})" if header and column < len(header) else ""
        return InputError(f"{path}, line {row.line}, column {column + 1}{name}: {cause}.")

    if len(row.cells) < columns.stop or row.width > columns.stop:
        cause = f"this row has {row.width} cell{'s' * (row.width != 1)}; expected {columns.stop}"
        raise error(min(row.width, columns.stop), cause)
    values = []
    for column in columns:
        try:
            values.append(read(row.cells[column], column))
        except ValueError as cause:
            raise error(column, str(cause)) from None
    return tuple(values)
