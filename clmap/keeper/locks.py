"""The lock that gives one keeper a scope of the settings, and who may keep a keeper from it.

It is on the sysfs folder itself: the one thing that all users and state folders share. Anyone can take such a
lock, or write a restore record. So either counts only if it is from someone who may write those settings.
"""

import fcntl
import os
import pwd
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from clmap.core.errors import ClmapError
from clmap.hardware.linux import run_folders, sysfs
from clmap.keeper.restore_record import CLOCKS, DEVICE_CLOCKS, SCOPES, SENSORS

_FILES = {
    CLOCKS: ("cpufreq/policy*/scaling_*", "cpu[0-9]*/cpufreq/scaling_*"),
    DEVICE_CLOCKS: ("*/min_freq", "*/max_freq"),
    SENSORS: ("*/enable",),
}


class BusyError(ClmapError):
    """Another keeper holds these settings."""


class ScopeLock:
    """While an outsider has the folder's lock, a private one keeps this user's own processes apart.

    Other users are then kept out by the restore record.
    """

    def __init__(self, root: Path, scope: str, wait_s: float) -> None:
        """Raises `ClmapError`."""
        self._root, self._scope = root, scope
        self._private: int | None = None
        try:
            self._folder = os.open(root / SCOPES[scope], os.O_RDONLY)
        except OSError:
            raise ClmapError(f"{root / SCOPES[scope]}: cannot be locked.") from None
        if not sysfs.wait_until(lambda: _took(self._folder) or self._pass_outsiders(), wait_s):
            self.close()
            raise BusyError(f"another user's clmap holds the {scope.replace('-', ' ')}.")

    def renew(self) -> None:
        """Takes the folder's lock once the outsiders have let go."""
        if self._private is not None:
            _took(self._folder)

    def close(self) -> None:
        os.close(self._folder)
        if self._private is not None:
            os.close(self._private)

    def _pass_outsiders(self) -> bool:
        with suppress(OSError):
            holders = set(_holders(self._folder))
            # A keeper that has just ended looks like an outsider too, but is no longer listed.
            if holders and all(map(self._is_outsider, holders)) and holders == set(_holders(self._folder)):
                if self._private is None:
                    name = f"{self._scope}-{run_folders.root_key(self._root)}.lock"
                    self._private = os.open(run_folders.own_folder() / name, os.O_CREAT | os.O_RDWR, 0o600)
                return _took(self._private)
        return False

    def _is_outsider(self, pid: int) -> bool:
        """One that /proc hides is not. One that has ended is: a keeper never leaves its lock to a child."""
        lines = (line.partition(":") for line in sysfs.read(Path(f"/proc/{pid}/status")).split("\n"))
        fields = {name: text.split() for name, _, text in lines}
        if "Uid" in fields:
            groups = [int(group) for group in (*fields["Gid"], *fields["Groups"])]
            return not may_write(self._root, self._scope, int(fields["Uid"][0]), groups)
        try:
            os.getpgid(pid)
        except ProcessLookupError:
            return True
        return False


def may_write(root: Path, scope: str, user: int, groups: Collection[int] | None = None) -> bool:
    """Any of the scope's settings. With no `groups`, they are those that the user has at a login."""
    if user == 0:
        return True
    if groups is None:
        groups = ()
        with suppress(KeyError):
            account = pwd.getpwuid(user)
            groups = os.getgrouplist(account.pw_name, account.pw_gid)
    for path in (path for pattern in _FILES[scope] for path in (root / SCOPES[scope]).glob(pattern)):
        with suppress(OSError):
            status = path.stat()
            bits = stat.S_IWOTH | stat.S_IWGRP * (status.st_gid in groups)
            if status.st_uid == user or status.st_mode & bits:
                return True
    return False


def _took(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _holders(descriptor: int) -> Iterator[int]:
    status = os.fstat(descriptor)
    file = f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}:{status.st_ino}"
    with open("/proc/locks") as stream:
        for fields in map(str.split, stream):
            if fields[1] == "FLOCK" and fields[5] == file:
                yield int(fields[4])
