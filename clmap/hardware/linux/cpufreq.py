"""Sets the clock of one cpufreq policy, and reads it back."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from clmap.hardware.linux import sysfs
from clmap.hardware.linux.custody import Custody
from clmap.hardware.linux.policies import Policy, to_mhz
from clmap.hardware.linux.restore_record import put_back

SCOPE = "clocks"
GOVERNOR, SETSPEED = "scaling_governor", "scaling_setspeed"
FLOOR, CEILING = "scaling_min_freq", "scaling_max_freq"

# Newer kernels apply a limit from a work queue, usually within a millisecond.
_LIMIT_DEADLINE_S = 0.25
_CONTINUOUS_TOLERANCE = 0.05


def method(policy: Policy) -> str | None:
    """`userspace` or `limits`: how this process can set the clock. None without permission."""
    folder = policy.folder
    by_limits = all(
        sysfs.writable(folder / name) and sysfs.read_int(folder / name) for name in (FLOOR, CEILING)
    )
    by_governor = (
        "userspace" in sysfs.read(folder / "scaling_available_governors").split()
        and sysfs.read(folder / GOVERNOR)
        and all(sysfs.writable(folder / name) for name in (GOVERNOR, SETSPEED))
    )
    # Leaving a governor resets its tunables, and they come back as new files that only root may write.
    if by_governor and (not by_limits or all(map(sysfs.writable, _tunables(policy)))):
        return "userspace"
    return "limits" if by_limits else None


def common_method(policies: Sequence[Policy]) -> str | None:
    """The method for a cluster: None unless every one of its policies can be set."""
    methods = [method(policy) for policy in policies]
    return methods[0] if methods and all(methods) else None


def _tunables(policy: Policy) -> list[Path]:
    governor = sysfs.read(policy.folder / GOVERNOR)
    if not governor.replace("-", "_").isidentifier():
        return []
    cpu_folder = policy.folder.parent.parent
    files = sysfs.entries(policy.folder / governor) or sysfs.entries(cpu_folder / "cpufreq" / governor)
    return [path for path in files if sysfs.has_write_bit(path) and sysfs.read(path)]


def wait_until(condition: Callable[[], bool], deadline_s: float) -> bool:
    end, pause_s = time.monotonic() + deadline_s, 50e-6
    while not condition():
        if time.monotonic() >= end:
            return False
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, 0.005)
    return True


class PolicyClock:
    """The caller holds the custody of the clocks. Writes raise `OSError` or `ClmapError`."""

    def __init__(self, policy: Policy, custody: Custody) -> None:
        self.policy = policy
        self._custody = custody
        self._method: str | None = None
        self._written: dict[str, str] = {}
        self._touched: set[Path] = set()

    def set(self, khz: int) -> None:
        if not self._touched:
            self._method = self._method or method(self.policy)
        if self._method == "userspace":
            try:
                self._set_by_governor(khz)
                return
            except OSError:
                if self._written.get(GOVERNOR):
                    raise
                self._method = "limits"  # The governor is listed, but was refused.
        self._set_limits(khz, khz)

    def hand_back(self) -> None:
        """Leave this policy to its own governor again."""
        root = self._custody.root
        saved = {str(path.relative_to(root)): self._custody.original(SCOPE, path) for path in self._touched}
        self._written, self._touched = {}, set()
        put_back(root, {name: text for name, text in saved.items() if text is not None})

    def reached_khz(self) -> int | None:
        """The step that the CPUs are at, by the best evidence that this process may read."""
        folder = self.policy.folder
        names = ("cpuinfo_cur_freq", "scaling_cur_freq", SETSPEED if self._method == "userspace" else CEILING)
        khz = next(filter(None, (sysfs.read_int(folder / name) for name in names)), None)
        if khz is None or self.policy.continuous:
            return khz
        return min(self.policy.khz, key=lambda step: abs(step - khz))

    def is_at(self, khz: int) -> bool:
        reached = self.reached_khz() or 0
        if self.policy.continuous:
            return abs(reached - khz) <= _CONTINUOUS_TOLERANCE * khz
        return to_mhz(reached) == to_mhz(khz)

    def _set_by_governor(self, khz: int) -> None:
        if not self._written.get(GOVERNOR):
            self._remember(
                [self.policy.folder / GOVERNOR, self.policy.folder / SETSPEED, *_tunables(self.policy)]
            )
            self._write(GOVERNOR, "userspace")
        # The governor stays within the limits, so move one that is in the way. Thermal caps still hold.
        if khz > (self._limit(CEILING) or khz) and sysfs.writable(self.policy.folder / CEILING):
            self._write_limit(CEILING, self.policy.khz[-1])
        if khz < (self._limit(FLOOR) or khz) and sysfs.writable(self.policy.folder / FLOOR):
            self._write_limit(FLOOR, self.policy.khz[0])
        self._write(SETSPEED, str(khz))

    def _set_limits(self, floor_khz: int, ceiling_khz: int) -> None:
        for name in (CEILING, FLOOR):
            self._save_limit(name)
        # Older kernels refuse a floor above the ceiling, so the one that moves away goes first.
        rising = floor_khz > (self._limit(FLOOR) or 0)
        for name in (CEILING, FLOOR) if rising else (FLOOR, CEILING):
            self._write(name, str(ceiling_khz if name == CEILING else floor_khz))

    def _limit(self, name: str) -> int | None:
        return (
            int(self._written[name]) if name in self._written else sysfs.read_int(self.policy.folder / name)
        )

    def _write_limit(self, name: str, khz: int) -> None:
        self._save_limit(name)
        self._write(name, str(khz))

    def _save_limit(self, name: str) -> None:
        """Record a limit as its owner set it, which is not what it reads under a thermal cap or a boost.

        Ask for the hardware's own limit. A reading that does not move was someone else's doing: put back as
        a setting, it would outlast its cause.
        """
        path = self.policy.folder / name
        first_time = self._custody.original(SCOPE, path) is None
        self._remember([path])
        seen, widest = sysfs.read_int(path), self.policy.khz[-1 if name == CEILING else 0]
        if not first_time or seen is None or (seen >= widest if name == CEILING else seen <= widest):
            return
        self._write(name, str(widest))
        if not wait_until(lambda: sysfs.read_int(path) not in (seen, None), _LIMIT_DEADLINE_S):
            hardware = sysfs.read_int(path.with_name(name.replace("scaling", "cpuinfo"))) or widest
            self._custody.remember(SCOPE, {path: f"{hardware}\n"})

    def _remember(self, paths: list[Path]) -> None:
        new = {path: sysfs.read_raw(path) for path in paths if self._custody.original(SCOPE, path) is None}
        for path, text in new.items():
            if text is None:
                raise OSError(0, "it cannot be read, so it could not be put back", str(path))
        self._custody.remember(SCOPE, {path: text for path, text in new.items() if text is not None})
        self._touched.update(paths)

    def _write(self, name: str, value: str) -> None:
        if self._written.get(name) != value:
            sysfs.write(self.policy.folder / name, f"{value}\n")
            self._written[name] = value
