"""Carries out the clients' leases, and knows what to tell each. It has no socket: `server` has those."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from clmap.core.errors import ClmapError
from clmap.hardware.linux.leasing import wire
from clmap.hardware.protocol import Caps
from clmap.keeper.capping import Capping, Sensors
from clmap.keeper.clocks import Clock, Clocks
from clmap.keeper.custody import Custody
from clmap.keeper.leases import Client, ResolvedClock, decide, lowest
from clmap.keeper.requests import AskStatus, Costs, Forget, Request, ShowProgram, Terms, Watts
from clmap.keeper.restore_record import SCOPES
from clmap.keeper.shares import Shares

_CHECK_EVERY_S = 0.5
_COSTS_LAST_S = 10.0
_PATIENCE_S = 600.0
"""How long a refused write is tried again. One that waits for offline CPUs is tried until they are back."""
_MAX_WARNINGS, _MAX_HOLDERS, _MAX_LISTING_BYTES = 16, 128, 80_000
"""An answer must fit in one packet, whatever the other clients have sent."""


class Keeper:
    """Starts by putting back what an earlier one left. `machine_caps` bind every client."""

    def __init__(self, custody: Custody, machine_caps: Caps, shares: Shares) -> None:
        self.clients: list[Client] = []
        self._custody, self._caps, self._shares = custody, machine_caps, shares
        self._in_force: dict[str, dict[str, Any]] = {}
        """Of each clock that is held or capped: its `mhz`, `held_by` and `capped_by`."""
        self._has_company = False
        self._settlings = 0
        self._check_at_s = self._give_up_at_s = 0.0
        for scope in filter(custody.has_record, SCOPES):
            with suppress(ClmapError):
                custody.take(scope)
        self._survey()
        self._settle()

    @property
    def root(self) -> Path:
        return self._custody.root

    @property
    def is_owing(self) -> bool:
        """Whether a setting is still to be put back, and another try may succeed."""
        return bool(self._custody.refusals) and time.monotonic() < self._give_up_at_s and self.root.is_dir()

    @property
    def period_s(self) -> float:
        """How soon `tick` is due."""
        if self._capping.is_governing:
            return self._capping.period_s
        is_needed = any(
            x.asks_for_anything or x.costs or (x.has_lease and any(self._caps)) for x in self.clients
        )
        return _CHECK_EVERY_S if is_needed or self._custody.refusals or self._shares.is_busy else math.inf

    def while_waiting(self, serve: Callable[[], None]) -> None:
        """Reading an owner's limit can take a second. Meanwhile `serve` may `handle` and `tick`."""
        is_serving = False

        def meanwhile() -> None:
            nonlocal is_serving
            # A first lease would have the clocks found afresh.
            if not is_serving and any(client.has_lease for client in self.clients):
                is_serving = True
                try:
                    serve()
                finally:
                    is_serving = False

        self._custody.meanwhile = meanwhile

    def handle(self, client: Client, request: Request) -> dict[str, Any] | None:
        """Returns the answer, if there is to be one."""
        match request:
            case Terms():
                if not any(other.has_lease for other in self.clients) and not self._custody.refusals:
                    self._survey()
                client.agree(request._replace(clocks=self._listed(client, request)))
                self._settle(client)
                return self.state(client)
            case Watts():
                self._capping.hear(client, request)
            case ShowProgram() if request.pid in client.watched:
                client.programs[request.pid] = request
            case Costs() if request.pid in client.watched:
                client.costs[request.pid] = request, time.monotonic() + _COSTS_LAST_S
            case Forget():
                client.forget(request.pid)
            case AskStatus():
                return self._status()
        return None

    def leave(self, *clients: Client) -> None:
        for client in clients:
            self.clients.remove(client)
            client.watch(())
        if any(client.has_lease for client in clients):
            self._settle()

    def tick(self, *, checks: bool = False) -> bool:
        """Returns whether some client's `state` may have changed.

        With `checks`, the processes and the clocks are looked at even if that is not due.
        """
        before = self._outline()
        if (checks or time.monotonic() >= self._check_at_s) and not self._clocks.is_changing:
            self._check_at_s = time.monotonic() + 0.9 * _CHECK_EVERY_S
            for client in self.clients:
                client.look()
            self._clocks.check()
            self._custody.tidy()
            self._shares.update(self._costs())
        self._capping.observe()
        is_unsettled = self._clocks.has_retries or self._custody.refusals or self._custody.warnings
        if not is_unsettled and self._outline() == before:
            return False
        self._settle()
        return True

    def state(self, client: Client) -> dict[str, Any]:
        """What is in force and why, as that client is told it."""
        clocks, shares = self._clocks.by_name, self._shares.by_pid
        ceilings = {
            name: lowest([self._capping.ceilings.get(name), client.ceilings.get(name), clock.kernels_ceiling])
            for name, clock in clocks.items()
        }
        concerned = clocks.keys() if any(client.terms.caps) else client.terms.clocks.keys()
        return {
            "number": client.terms.number,
            "clocks": self._in_force,
            "ceilings": {name: ceiling for name, ceiling in ceilings.items() if ceiling},
            "caps": client.terms.caps.tightest(self._caps),
            "overrun": client.overrun,
            "has_company": self._has_company,
            "shares": [[pid, *place] for pid, x in client.watched.items() if (place := shares.get(x.pid))],
            "warnings": [*client.warnings, *filter(None, (clocks[name].problem for name in concerned))],
            "has_changes": any(map(self._custody.holds, SCOPES)),
            "one_offs": self._clocks.one_off_costs,
        }

    def _outline(self) -> object:
        """All that a tick can find changed."""
        clocks = [(x.reached_mhz, x.kernels_ceiling, x.problem) for x in self._clocks.by_name.values()]
        running = [client.running for client in self.clients]
        return clocks, running, self._capping.changes, self._shares.by_pid, self._settlings

    def _survey(self) -> None:
        """Drivers may have been loaded, and clusters brought online, since the last client left."""
        self._clocks, self._sensors = Clocks(self._custody), Sensors(self._custody)
        steps = {name: clock.steps for name, clock in self._clocks.by_name.items()}
        self._capping = Capping(self._caps, steps, self._sensors)

    def _costs(self) -> list[Costs]:
        """Of the programs that are at work, by the pids that the keeper sees."""
        found = (
            (x.watched[pid], costs)
            for x in self.clients
            for pid, (costs, until_s) in x.costs.items()
            if time.monotonic() < until_s
        )
        return [*{x.pid: costs._replace(pid=x.pid) for x, costs in found if x.is_running}.values()]

    def _listed(self, client: Client, terms: Terms) -> dict[str, int]:
        listed = {}
        for name, mhz in terms.clocks.items():
            if (clock := self._clocks.by_name.get(name)) and clock.has_step(mhz):
                listed[name] = mhz
            else:
                _warn(
                    client, f"the keeper knows no clock {name!r} with a step of {mhz} MHz, so it is not set."
                )
        return listed

    def _settle(self, asker: Client | None = None) -> None:
        active = [client for client in self.clients if client.running]
        self._has_company = len({pid for client in active for pid in client.running}) > 1
        has_power_cap = bool(active) and self._caps.max_power is not None
        self._sensors.switch(has_power_cap or any(x.terms.sensors or x.terms.caps.max_power for x in active))
        self._capping.govern(active)
        ceilings, clocks = self._capping.ceilings, self._clocks.by_name
        decisions = {
            name: x for name, clock in clocks.items() if (x := decide(clock, active, ceilings.get(name)))
        }
        refusals = self._custody.refusals.values()
        if not refusals or not self._give_up_at_s or any(refusal.is_offline for refusal in refusals):
            self._give_up_at_s = time.monotonic() + _PATIENCE_S
        settling = self._settlings = self._settlings + 1
        self._clocks.apply({name: decision.setting for name, decision in decisions.items()})
        if settling != self._settlings:
            # Others were served during a wait.
            self._settle(asker)
            return
        self._in_force = {name: _described(clocks[name], decision) for name, decision in decisions.items()}
        while self._custody.warnings:
            message = self._custody.warnings.pop()
            for client in self.clients:
                if client is asker or client.asks_for_anything:
                    _warn(client, message)

    def _status(self) -> dict[str, Any]:
        programs = [
            program._replace(pid=client.watched[pid].pid)._asdict()
            for client in self.clients
            for pid, program in client.programs.items()
            if not client.watched[pid].has_ended
        ]
        sizes = accumulate(len(wire.encode(program)) for program in programs)
        return {
            "programs": [x for x, size in zip(programs, sizes, strict=True) if size <= _MAX_LISTING_BYTES],
            "clocks": [{"name": name, **found} for name, found in self._in_force.items()],
            "watts": self._sensors.wattmeter.watts(),
        }


def _warn(client: Client, message: str) -> None:
    if message not in client.warnings:
        client.warnings = [*client.warnings, message][-_MAX_WARNINGS:]


def _described(clock: Clock, decision: ResolvedClock) -> dict[str, Any]:
    pids = [pid for client in decision.holders for pid in client.running]
    return {
        "mhz": clock.reached_mhz,
        "held_by": list(dict.fromkeys(pids))[:_MAX_HOLDERS],
        "capped_by": "kernel" if clock.falls_short else decision.capped_by,
    }
