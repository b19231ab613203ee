"""All that a client may send, and the parser that refuses anything else. None holds a path or a command."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from clmap.core.errors import ClmapError
from clmap.core.offer import MAX_LOADS, MAX_OFFERS, DeviceLoad, Offer
from clmap.hardware.linux.leasing import wire
from clmap.hardware.linux.leasing.lease import MAX_PROGRAMS
from clmap.hardware.protocol import Caps

MAX_CLOCKS = 32


class RequestError(ClmapError):
    """Its client is cut off."""


class Terms(NamedTuple):
    """`lease`: replaces the connection's earlier terms, and is answered with the state."""

    number: int
    """The state repeats it, so that an answer can be told from earlier news."""
    pid: int
    """The client's, as it sees it. Where the keeper sees another, the client's pids mean nothing here."""
    clocks: Mapping[str, int]
    """MHz by clock."""
    programs: tuple[int, ...]
    """The lease lapses while none of these processes runs. With none, it is the client's own."""
    sensors: bool
    """Whether power sensors that have a switch are to be on."""
    caps: Caps


class Watts(NamedTuple):
    """`watts`: a reading of the client's own meter, for its own cap."""

    watts: float
    period_s: float


class ShowProgram(NamedTuple):
    """`program`: what `clmap status` shows of one of the lease's programs."""

    pid: int
    name: str
    goal: str
    config: str | None
    launches: int
    frames: int | None
    late_frames: int | None


class Costs(NamedTuple):
    """`costs`: where one of the lease's programs could run. The state's `shares` then say where it should."""

    pid: int
    goal: str
    deadline_s: float | None
    """For one round."""
    options: tuple[Offer, ...]


class Forget(NamedTuple):
    """`forget`: that program is no longer to be shown, or given a share."""

    pid: int


class AskStatus(NamedTuple):
    """`status`: answered with the programs, the clocks and the readings."""


Request = Terms | Watts | ShowProgram | Costs | Forget | AskStatus
_Check = Callable[[Any], Any]


def _number(low: float, high: float, kinds: tuple[type, ...] = (int,)) -> _Check:
    return lambda value: _checked(value, type(value) in kinds and low <= value <= high)


def _optional(check: _Check) -> _Check:
    return lambda value: None if value is None else check(value)


def _checked(value: Any, is_right: bool) -> Any:
    if not is_right:
        raise ValueError
    return value


def _text(value: Any) -> str:
    return _checked(value, type(value) is str and len(value) <= wire.MAX_TEXT and value.isprintable())


def _list(value: Any, least: int, most: int) -> list[Any]:
    return _checked(value, type(value) is list and least <= len(value) <= most)


def _clocks(value: Any) -> dict[str, int]:
    _checked(value, type(value) is dict and len(value) <= MAX_CLOCKS)
    return {_text(name): _mhz(mhz) for name, mhz in value.items()}


_count, _pid, _mhz = _number(0, 2**63), _number(1, 2**31 - 1), _number(1, 100_000)
_amount = _number(0, 1e6, (int, float))
_positive = _number(1e-12, 1e6, (int, float))
_cap = _optional(_positive)


def _fields(value: Any, *checks: _Check) -> list[Any]:
    return [check(item) for check, item in zip(checks, _list(value, len(checks), len(checks)), strict=True)]


def _loads(value: Any) -> tuple[DeviceLoad, ...]:
    return tuple(DeviceLoad(*_fields(x, _text, _amount, _positive)) for x in _list(value, 0, MAX_LOADS))


def _option(value: Any) -> Offer:
    option = Offer(*_fields(value, _text, _text, _positive, _amount, _loads, _optional(_positive)))
    return _checked(option, option.rest_s >= -1e-9 * option.time_s)


_REQUESTS: dict[str, tuple[Callable[..., Request], dict[str, _Check]]] = {
    "lease": (
        Terms,
        {
            "number": _count,
            "pid": _pid,
            "clocks": _clocks,
            "programs": lambda value: tuple(map(_pid, _list(value, 0, MAX_PROGRAMS))),
            "sensors": lambda value: _checked(value, type(value) is bool),
            "caps": lambda value: Caps(*map(_cap, _list(value, 2, 2))),
        },
    ),
    "watts": (Watts, {"watts": _amount, "period_s": _amount}),
    "program": (
        ShowProgram,
        {
            "pid": _pid,
            "name": _text,
            "goal": _text,
            "config": _optional(_text),
            "launches": _count,
            "frames": _optional(_count),
            "late_frames": _optional(_count),
        },
    ),
    "costs": (
        Costs,
        {
            "pid": _pid,
            "goal": _text,
            "deadline_s": _optional(_positive),
            "options": lambda value: tuple(map(_option, _list(value, 1, MAX_OFFERS))),
        },
    ),
    "forget": (Forget, {"pid": _pid}),
    "status": (AskStatus, {}),
}


def parse(packet: bytes) -> Request:
    """Raises `RequestError`, whose message repeats nothing of the packet."""
    if len(packet) > wire.MAX_REQUEST_BYTES:
        raise RequestError(f"a request is over {wire.MAX_REQUEST_BYTES} bytes.")
    try:
        message = json.loads(packet.decode())
    except (ValueError, RecursionError):
        message = None
    if type(message) is not dict:
        raise RequestError("a request is not a JSON object.")
    if message.pop("version", None) != wire.VERSION:
        raise RequestError("the keeper belongs to another version of clmap. Restart it.")
    ask = message.pop("ask", None)
    if type(ask) is not str or ask not in _REQUESTS:
        raise RequestError(f"a request must ask for one of: {', '.join(_REQUESTS)}.")
    make, checks = _REQUESTS[ask]
    if message.keys() != checks.keys():
        raise RequestError(f"a request for `{ask}` must have just these fields: {', '.join(checks)}.")
    for name, check in checks.items():
        try:
            message[name] = check(message[name])
        except ValueError:
            raise RequestError(f"a request for `{ask}` has a wrong `{name}`.") from None
    return make(**message)
