"""What `/proc/PID/stat` says of a process."""

from typing import NamedTuple


class ProcessStat(NamedTuple):
    is_stopped: bool
    birth_ticks: int
    """Since boot. This tells it from a later process with the same id."""


def parse_stat(text: bytes) -> ProcessStat | None:
    """None once the process has ended, which an empty `text` also means."""
    fields = text.rpartition(b")")[2].split(None, 20)
    # A process whose first thread has ended shows as a zombie while the others run on.
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):
        return None
    return ProcessStat(fields[0] == b"T", int(fields[19]))
