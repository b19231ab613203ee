"""What one client asks of the keeper. No keeper is started, and no code for one loaded, until it asks."""

import atexit
import os
import sys
import time
import weakref
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clmap.core.errors import ClmapError, warn_once
from clmap.hardware.linux import run_folders
from clmap.hardware.protocol import NO_CAPS, Caps, Ceiling

if TYPE_CHECKING:
    from clmap.hardware.linux.leasing.link import KeeperConnection

MAX_PROGRAMS = 16

_ANSWER_S = 10.0
_LOOK_EVERY_S = 0.5
_RETRY_S = 10.0
_ATTEMPTS = 3
"""A keeper may be ending just as it is reached."""


class Lease:
    """It lasts until `close`, or the end of this process. No method raises, and every wait is bounded.

    `writable` gives the clocks that this user may set. With none, a service that goes is waited for.
    """

    def __init__(self, root: Path, writable: Callable[[], Collection[str]] = set) -> None:
        self.root = root
        self._connections = 0
        self.had_service = run_folders.has_service(root)
        self._writable = writable
        self._terms: dict[str, Any] = {"clocks": {}, "programs": [], "sensors": False, "caps": NO_CAPS}
        self._link: KeeperConnection | None = None
        self._state: dict[str, Any] = {}
        self._number = 0
        self._is_silent = False
        self._connect_at_s = 0.0
        _leases.add(self)

    def mhz(self, clock: str) -> int | None:
        """What is in force, whoever has set it. None for a clock that is left to its governor."""
        found = self._state.get("clocks", {}).get(clock)
        return found["mhz"] if found else None

    @property
    def ceilings(self) -> dict[str, Ceiling]:
        return {name: Ceiling(*found) for name, found in self._state.get("ceilings", {}).items()}

    @property
    def is_outbid(self) -> bool:
        """Whether a clock that it asks for is at another client's higher request."""
        own, in_force = self._terms["programs"] or [os.getpid()], self._state.get("clocks", {})
        found = ((mhz, in_force[name]) for name, mhz in self._terms["clocks"].items() if name in in_force)
        return any(x["mhz"] != mhz and not set(x["held_by"][:1]) <= set(own) for mhz, x in found)

    @property
    def is_overrun(self) -> bool:
        return bool(self._state.get("overrun"))

    @property
    def has_company(self) -> bool:
        return bool(self._state.get("has_company"))

    def share(self, pid: int) -> tuple[str, str] | None:
        return next(((x[1], x[2]) for x in self._state.get("shares", ()) if x[0] == pid), None)

    @property
    def caps(self) -> Caps:
        """The tighter of the machine's and this lease's own."""
        return Caps(*self._state.get("caps", self._terms["caps"]))

    @property
    def one_off_costs(self) -> int:
        """A count of the delays so far that the next change will not have."""
        return self._connections + self._state.get("one_offs", 0)

    def ask(self, **terms: Any) -> None:
        """Change some terms, and return once they are carried out. `keeper/requests.py` describes them."""
        if self._terms | terms != self._terms:
            self._terms |= terms
            self._exchange()

    def tell(self, ask: str, fields: Mapping[str, Any]) -> None:
        """Something that needs no answer, and is soon told again."""
        if self._link is not None and not self._is_silent:
            with suppress(OSError):
                self._link.send(ask, fields)

    def follow(self) -> None:
        """Take in what the keeper has said. Join one that has come, and replace one that has died."""
        if self._link is not None:
            try:
                self._receive(self._link, 0.0)
            except OSError:
                self._drop()
        if self._link is not None and time.monotonic() >= self._connect_at_s:
            self._leave_for_service(self._link)
        if self._link is None and time.monotonic() >= self._connect_at_s:
            self._exchange()
        elif self._is_silent and self._state.get("number") is not None:
            self._is_silent = False
            self._exchange()
        self._warn()

    def close(self) -> None:
        """Everything is back when this returns. `ask` may follow."""
        self._connect_at_s = 0.0
        self.ask(clocks={}, sensors=False, caps=NO_CAPS)
        # The machine's caps act for as long as there is any lease.
        if self._link is not None and self._state.get("has_changes") and not self._is_silent:
            self._link.end(time.monotonic() + _ANSWER_S)
        self._drop()
        self._state = {}

    @property
    def _needs_keeper(self) -> bool:
        """Also to put back what one that has died was holding."""
        terms = self._terms
        return bool(
            terms["clocks"] or terms["sensors"] or any(terms["caps"]) or self._state.get("has_changes")
        )

    def _leave_for_service(self, own: "KeeperConnection") -> None:
        """A user's own keeper would keep the clocks from one that has started since, and from its clients."""
        self._connect_at_s = time.monotonic() + _LOOK_EVERY_S
        if run_folders.has_service(self.root) and not own.is_service and not self._is_silent:
            from clmap.hardware.linux.leasing import link

            if link.service_listens(self.root):
                own.end(time.monotonic() + _ANSWER_S)
                self._drop()

    def _exchange(self) -> None:
        for _ in range(_ATTEMPTS):
            if (link := self._link or self._connect()) is None:
                self._state = {}
                return
            try:
                self._request(link)
            except OSError:
                self._drop()
            else:
                self._warn()
                return
        refusal = self._state.get("refusal") or "the keeper ends the connection."
        if self._needs_keeper:
            warn_once(f"clocks are not set for now: {refusal}")
        self._state, self._connect_at_s = {}, time.monotonic() + _RETRY_S

    def _request(self, link: "KeeperConnection") -> None:
        self._number += 1
        is_sent = link.send("lease", {**self._terms, "number": self._number, "pid": os.getpid()})
        until_s = time.monotonic() + (_ANSWER_S if is_sent and not self._is_silent else 0.0)
        while self._state.get("number") != self._number:
            if not self._receive(link, until_s):
                warn_once("the keeper does not answer, so the clocks in force are not known for now.")
                self._is_silent, self._state = True, {"has_changes": True}
                return

    def _receive(self, link: "KeeperConnection", until_s: float) -> bool:
        """Waits only for the first message, and keeps the last."""
        before = self._state
        while message := link.receive(until_s):
            self._state, until_s = message, 0.0
        return self._state is not before

    def _connect(self) -> "KeeperConnection | None":
        now_s = time.monotonic()
        if self._needs_keeper and now_s < self._connect_at_s - _LOOK_EVERY_S:
            return None
        self._connect_at_s = now_s + _LOOK_EVERY_S
        starts = self._needs_keeper and (not self.had_service or bool(self._writable()))
        if not self._needs_keeper and not run_folders.keeper_sockets(self.root):
            return None
        from clmap.hardware.linux.leasing import link

        try:
            self._link = link.join(self.root) or (link.start(self.root) if starts else None)
        except (OSError, ClmapError) as error:
            warn_once(
                f"clocks are not set: {str(error).rstrip('.')}. Carrying on with affinity and device choice."
            )
            self._connect_at_s = now_s + _RETRY_S
        if self._link is None and self._needs_keeper and not starts:
            warn_once("clocks are not set until the clmap service is back. See `systemctl status clmap`.")
        if self._link is not None:
            self._connections += 1
            if not self._terms["programs"]:
                from clmap.hardware.linux.leasing import alarm

                alarm.arm(self._link.connection)
        return self._link

    def _warn(self) -> None:
        for message in self._state.get("warnings", ()):
            warn_once(message)
        if cap := self._state.get("overrun"):
            warn_once(f"the board stays over {cap} even at its lowest clocks.")

    def _drop(self) -> None:
        if self._link is not None:
            if alarm := sys.modules.get("clmap.hardware.linux.leasing.alarm"):
                alarm.disarm(self._link.connection)
            self._link.connection.close()
        self._link, self._is_silent, self._connect_at_s = None, False, 0.0

    def _after_fork(self) -> None:
        """The lease stays the parent's."""
        self._drop()
        self._terms |= {"clocks": {}, "sensors": False}
        self._state = {}


_leases: "weakref.WeakSet[Lease]" = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for lease in list(_leases):
        lease.close()


def _in_forked_child() -> None:
    for lease in list(_leases):
        lease._after_fork()


os.register_at_fork(after_in_child=_in_forked_child)
