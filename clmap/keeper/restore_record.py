"""The record of settings as they were before clmap changed them, and how they are put back."""

import errno
import json
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from clmap.core.errors import ClmapError, InputError
from clmap.core.files import check_format
from clmap.hardware.linux import sysfs
from clmap.hardware.linux.run_folders import SERVICE_FOLDER, root_key

CLOCKS, DEVICE_CLOCKS, SENSORS = "clocks", "device-clocks", "sensors"
SCOPES = {CLOCKS: sysfs.CPU_FOLDER, DEVICE_CLOCKS: sysfs.DEVFREQ_FOLDER, SENSORS: sysfs.INA231_FOLDER}
"""What one process at a time may change, each with the folder whose lock says which process."""

_FORMAT, _VERSION = "clmap-restore", 1
_MAX_BYTES = 1 << 20
_SHARED_FOLDERS = (SERVICE_FOLDER, Path("/run/lock"), Path("/dev/shm"))
# A record must not become a way to write anywhere else.
_SETTING = re.compile(
    rf"{sysfs.CPU_FOLDER}/(cpu[0-9]+/)?cpufreq(/\w[\w-]*){{1,3}}|{sysfs.INA231_FOLDER}/\w[\w-]*/enable"
    rf"|{sysfs.DEVFREQ_FOLDER}/\w[\w.:,@+-]*/(min|max)_freq"
)
_CEILINGS, _FLOORS = ("scaling_max_freq", "max_freq"), ("scaling_min_freq", "min_freq")
_GOVERNOR, _SPEED = "scaling_governor", "scaling_setspeed"
_SHOW_S = 0.25

Originals = dict[str, str]
"""The exact content of each file, by its path under the sysfs root."""


class RefusedError(ClmapError):
    """Some settings could not be put back. The others were."""

    def __init__(self, root: Path, left: Originals, errors: dict[str, OSError]) -> None:
        name, error = next(iter(errors.items()))
        self.left = left
        self.is_offline = any(error.errno == errno.EBUSY for error in errors.values())
        cause = "its CPUs are offline" if error.errno == errno.EBUSY else error.strerror
        until = "they are back" if error.errno == errno.EBUSY else "the file can be written"
        super().__init__(
            f"{root / name}: cannot put back {left[name].strip()!r} ({cause}). clmap keeps trying; "
            f"if `clmap doctor` still reports it once {until}, run `clmap restore`."
        )


@dataclass(frozen=True, slots=True)
class RestoreRecord:
    """Read and written only under the scope's lock.

    It has two copies. The one in the state folder is the user's. The other is in a folder that the whole
    machine shares, so that a run with another state folder never takes a dead run's settings as originals.
    """

    root: Path
    scope: str
    state: Path

    @property
    def path(self) -> Path:
        return self.state / f"restore-{self._key()}.json"

    def exists(self) -> bool:
        return bool(self._own_copies())

    def save(self, originals: Originals) -> None:
        """Raises `OSError` unless at least one copy was written."""
        stored = {"format": _FORMAT, "version": _VERSION, **self._machine(), "originals": originals}
        text = json.dumps(stored, indent=1) + "\n"
        name = f"clmap-{self._key()}-{os.geteuid()}.json"
        is_shared = False
        for folder in _SHARED_FOLDERS:
            with suppress(OSError):
                _write(folder / name, text)
                is_shared = True
                break
        try:
            self.state.mkdir(parents=True, exist_ok=True)
            _write(self.path, text)
        except OSError:
            if not is_shared:
                raise

    def load(self) -> Originals:
        """Empty if there is no record. Raises `InputError` if every copy is damaged."""
        errors = []
        for path in self._own_copies():
            try:
                return self._read(path)
            except InputError as error:
                errors.append(error)
        if errors:
            raise errors[-1]
        return {}

    def delete(self) -> None:
        for path in self._own_copies():
            with suppress(OSError):
                path.unlink()

    def left_by_other_users(self) -> Iterator[tuple[Path, int]]:
        """Records whose settings are not yet back, each with its owner. They are never carried out."""
        for path in self._shared_copies():
            if (user := _owner(path)) is not None and user not in _own_users():
                with suppress(InputError):
                    originals = self._read(path)
                    if any(sysfs.read(self.root / name) != text.strip() for name, text in originals.items()):
                        yield path, user

    def _machine(self) -> dict[str, str]:
        boot = sysfs.read(Path("/proc/sys/kernel/random/boot_id"))
        return {"root": str(self.root), "host": os.uname().nodename, "boot": boot}

    def _key(self) -> str:
        # A reboot resets sysfs, and boards may share a home folder: a record holds for one tree in one boot.
        machine = self._machine()
        return f"{self.scope}-{machine['boot'][:8]}-{root_key(self.root)}"

    def _shared_copies(self) -> list[Path]:
        prefix = f"clmap-{self._key()}-"
        return [p for folder in _SHARED_FOLDERS for p in sysfs.entries(folder) if p.name.startswith(prefix)]

    def _own_copies(self) -> list[Path]:
        return [path for path in (*self._shared_copies(), self.path) if _owner(path) in _own_users()]

    def _read(self, path: Path) -> Originals:
        advice = "Check the governors by hand, or reboot; then delete this file."
        try:
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
                stored = json.loads(stream.read(_MAX_BYTES))
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"{path}: the restore record cannot be read ({error}). {advice}") from None
        check_format(path, stored, _FORMAT, _VERSION)
        originals = stored.get("originals")
        if stored.get("root") != str(self.root) or not isinstance(originals, dict):
            raise InputError(f"{path}: not a record of the settings under {self.root}. {advice}")
        for name, text in originals.items():
            is_inside = _SETTING.fullmatch(name) and (self.root / name).resolve().is_relative_to(self.root)
            if not is_inside or not isinstance(text, str) or max(text, default="") > "\xff":
                raise InputError(f"{path}: {name!r} is not a setting that clmap changes. {advice}")
        return originals

    def sweep_earlier_boots(self) -> None:
        machine = self._machine()
        for path in sysfs.entries(self.state):
            if path.name.startswith(f"restore-{self.scope}-") and path != self.path:
                with suppress(OSError, ValueError, KeyError, TypeError):
                    stored = json.loads(sysfs.read(path))
                    if stored["host"] == machine["host"] and stored["boot"] != machine["boot"]:
                        path.unlink()


def _write(path: Path, text: str) -> None:
    """Not `write_text`, which follows links. A reboot voids a record, so it need not reach the disk."""
    partial = path.with_name(f".clmap-{os.urandom(8).hex()}")
    try:
        with partial.open("x") as stream:
            os.fchmod(stream.fileno(), 0o644)
            stream.write(text)
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def _own_users() -> list[int]:
    """Under sudo, a user's records are still their own."""
    caller = os.environ.get("SUDO_UID", "")
    return [0, int(caller)] if os.geteuid() == 0 and caller.isdecimal() else [os.geteuid()]


def _owner(path: Path) -> int | None:
    """None for a link of either kind, which anyone could have made."""
    with suppress(OSError):
        if stat.S_ISREG((status := path.lstat()).st_mode) and status.st_nlink == 1:
            return status.st_uid
    return None


def put_back(root: Path, originals: Originals) -> None:
    """Write every original that can be written. Raises `RefusedError` if one could not."""
    pending = sorted(originals, key=_restore_order)
    # Twice, because older kernels refuse a floor above the ceiling, or a ceiling below the floor.
    for _ in range(2):
        errors = {name: error for name in pending if (error := _put_back_one(root, name, originals[name]))}
        pending = list(errors)
    # A governor's tunables are missing until it is back. Any other file that is gone needs nothing.
    if not all(isinstance(error, FileNotFoundError) for error in errors.values()):
        first = {name: error for name, error in errors.items() if not isinstance(error, FileNotFoundError)}
        raise RefusedError(root, {name: originals[name] for name in errors}, first)
    # Until a limit shows, the next reader would take our last one for its owner's.
    limits = [name for name in originals if PurePosixPath(name).name in _CEILINGS + _FLOORS]
    sysfs.wait_until(lambda: all(_shows(root / name, originals[name]) for name in limits), _SHOW_S)


def _shows(path: Path, text: str) -> bool:
    """Whether a limit reads as `text` does, or as a cap would make it."""
    found, wanted = sysfs.read_int(path), sysfs.to_int(text)
    if not found or not wanted:
        return True
    if path.name in _CEILINGS:
        return found <= wanted
    return found == min(wanted, sysfs.read_int(path.with_name(path.name.replace("min", "max"))) or wanted)


def _restore_order(name: str) -> int:
    # A governor's own files exist only once it is back.
    order = (*_CEILINGS, *_FLOORS, _GOVERNOR)
    file = PurePosixPath(name).name
    return order.index(file) if file in order else len(order)


def _put_back_one(root: Path, name: str, text: str) -> OSError | None:
    path = root / name
    is_speed = path.name == _SPEED and sysfs.to_int(text) is not None
    # clmap sets no governor but this one, so any other is its owner's newer choice.
    if (is_speed or path.name == _GOVERNOR) and sysfs.read(path.with_name(_GOVERNOR)) not in (
        "",
        "userspace",
    ):
        return None
    # A clock that reads right may be a thermal cap's, or one that our last write has yet to replace.
    if is_speed or path.name in _CEILINGS + _FLOORS or sysfs.read_raw(path) != text:
        try:
            sysfs.write(path, text)
        except FileNotFoundError as error:
            # Older kernels take away the folder of an offline policy, and bring it back with our settings.
            cpus = root / sysfs.CPU_FOLDER
            offline = sysfs.read_cpus(cpus / "present") - sysfs.read_cpus(cpus / "online")
            is_policy = path.name.startswith("scaling_")
            return OSError(errno.EBUSY, os.strerror(errno.EBUSY)) if is_policy and offline else error
        except OSError as error:
            return None if sysfs.read_raw(path) == text else error
    return None
