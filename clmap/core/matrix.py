"""A matrix of numbers in a CSV file, with or without a title, a header and row labels.

Lines of words above the numbers are titles, and the last is the header. Columns of words at either side are
labels. All else must be a number. Where a row or a column could be either, the user is told.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path

from clmap.core.cells import MAX_BYTES, CellRow, is_total, split_lines, unescape_cell, without_total
from clmap.core.errors import InputError, warn_once
from clmap.core.numerals import is_number, number_reader, quoted
from clmap.core.text import read_text

_UNIT = r"(?:[mun\u00b5]|milli|micro|nano)?(?:s|secs?|seconds?|[jw])|[gm]hz|ipc|fps|[gmt]flops|%"
_UNIT_IN_NAME = re.compile(rf"[(\[_]({_UNIT})[)\]]?$", re.IGNORECASE)
# What stands where a number went missing. Taking one for a label would silently drop a row or a column.
_LOST_NUMBER = re.compile(
    rf"[+-]?(nan|inf(inity)?)|n/?a|null|none|-+|\?|#n/a|#[a-z/0]+[!?]|##+|\d[\d.,]* ?({_UNIT}|x)",
    re.IGNORECASE,
)
# A number with any unit. `2mm` and `500.perlbench` are programs.
_QUANTITY = re.compile(r"[+-]?(\d[\d.,]* |\d*[.,]\d+)\D+")
_REMARKS = re.compile(r"(note|remark|comment)s?", re.IGNORECASE)
# What a header calls the column of row labels.
_CORNER = re.compile(
    r"|#|id|index|no\.?|(name|label|row|workload|job|task|program|benchmark|app|kernel)s?([ /\\].*)?",
    re.IGNORECASE,
)
_ONE_OF_SEVERAL = re.compile(r"\w+ (?!name$|id$|[/\\]).*", re.IGNORECASE)
"""As `job 1` and `task a`, which are labels."""


@dataclass(frozen=True, slots=True)
class LabelledMatrix:
    values: tuple[tuple[float, ...], ...]
    """At least one row, and all rows of one length."""
    row_labels: tuple[tuple[str, ...], ...]
    """Each row's text cells, from before and after its numbers; empty tuples where the file has none."""
    column_labels: tuple[str, ...]
    """Empty where the file has no header."""
    label_headings: tuple[str, ...]
    """What the header calls the columns of row labels."""
    lines: tuple[int, ...]
    """Each row's line in the file."""
    first_column: int
    """Where the numbers start, counted from 1."""


def read_matrix(path: Path, *, minus_infinity: bool = False) -> LabelledMatrix:
    """With `minus_infinity`, a cell may hold `-inf`."""
    lines, separator = split_lines(path, read_text(path, max_bytes=MAX_BYTES), lambda row: False)
    header, rows, width = _layout(path, _without_margin(_without_comments(lines, separator)))
    holds_labels = partial(_holds_labels, path, rows, header)
    first = len(list(takewhile(holds_labels, range(width - 1))))
    end = width - len(list(takewhile(holds_labels, range(width - 1, first, -1))))
    labels = [
        *range(first),
        *(x for x in range(end, width) if not (header and _REMARKS.fullmatch(header[x]))),
    ]
    _check_names(path, header, first, end)
    read = number_reader([row.cells for row in rows], separator)
    rows = without_total(path, rows, read)

    def value(row: CellRow, column: int) -> float:
        try:
            if column == width or column >= len(row.cells):
                raise ValueError(f"this row has {row.width} cell{'s' * (row.width != 1)}; expected {width}")
            is_forbidden = minus_infinity and row.cells[column].lower() in ("-inf", "-infinity")
            return -math.inf if is_forbidden else read(row.cells[column], column)
        except ValueError as cause:
            raise InputError(f"{path}, line {row.line}, {_column_name(header, column)}: {cause}.") from None

    values = tuple(
        tuple(value(row, column) for column in (*range(first, end), *range(width, row.width))) for row in rows
    )
    if header and is_total(f"{path}, column {end}", "column", header[end - 1], values):
        end, values = end - 1, tuple(row[:-1] for row in values)
    return LabelledMatrix(
        values,
        tuple(tuple(unescape_cell(_cell(row, column)) for column in labels) for row in rows),
        header[first:end],
        tuple(header[column] for column in labels if header),
        tuple(row.line for row in rows),
        first + 1,
    )


def _cell(row: CellRow, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""


def _column_name(header: Sequence[str], column: int) -> str:
    return f"column {column + 1}" + (f" ({quoted(header[column])})" if column < len(header) else "")


def _is_label(cell: str) -> bool:
    return bool(cell) and not is_number(cell) and not _LOST_NUMBER.fullmatch(cell)


def _is_words(row: CellRow) -> bool:
    return all(map(_is_label, filter(None, row.cells)))


def _counts(cells: Sequence[str], starts: Sequence[int] = (0, 1)) -> bool:
    return any(all(cell == str(number) for number, cell in enumerate(cells, start)) for start in starts)


def _without_comments(lines: list[CellRow], separator: str) -> list[CellRow]:
    """Between spaces, `# big little` is a header only if its `#` stands above the rows' numbers."""
    rows = [row for row in lines if not row.is_comment]
    if separator == " " and rows[1:] and rows[0] != lines[0] and _counts([row.cells[0] for row in rows]):
        comment = lines[lines.index(rows[0]) - 1]
        header = CellRow(comment.line, tuple(comment.cells[0].split()))
        if _is_words(header) and 2 < header.width == rows[0].width:
            return [header, *rows]
    return rows


def _without_margin(rows: list[CellRow]) -> list[CellRow]:
    """A table need not start in a spreadsheet's first column."""
    filled = (row for row in rows if row.width > 1)
    margin = min((next(i for i, cell in enumerate(row.cells) if cell) for row in filled), default=0)
    return [CellRow(row.line, row.cells[margin:]) for row in rows if row.width > margin]


def _layout(path: Path, lines: list[CellRow]) -> tuple[tuple[str, ...], Sequence[CellRow], int]:
    """The header, if there is one; the rows of numbers; and their width."""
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
    if len(full := [row for row in lines[:start] if 1 < width == row.width and all(row.cells[1:width])]) > 1:
        raise InputError(
            f"{path}, line {full[1].line}, column 2: {quoted(full[1].cells[1])} is not a number, and line "
            f"{full[0].line} is already a header. Keep one row of column names."
        )
    names = lines[start - 1].cells[: lines[start - 1].width]
    header = ("",) * (width - len(names)) + tuple(map(unescape_cell, names)) if has_header else ()
    return header, lines[start:], len(header) or width


def _numbers_the_columns(path: Path, rows: Sequence[CellRow]) -> bool:
    """Whether the first row is a header such as `job,600,1000`, or `,0,1,2` as pandas writes it."""
    cells = rows[0].cells[: rows[0].width]
    if len(rows) < 2 or len(cells) < 2:
        return False
    if _counts(cells, [0]):
        _doubt_first_row(path, rows)
    for column in (0, len(cells) - 1):
        below = [_cell(row, column) for row in rows[1:]]
        if _heads_labels(cells[column], below) and not _ONE_OF_SEVERAL.fullmatch(cells[column]):
            return 2 * sum(map(_is_label, below)) > len(below) or (len(cells) > 2 and _counts(cells[1:]))
    return False


def _heads_labels(cell: str, beside: Sequence[str]) -> bool:
    """`job`, `job name` and `job/MHz` do. `job 1` does not where it stands beside `job 2`."""
    match = _CORNER.fullmatch(cell)
    stem = cell[: match.start(2) + 1].lower() if match and match[2] else None
    return bool(match) and not (stem and any(x.lower().startswith(stem) for x in beside))


def _doubt_first_row(path: Path, rows: Sequence[CellRow]) -> None:
    """It counts from 0, as the header that pandas writes does. Above fractions that is no less likely."""
    shown = ", ".join(rows[0].cells[: min(rows[0].width, 3)])
    found = f"{path}, line {rows[0].line}: {shown} may be the first row's values, or the columns' numbers."
    fix = "Put a row of column names above it if they are values, or else delete it."
    if any(is_number(cell) and not cell.lstrip("+-").isdigit() for row in rows for cell in row.cells):
        raise InputError(f"{found} {fix}")
    warn_once(f"{found} They are read as values. {fix}")


def _holds_labels(path: Path, rows: Sequence[CellRow], header: tuple[str, ...], column: int) -> bool:
    """Warns where the column may as well be a core's, with words such as `timeout` for its figures."""
    cells = [cell for row in rows if (cell := _cell(row, column))]
    words = [x for x in cells if _is_label(x) and not _QUANTITY.fullmatch(x) and not re.fullmatch(_UNIT, x)]
    if header and _REMARKS.fullmatch(header[column]):
        return True
    is_headed = bool(header) and _heads_labels(header[column], header[:column] + header[column + 1 :])
    if 2 * sum(map(_is_label, cells)) <= len(cells):
        are_ids = len(set(cells)) == len(cells) and all(x.isdigit() or _is_label(x) for x in cells)
        return is_headed and are_ids and column in (0, len(header) - 1)
    if is_headed or (column > 0 and len(words) < len(cells)):
        return is_headed
    # A further column of labels is to be expected where those before it do not tell the rows apart.
    if len(words) < len(cells) or (column > 0 and len({row.cells[:column] for row in rows}) == len(rows)):
        warn_once(
            f"{path}, {_column_name(header, column)} is read as labels, since it holds text such as "
            f"{quoted(next(filter(_is_label, cells)))}. If it is a core's, write a plain number in each "
            "cell; if not, head it `label`."
        )
    return True


def _check_names(path: Path, header: Sequence[str], first: int, end: int) -> None:
    names = header[first:end]
    by_unit = {unit[1].lower(): name for name in names if (unit := _UNIT_IN_NAME.search(name))}
    if len(by_unit) > 1:
        columns = " and ".join(map(quoted, list(by_unit.values())[:2]))
        raise InputError(f"{path}: the columns {columns} have different units. Convert them to one.")
    if first and len(set(names)) == 1 < len(names) and not _CORNER.fullmatch(header[0]):
        warn_once(
            f"{path}: the row of {quoted(header[0])} is read as a header, though all its columns are called "
            f"{quoted(names[0])}. If it is a row of values, write a plain number in each cell."
        )
