"""Keeps what could name the owner out of the report."""

import getpass
import re
import socket
from typing import Any

_PRIVATE = (
    r"cmd:.*",
    r"'[^']*' failed.*",  # A meter's command, and what it said.
    # A name may hold spaces, quotes or anything else, so a path may run to the end of its line.
    r"(?<![\w.])~?/(?!(?:usr|lib|sys|etc|dev|proc)/)\S.*",
    r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?![\w.])",
    r"\b[0-9A-Fa-f]{2}(?::[0-9A-Fa-f]{2}){5}\b",
    r"\S+@\S+\.[a-z]{2,}\b",
)


def scrubbed(value: Any) -> Any:
    """Without commands, paths outside the system's folders, addresses, and the user's and machine's names."""
    if isinstance(value, dict):
        return {key: scrubbed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [scrubbed(item) for item in value]
    if not isinstance(value, str):
        return value
    names = (rf"\b{re.escape(name)}\b" for name in (getpass.getuser(), socket.gethostname()) if name)
    return re.sub("|".join([*_PRIVATE, *names]), "(private)", value)
