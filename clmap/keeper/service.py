"""The keeper as root's service: its socket, and the systemd unit that runs it."""

import fcntl
import grp
import os
import socket
import stat
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from clmap.core.errors import InputError
from clmap.core.files import atomic_write
from clmap.core.settings_file import service_file
from clmap.hardware.linux import run_folders
from clmap.hardware.linux.leasing import link, wire
from clmap.hardware.protocol import Caps

GROUP = "clmap"

_UNIT = """\
[Unit]
Description=clmap's keeper of clocks and caps
After=systemd-modules-load.service

[Service]
Type=notify
ExecStart={command}
# A new keeper first puts back what a killed one left, from the record in this folder.
Restart=always
RestartSec=1
RuntimeDirectory=clmap
RuntimeDirectoryPreserve=yes
ExecStopPost=-{python} restore
Environment=CLMAP_STATE_DIR=/run/clmap
# Root owns the clocks' files, so it needs no capability. The group is for giving it the socket.
SupplementaryGroups={group}
CapabilityBoundingSet=
NoNewPrivileges=yes
ProtectSystem=strict
ProtectHome=read-only
ProtectKernelTunables=yes
ReadWritePaths=/sys/devices
ProtectKernelModules=yes
ProtectKernelLogs=yes
ProtectControlGroups=yes
ProtectClock=yes
ProtectHostname=yes
PrivateDevices=yes
PrivateTmp=yes
IPAddressDeny=any
RestrictAddressFamilies=AF_UNIX
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
LockPersonality=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
UMask=0077
MemoryMax=256M
TasksMax=16

[Install]
WantedBy=multi-user.target"""


def find_group() -> int | None:
    try:
        return grp.getgrnam(GROUP).gr_gid
    except KeyError:
        return None


def become(root: Path, caps: Caps, group: int) -> NoReturn:
    """This process is replaced by one that loads only the keeper. Raises `FileExistsError` if one runs."""
    folder = run_folders.SERVICE_FOLDER
    with suppress(FileExistsError):
        folder.mkdir()
        folder.chmod(0o755)
    if not run_folders.is_owned(folder, 0, 0o022):
        raise InputError(f"{folder} must be a folder that only root can write to. Delete it.")
    path, listener = run_folders.socket_in(folder, root), wire.new_socket()
    # Root's alone, and kept open through the exec, so it is locked for as long as the service lives.
    lock = os.open(path.with_suffix(".lock"), os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise FileExistsError from None
    os.set_inheritable(lock, True)
    _state_caps(Path(service_file(str(root))), caps, group)
    path.unlink(missing_ok=True)
    listener.bind(str(path))
    os.chown(path, 0, group)
    path.chmod(0o660)
    listener.listen(socket.SOMAXCONN)
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.sendto(b"READY=1", address.replace("@", "\0", 1) if address[0] == "@" else address)
    os.dup2(listener.fileno(), 0)
    os.chdir("/")
    command = link.keeper_command(root, folder, caps, group)
    os.execve(command[0], command, {})


def _state_caps(path: Path, caps: Caps, group: int) -> None:
    if not any(caps):
        path.unlink(missing_ok=True)
        return
    with atomic_write(path, durable=False) as stream:
        os.fchown(stream.fileno(), 0, group)
        os.fchmod(stream.fileno(), 0o640)
        stream.write("".join(f"{name} = {cap}\n" for name, cap in caps._asdict().items() if cap).encode())


def unit(flags: Sequence[str]) -> str:
    """Raises `InputError` if anyone but root could change the code that it runs as root."""
    if exposed := next(_exposed(), None):
        raise InputError(
            f"{exposed} can be changed by others than root, and the service would run this clmap as root. "
            "Install clmap as root, in a folder such as /opt/clmap, and ask that one for the unit."
        )
    python = f"{_quoted(sys.executable)} -I -m clmap"
    return _UNIT.format(command=" ".join([python, "service", *flags]), python=python, group=GROUP)


def _quoted(word: str) -> str:
    """As systemd reads a command's path."""
    if not word.isprintable() or set(word) & set("\\\"'"):
        raise InputError(f"systemd cannot run {word!r}. Install clmap in a folder with a plainer name.")
    word = word.replace("%", "%%")
    return f'"{word}"' if " " in word else word


def _exposed() -> Iterator[Path]:
    """Among all that the service's Python may load, and the folders above."""
    import click

    names = ("stdlib", "platstdlib", "purelib", "platlib")
    trees = {
        *(Path(sysconfig.get_path(name)) for name in names),
        Path(__file__).parents[1],
        Path(click.__file__).parent,
    }
    # A folder on the path may be given a module that hides one of those.
    searched = [path for path in sys.path[0 if sys.flags.safe_path else 1 :] if os.path.isdir(path)]
    files = [Path(sys.executable), Path(sys.prefix, "pyvenv.cfg"), *trees, *map(Path, searched)]
    for path in [*files, *(path.resolve() for path in files)]:
        yield from (x for x in path.absolute().parents if _is_open(x, is_parent=True))
        yield from filter(_is_open, [path])
    for tree in trees:
        for folder, folders, leaves in os.walk(tree):
            yield from filter(_is_open, (Path(folder, name) for name in (*folders, *leaves)))


def _is_open(path: Path, *, is_parent: bool = False) -> bool:
    try:
        status = path.stat()
    except FileNotFoundError:
        return False
    # In a sticky folder, nobody else can replace what root has put there.
    is_guarded = is_parent and status.st_mode & stat.S_ISVTX
    writers = stat.S_IWOTH | (stat.S_IWGRP if status.st_gid else 0)
    return status.st_uid != 0 or bool(status.st_mode & writers and not is_guarded)
