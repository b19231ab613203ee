"""Builds in a helper process, to warm the caches while the program runs on.

A cold build takes up to a second, which a short run cannot spare. A thread would not do: a process that
exits in the middle of a build can crash in the driver.
"""

import json
import os
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

_NICENESS = 3
_PATIENCE_S = 300

_running: tuple[int, Path] | None = None
_ended: dict[Path, bool] = {}
"""Whether each build that this process started was lost to a crash."""


def is_done(path: Path, device_id: str, source: bytes, options: bytes) -> bool:
    """Start the build behind `path` if need be, one at a time."""
    global _running
    _reap()
    if path in _ended or path.exists():
        return True
    if _running is None:
        job = {"path": str(path), "device": device_id, "source": source.hex(), "options": options.hex()}
        try:
            _running = _spawn(json.dumps(job).encode()), path
        except OSError:
            _ended[path] = False
    return path in _ended


def crashed(path: Path) -> bool:
    return _ended.get(path, False)


def _reap() -> None:
    global _running
    if _running is not None:
        pid, path = _running
        status = 0
        with suppress(ChildProcessError):
            pid, status = os.waitpid(pid, os.WNOHANG)
        if pid:
            _ended[path], _running = os.WIFSIGNALED(status), None


def _spawn(job: bytes) -> int:
    if getattr(sys, "frozen", False) or not sys.executable:
        raise OSError("there is no interpreter to run")
    package_parent = str(Path(__file__).parents[2])
    code = "import sys; sys.path.append(sys.argv[1]); from clmap.intercept.prebuild import main; main()"
    with tempfile.TemporaryFile() as stream:
        stream.write(job)
        stream.seek(0)
        return os.posix_spawn(
            sys.executable,
            [sys.executable, "-P", "-c", code, package_parent],
            {**os.environ, "CLMAP_DISABLE": "1"},
            file_actions=[
                (os.POSIX_SPAWN_DUP2, stream.fileno(), 0),
                *((os.POSIX_SPAWN_OPEN, output, os.devnull, os.O_WRONLY, 0) for output in (1, 2)),
            ],
            setsid=True,
        )


def main() -> None:
    os.nice(_NICENESS)
    signal.alarm(_PATIENCE_S)
    from clmap.hardware.linux.devices import find_devices
    from clmap.intercept import binaries
    from clmap.intercept.native import cl

    job = json.load(sys.stdin)
    device = find_devices()[job["device"]].handle
    source, options = bytes.fromhex(job["source"]), bytes.fromhex(job["options"])
    binaries.build(cl.Context([device]), device, source, options, Path(job["path"]))
