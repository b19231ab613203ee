"""A matrix of numbers in a CSV file, with or without a title, a header and row labels."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from clmap.core.cells import MAX_BYTES, CellRow, split_lines, unescape_cell, without_total
from clmap.core.errors import InputError
from clmap.core.numerals import is_number, number_reader, quoted
from clmap.core.text import read_text

# What stands where a number went missing. Taking one for a label would silently drop a row or a column.
_LOST_NUMBER = re.compile(
    r"[+-]?(nan|inf(inity)?)|n/?a|null|none|-+|\?|#n/a|#[a-z/0]+[!?]|##+"
    r"|\d[\d.,]* ?([mun\u00b5]?s|m?[jw]|[gm]hz|ipc|%|x)",
    re.IGNORECASE,
)
_REMARKS = re.compile(r"(note|remark|comment)s?", re.IGNORECASE)
# What a header calls the column of row labels.
_CORNER = re.compile(
    r"|#|id|index|no\.?|(name|label|row|workload|job|task|program|benchmark|app|kernel)s?([ /\\].*)?",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class LabelledMatrix:
    values: tuple[tuple[float, ...], ...]
    """At least one row, and all rows of one length."""
    row_labels: tuple[tuple[str, ...], ...]
    """Each row's leading text cells; empty tuples where the file has none."""
    column_labels: tuple[str, ...]
    """Empty where the file has no header."""
    label_headings: tuple[str, ...]
    """What the header calls the columns of row labels."""
    lines: tuple[int, ...]
    """Each row's line in the file."""


def read_matrix(path: Path, *, minus_infinity: bool = False) -> LabelledMatrix:
    """With `minus_infinity`, a cell may hold `-inf`."""
    lines, separator = split_lines(path, read_text(path, max_bytes=MAX_BYTES), lambda row: False)
    above, header, rows, width = _layout(path, _without_margin([row for row in lines if not row.is_comment]))
    if len(header) > 1 and _REMARKS.fullmatch(header[-1]):
        header, width = header[:-1], width - 1
        rows = [CellRow(row.line, row.cells[:width] + row.cells[width + 1 :]) for row in rows]
    first = len(list(takewhile(lambda column: _holds_labels(rows, header, column), range(width - 1))))
    full = [row for row in above if 1 < width == row.width and all(row.cells[first:width])]
    if len(full) > 1:
        raise InputError(
            f"{path}, line {full[1].line}, column {first + 1}: {quoted(full[1].cells[first])} is not a "
            f"number, and line {full[0].line} is already a header. Keep one row of column names."
        )
    read = number_reader([row.cells for row in rows], separator)
    rows = without_total(path, rows, read)

    def value(row: CellRow, column: int) -> float:
        try:
            if column == width or column >= len(row.cells):
                raise ValueError(f"this row has {row.width} cell{'s' * (row.width != 1)}; expected {width}")
            is_forbidden = minus_infinity and row.cells[column].lower() in ("-inf", "-infinity")
            return -math.inf if is_forbidden else read(row.cells[column], column)
        except ValueError as cause:
            name = f" ({quoted(header[column])})" if column < len(header) else ""
            raise InputError(f"{path}, line {row.line}, column {column + 1}{name}: {cause}.") from None

    return LabelledMatrix(
        tuple(tuple(value(row, column) for column in range(first, max(width, row.width))) for row in rows),
        tuple(tuple(map(unescape_cell, row.cells[:first])) for row in rows),
        header[first:],
        header[:first],
        tuple(row.line for row in rows),
    )


def _is_label(cell: str) -> bool:
    return bool(cell) and not is_number(cell) and not _LOST_NUMBER.fullmatch(cell)


def _is_words(row: CellRow) -> bool:
    return all(map(_is_label, filter(None, row.cells)))


def _without_margin(rows: list[CellRow]) -> list[CellRow]:
    """A table need not start in a spreadsheet's first column."""
    filled = (row for row in rows if row.width > 1)
    margin = min((next(i for i, cell in enumerate(row.cells) if cell) for row in filled), default=0)
    return [CellRow(row.line, row.cells[margin:]) for row in rows if row.width > margin]


def _layout(
    path: Path, lines: list[CellRow]
) -> tuple[list[CellRow], tuple[str, ...], Sequence[CellRow], int]:
    """The lines above the numbers; the header among them, if any; the numbers' rows; and their width."""
    widths = Counter(row.width for row in lines if not _is_words(row))
    if not widths:
        raise InputError(f"{path}: there are no numbers in this file.")
    width = max(widths, key=lambda each: (widths[each], each))
    # Details of an export, such as `Rows,12`, may hold numbers. They count as a title only above a header.
    top = takewhile(lambda row: _is_words(row) or (row.width < width and _is_label(row.cells[0])), lines)
    start = max((index + 1 for index, row in enumerate(top) if _is_words(row)), default=0)
    # R leaves out the cell above the row labels, so a header may be one short.
    has_header = start > 0 and lines[start - 1].width >= max(width - 1, min(width, 2))
    if not has_header and lines[start].width >= width and _numbers_the_columns(path, lines[start:]):
        has_header, start = True, start + 1
    names = lines[start - 1].cells[: lines[start - 1].width]
    header = ("",) * (width - len(names)) + tuple(map(unescape_cell, names)) if has_header else ()
    return lines[:start], header, lines[start:], len(header) or width


def _numbers_the_columns(path: Path, rows: Sequence[CellRow]) -> bool:
    """Whether the first row is a header such as `,0,1,2`, which pandas writes for unnamed columns."""
    cells = rows[0].cells[: rows[0].width]
    counting = tuple(map(str, range(len(cells))))
    if len(rows) < 2 or len(cells) < 3:
        return False
    if cells == counting and not any(all(map(str.isdigit, filter(None, row.cells))) for row in rows[1:]):
        raise InputError(
            f"{path}, line {rows[0].line}: 0, 1, 2 may be the first row's values, or the columns' numbers. "
            "Put a row of column names above it if they are values, or else delete it."
        )
    return (
        bool(_CORNER.fullmatch(cells[0]))
        and " " not in cells[0]
        and cells[1:] in (counting[:-1], counting[1:])
    )


def _holds_labels(rows: Sequence[CellRow], header: tuple[str, ...], column: int) -> bool:
    cells = [row.cells[column] for row in rows if column < len(row.cells) and row.cells[column]]
    if 2 * sum(map(_is_label, cells)) > len(cells):
        return True
    # `job` stands above labels, unless it is one of `job 1,job 2`.
    is_corner = column == 0 and bool(
        header and _CORNER.fullmatch(header[0]) and not _CORNER.fullmatch(header[1])
    )
    return is_corner and len(set(cells)) == len(cells) and all(c.isdigit() or _is_label(c) for c in cells)
