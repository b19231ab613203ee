"""Tables with named columns: the one reader and writer under every such CSV file."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from clmap.core.cells import MAX_BYTES, CellRow, escape_cell, split_lines, unescape_cell, without_total
from clmap.core.errors import InputError
from clmap.core.numerals import NumberReader, is_number, number_reader, quoted
from clmap.core.text import read_text

_MAX_ROWS_ABOVE_HEADER = 50
_KEY = re.compile(r"#[\w -]+")
_KEY_AND_VALUE = re.compile(rf"({_KEY.pattern})[:=,;\t|]\s*(.*)", re.DOTALL)


class MissingColumn(InputError):
    """No row of the file has all the required names."""


@dataclass(frozen=True, slots=True)
class Sheet:
    """The rows under a header. Every error names the file, the line and the column."""

    path: Path
    header_line: int
    rows: tuple[CellRow, ...]
    """At least one."""
    metadata: Mapping[str, str]
    """From the `# key,value` and `# key: value` lines above the header."""
    _positions: Mapping[str, int] = field(repr=False)
    _read: NumberReader = field(repr=False)

    @property
    def columns(self) -> tuple[str, ...]:
        """The names in the header, each as `column_key` spells it."""
        return tuple(self._positions)

    def has(self, column: str) -> bool:
        return column in self._positions or column_key(column) in self._positions

    def text(self, row: CellRow, column: str) -> str:
        return unescape_cell(row.cells[self._position(column)])

    def number(self, row: CellRow, column: str) -> float:
        """A finite number, or `InputError`."""
        position = self._position(column)
        try:
            return self._read(row.cells[position], position)
        except ValueError as cause:
            raise self.error(row, column, f"{cause}.") from None

    def optional_number(self, row: CellRow, column: str) -> float | None:
        """None where the cell is empty or the table has no such column."""
        return self.number(row, column) if self.has(column) and self.text(row, column) else None

    def integer(self, row: CellRow, column: str) -> int:
        value = self.number(row, column)
        if not value.is_integer():
            raise self.error(row, column, f"{quoted(self.text(row, column))} is not a whole number.")
        return int(value)

    def error(self, row: CellRow, column: str | None, cause: str) -> InputError:
        where = "" if column is None else f", column {quoted(column)}"
        return InputError(f"{self.path}, line {row.line}{where}: {cause}")

    def _position(self, column: str) -> int:
        if not self.has(column):
            raise _missing(self.path, self.header_line, [column], self.columns)
        return self._positions[column if column in self._positions else column_key(column)]


def column_key(name: str) -> str:
    """One spelling for `Wall S`, ` wall_s` and `WALL_S`."""
    return "_".join(unicodedata.normalize("NFKC", unescape_cell(name)).casefold().lstrip("#").split())


def read_sheet(path: Path, *, required: Iterable[str] = (), max_bytes: int = MAX_BYTES) -> Sheet:
    """Read a table whose header is the first row that names all the `required` columns."""
    needed, text = [column_key(name) for name in required], read_text(path, max_bytes=max_bytes)

    def absent(row: CellRow) -> list[str]:
        return sorted(set(needed) - set(map(column_key, row.cells)), key=needed.index)

    def rank(row: CellRow) -> tuple[int, bool, int]:
        words = sum(not is_number(cell) for cell in row.cells if cell) if absent(row) or not needed else 0
        return -len(absent(row)), not row.is_comment, words

    lines, separator = split_lines(path, text, lambda row: bool(needed) and not absent(row))
    header = max(lines[:_MAX_ROWS_ABOVE_HEADER], key=rank)
    keys = [column_key(cell) for cell in header.cells]
    if absent(header):
        raise _missing(path, header.line, absent(header), [key for key in keys if key])
    for key, count in Counter(filter(None, keys)).items():
        if count > 1:
            raise InputError(f"{path}, line {header.line}: {count} columns are named {quoted(key)}.")
    start = lines.index(header)
    # Files joined with `cat` repeat their header.
    rows = [row for row in lines[start:] if not row.is_comment and row.cells != header.cells]
    if not rows:
        raise InputError(f"{path}: there are no rows under the header on line {header.line}.")
    for row in rows:
        _check_width(path, row, header)
    raw = text.split("\n", header.line)
    entries = filter(None, (_entry(row, raw[row.line - 1]) for row in lines[:start] if row.is_comment))
    metadata = {column_key(key): unescape_cell(value) for key, value in entries}
    positions = {key: position for position, key in enumerate(keys) if key}
    read = number_reader([row.cells for row in rows], separator)
    return Sheet(path, header.line, tuple(without_total(path, rows, read)), metadata, positions, read)


def format_sheet(
    columns: Sequence[str],
    rows: Iterable[Sequence[str | float | None]],
    metadata: Mapping[str, str] | None = None,
) -> str:
    """CSV text that `read_sheet` reads back, even after a spreadsheet has saved it again."""
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerows((f"# {key}", escape_cell(value)) for key, value in (metadata or {}).items())
    for row in (columns, *rows):
        writer.writerow(escape_cell(cell) if isinstance(cell, str) else cell for cell in row)
    return stream.getvalue()


def _missing(path: Path, line: int, absent: Sequence[str], found: Sequence[str]) -> MissingColumn:
    shown = ", ".join(map(quoted, found[:12])) + (", ..." if len(found) > 12 else "")
    return MissingColumn(
        f"{path}, line {line}: the header has no column {', '.join(map(quoted, absent))}. It has: {shown}."
    )


def _check_width(path: Path, row: CellRow, header: CellRow) -> None:
    if len(row.cells) < header.width or row.width > len(header.cells):
        found = max(row.width, min(len(row.cells), header.width))
        hint = " Is a decimal comma or a separator in a cell left unquoted?" if found > header.width else ""
        raise InputError(
            f"{path}, line {row.line}: this row has {found} cell{'s' * (found != 1)}, and the header on "
            f"line {header.line} has {header.width}.{hint}"
        )


def _entry(row: CellRow, line: str) -> tuple[str, str] | None:
    if row.width == 2 and _KEY.fullmatch(row.cells[0]):
        return row.cells[0], row.cells[1]
    # The line was typed, or left alone by a script that changed the table's separator.
    match = _KEY_AND_VALUE.fullmatch(line.strip().rstrip(",;\t| ")) or _KEY_AND_VALUE.fullmatch(row.cells[0])
    if match is None:
        return None
    key, value = match.groups()
    is_quoted = len(value) > 1 and value[0] == value[-1] == '"'
    return key, value[1:-1].replace('""', '"') if is_quoted else value
