"""The records of a log file, one at a time, past whatever a kill or a full disk left in it."""

import io
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from clmap.core.errors import InputError
from clmap.core.files import check_format
from clmap.core.log import FORMAT, VERSION
from clmap.core.text import refuse_other_formats

Record = dict[str, Any]

MAX_LINE_CHARS = 2**20
_MAX_LINES_BEFORE_A_RECORD = 100
_PROGRESS_EVERY_LINES = 4096
_RECORD_START = re.compile(r'\{\s*"(?:type|run)"\s*:')
_decode = json.JSONDecoder().raw_decode


class LogFile:
    """Iterates over (line number, record). Afterwards, `damage` says what could not be read."""

    def __init__(self, path: Path, advance: Callable[[float], None] = lambda size_bytes: None) -> None:
        self.path = path
        self._advance = advance
        self._lines = self._damaged_lines = self._first_damaged_line = 0

    def __iter__(self) -> Iterator[tuple[int, Record]]:
        self._damaged_lines = 0
        found_any = False
        for number, line in enumerate(self._read_lines(), 1):
            self._lines = number
            for record in self._records(line):
                if record["type"] == "header":
                    check_format(f"{self.path}, line {number}", record, FORMAT, VERSION)
                found_any = True
                yield number, record
            if not found_any and self._damaged_lines > _MAX_LINES_BEFORE_A_RECORD:
                break
        if self._damaged_lines and not found_any:
            raise InputError(
                f"{self.path}, line {self._first_damaged_line}: not a record of a clmap log, which has one "
                'JSON object with a "type" on each line. Write a log with `clmap run --log FILE`.'
            )

    @property
    def damage(self) -> str | None:
        first, count = self._first_damaged_line, self._damaged_lines
        if not count:
            return None
        if count > 1:
            return f"{self.path}: {count:,} damaged lines were left out; the first is line {first}."
        what = "the last line is cut off" if first == self._lines else "this line is damaged"
        return f"{self.path}, line {first}: {what}, and was left out."

    def _read_lines(self) -> Iterator[str]:
        try:
            with open(self.path, "rb") as raw:
                refuse_other_formats(self.path, start := raw.peek(8))
                encoding = json.detect_encoding(start)
                yield from self._bounded_lines(io.TextIOWrapper(raw, encoding, errors="replace"))
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}.") from None

    def _bounded_lines(self, stream: io.TextIOWrapper) -> Iterator[str]:
        count = size = 0
        while line := stream.readline(MAX_LINE_CHARS + 1):
            count += 1
            if len(line) > MAX_LINE_CHARS:
                raise InputError(f"{self.path}, line {count}: longer than 1 MiB, the limit for a log's line.")
            size += len(line)
            if count % _PROGRESS_EVERY_LINES == 0:
                self._advance(size)
                size = 0
            yield line
        self._advance(size)

    def _records(self, line: str) -> list[Record]:
        line = line.strip(" \t\n\ufeff")
        records, position, damaged = [], 0, False
        while position < len(line):
            try:
                record, position = _decode(line, position)
            except (ValueError, RecursionError):
                record = None
            if type(record) is dict and type(record.get("type")) is str:
                records.append(record)
                continue
            # A process that was killed mid-line leaves the next one's record on the same line.
            starts = (
                [] if damaged else [match.start() for match in _RECORD_START.finditer(line, position + 1)]
            )
            position, damaged = (starts[-1] if starts else len(line)), True
        if damaged:
            self._damaged_lines += 1
            self._first_damaged_line = self._first_damaged_line or self._lines
        return records
