"""Control over the mapper that serves the tests' own process."""

import os
import socket
import struct

from clmap.dropin.link import link


def end_run():
    """Completes the log, puts the settings back and forgets what `configure` was told.

    Launches then run unmapped until `configure` is called again.
    """
    if link.is_attached:
        link.keep({})
        link.ask({}, ask="reset")
    os.environ.pop("_CLMAP_LOGS_STARTED", None)


def mapper_pid():
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect("\0" + os.environ["_CLMAP_MAPPER"])
        return struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
