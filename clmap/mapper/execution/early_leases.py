"""A process's `hold` and caps from the moment that it gives them: before any context, or with no OpenCL."""

import os
from collections.abc import Mapping

from clmap.core.settings import Settings
from clmap.core.settings_file import LAUNCHED
from clmap.hardware.linux.devices import FoundDevice
from clmap.hardware.protocol import Caps
from clmap.mapper.execution.activity import Activity
from clmap.mapper.execution.status import StatusFile


def caps_of(settings: Settings) -> Caps:
    return Caps(settings.max_temp, settings.max_power)


class _EarlyLease:
    def __init__(self, pid: int, settings: Settings, devices: Mapping[str, FoundDevice]) -> None:
        # Most runs have no hold and no cap.
        from clmap.hardware.linux.holds import check_caps, held_clocks
        from clmap.hardware.linux.leasing.lease import Lease
        from clmap.hardware.linux.machine import find_machine
        from clmap.hardware.linux.metering import ActiveMeters
        from clmap.hardware.linux.power_model import users_description

        machine = find_machine(users_description(settings.platform[5:] or None), devices=devices)
        self.lease = Lease(machine.root, machine.writable_clocks)
        self.metering = ActiveMeters(self.lease, settings.meter, dry_run=settings.dry_run)
        self.status = StatusFile(pid, settings, self.lease.tell, os.environ.get(LAUNCHED))
        held = held_clocks(machine, settings.hold)
        check_caps(caps_of(settings), machine, self.metering)
        if not settings.dry_run:
            self.lease.ask(programs=[pid], clocks=held, caps=caps_of(settings))


class EarlyLeases:
    """A run's own lease has the same terms, and takes over the meter and the line in `clmap status`."""

    def __init__(self) -> None:
        self.was_taken = False
        self._by_pid: dict[int, _EarlyLease] = {}

    def take(self, pid: int, settings: Settings, devices: Mapping[str, FoundDevice]) -> None:
        """In place of any that the process has. Raises `InputError`, and then changes nothing."""
        is_wanted = settings.is_real and (settings.hold or any(caps_of(settings)))
        new = {pid: _EarlyLease(pid, settings, devices)} if is_wanted else {}
        self.end(pid)
        self._by_pid |= new
        self.was_taken |= bool(new)

    def tick(self, pid: int, *, has_runs: bool) -> None:
        if early := self._by_pid.get(pid):
            early.lease.follow()
            if not has_runs:
                early.metering.pass_on()
                early.status.show(Activity())

    def make_way(self) -> None:
        """A run is about to start. A meter's command may hold a port, which only one can."""
        for early in self._by_pid.values():
            early.metering.stop()
            early.status.close()

    def end(self, pid: int) -> None:
        if early := self._by_pid.pop(pid, None):
            early.metering.stop()
            early.status.close()
            early.lease.close()
