"""The log behind `--summary` where none is asked for. The mapper deletes it, unless it is killed first."""

import os
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path

_NAME = re.compile(r"clmap-summary-(\d+)-\w+\.jsonl(\.1)?")
_SUMMING_UP_S = 600.0
"""A mapper may still be reading the log for this long after its program has ended."""


def new_temporary_log() -> str:
    """Deletes those that killed runs have left, as a service that is restarted would fill the folder."""
    for path in Path(tempfile.gettempdir()).glob("clmap-summary-*"):
        with suppress(OSError):
            match, status = _NAME.fullmatch(path.name), path.lstat()
            is_old = status.st_uid == os.geteuid() and time.time() - status.st_mtime > _SUMMING_UP_S
            if match and is_old and not os.path.exists(f"/proc/{match[1]}"):
                path.unlink()
    descriptor, name = tempfile.mkstemp(prefix=f"clmap-summary-{os.getpid()}-", suffix=".jsonl")
    os.close(descriptor)
    return name
