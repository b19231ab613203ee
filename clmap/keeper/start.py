"""The script that a keeper starts as: `python -I -S start.py ROOT STATE '[CAPS, GROUP, FOLDERS]'`.

Its standard input is the socket to listen on. With no group it is a user's own, and leaves its parent.
"""

import json
import os
import resource
import signal
import socket
import sys
import types
from pathlib import Path


def main(root: str, state: str, terms: str) -> None:
    caps, group, folders = json.loads(terms)
    # Until the loop is ready for them, since what an earlier keeper left is put back first.
    signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGINT, signal.SIGHUP))
    if group is None and os.fork():
        os._exit(0)
    # This very clmap, without its `__init__`, which would map this process too.
    package = sys.modules["clmap"] = types.ModuleType("clmap")
    package.__path__ = [str(Path(__file__).absolute().parents[1])]
    from clmap.hardware.protocol import Caps
    from clmap.keeper.custody import Custody
    from clmap.keeper.keeper import Keeper
    from clmap.keeper.server import Server
    from clmap.keeper.shares import Shares

    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    custody = Custody(Path(root), Path(state))
    Server(Keeper(custody, Caps(*caps), Shares(folders)), socket.socket(fileno=0), group).run()
    if group is not None:
        from clmap.core.settings_file import service_file

        Path(service_file(root)).unlink(missing_ok=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
