"""The settings of a run. Each is an argument of `configure`, a flag of `clmap run` and a variable."""

import math
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.core.errors import InputError, unknown
from clmap.core.files import shipped

POLICIES = ("auto", "svm", "cost", "home", "rotate")
NO_METER = "none"
PATH_SETTINGS = ("platform", "model", "log", "meter")
"""Those whose meaning depends on the working folder, until they have been read."""
_MAX_BASE_W = 1000
_QUANTITY = re.compile(r"([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]{1,3})?)\s*([a-z]*)")
_SECONDS = {"": 1.0, "s": 1.0, "ms": 1e-3, "us": 1e-6}
_SHORTEST_DEADLINE_S, _LONGEST_DEADLINE_S = 1e-6, 86_400
_BYTES = {"": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_LEAST_LOG_BYTES = 10**5


@dataclass(frozen=True, slots=True)
class Settings:
    goal: Goal = Goal.RUNTIME
    platform: str = "host"
    policy: str = "auto"
    """One of `POLICIES`, or `fixed:CONFIG`."""
    model: Path | None = None
    log: Path | None = None
    max_slowdown: float | None = None
    exact: bool = False
    verify: bool = False
    dry_run: bool = False
    pin: tuple[tuple[str, Configuration], ...] = ()
    """Patterns of kernel names, each with the configuration that its kernels always get."""
    exclude: tuple[str, ...] = ()
    """Patterns of kernel names that are never mapped."""
    meter: str | None = None
    """The absolute path of a sensor's folder or file, `cmd:cd FOLDER && COMMAND`, or `NO_METER`."""
    base_w: float | None = None
    """What the rest of the board draws, for a power model."""
    deadline: float | None = None
    """The seconds that a frame may take."""
    frame: str | None = None
    """The kernel that starts each frame."""
    log_limit: int | None = None
    """The bytes that the log and its older half may take together."""

    @property
    def fixed(self) -> Configuration | None:
        return Configuration.parse(self.policy[6:]) if self.policy.startswith("fixed:") else None

    @property
    def is_real(self) -> bool:
        return self.platform.partition(":")[0] == "host"

    @property
    def depends_on_machine(self) -> bool:
        """Whether they could be wrong for some machine, or name a file that could be."""
        named = self.fixed or self.pin or self.model or self.meter not in (None, NO_METER)
        return bool(self.platform != "host" or self.goal.needs_energy or named)

    def texts(self, names: Iterable[str]) -> dict[str, str]:
        """These settings as their variables would spell them."""
        spelled = {
            "pin": ",".join(f"{name}={config}" for name, config in self.pin),
            "exclude": ",".join(self.exclude),
        }
        values = {name: spelled.get(name, getattr(self, name)) for name in names}
        return {name: "" if value is None else str(value) for name, value in values.items()}

    def updated(self, values: Mapping[str, Any]) -> "Settings":
        """These settings with `values`, given as text or as Python values, checked and laid over them."""
        for name in values:
            if name not in _PARSERS:
                raise unknown("setting", name, _PARSERS)
        return replace(self, **{name: _PARSERS[name](value) for name, value in values.items()})

    @classmethod
    def load(cls, overrides: Mapping[str, Any], environment: Mapping[str, str] = os.environ) -> "Settings":
        """The `CLMAP_*` variables under `overrides`. An overridden variable is not even read."""
        settings = cls()
        for name in _PARSERS:
            if name not in overrides and (text := environment.get(variable(name), "").strip()):
                try:
                    settings = settings.updated({name: text})
                except InputError as error:
                    raise InputError(f"{variable(name)}: {error}") from None
        settings = settings.updated(overrides)
        has_goal = "goal" in overrides or environment.get(variable("goal"), "").strip()
        return replace(settings, goal=Goal.ENERGY) if settings.deadline and not has_goal else settings


def variable(setting: str) -> str:
    return f"CLMAP_{setting.upper()}"


def disabled(environment: Mapping[str, str] = os.environ) -> bool:
    return environment.get("CLMAP_DISABLE", "").strip().lower() not in _OFF


_OFF = ("", "0", "false", "no", "off")
_ON = ("1", "true", "yes", "on")


def _switch(value: Any) -> bool:
    text = str(value).strip().lower()
    if text not in _ON + _OFF:
        raise InputError(f"{value!r} is neither on nor off. Write 1 or 0.")
    return text in _ON


def _policy(value: Any) -> str:
    text = str(value).strip().lower()
    if text.startswith("fixed:"):
        return f"fixed:{Configuration.parse(text[6:])}"
    if text not in POLICIES:
        raise unknown("policy", str(value), (*POLICIES, "fixed:CONFIG"))
    return text


def _path(value: Any) -> Path | None:
    # Absolute, because the program may change its directory.
    return None if value in (None, "") else Path(os.path.expanduser(value)).absolute()


def _platform(value: Any) -> str:
    text = str(value).strip()
    if text.lower().startswith("host:"):
        return f"host:{_path(text[5:]) or ''}"
    is_file = os.sep in text or text.lower().endswith(".toml")
    if not is_file and text.lower() != "host" and os.path.isfile(text):
        is_file = not (shipped("platforms") / f"{text.lower()}.toml").exists()
    return str(_path(text)) if is_file else text.lower()


def _slowdown(value: Any) -> float | None:
    if value is None:
        return None
    try:
        factor = float(value)
    except (TypeError, ValueError):
        factor = math.nan
    if not 1 <= factor < math.inf:
        raise InputError(f"max_slowdown is {value!r}; expected a factor of 1 or more, such as 1.1.")
    return factor


def split_command(command: str) -> tuple[Path, list[str]]:
    """A meter's folder and words. The folder is the working one, unless it starts with `cd FOLDER &&`."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"meter: {command!r} cannot be split into words: {str(error).lower()}.") from None
    folder, words = (words[1], words[3:]) if words[:3:2] == ["cd", "&&"] else (".", words)
    if not words:
        raise InputError("meter: `cmd:` needs a command that prints watts, one reading a line.")
    try:
        return Path(os.path.expanduser(folder)).absolute(), words
    except FileNotFoundError:  # The working folder has been deleted.
        return Path("/"), words


def _meter(value: Any) -> str | None:
    text = "" if value is None else str(value).strip()
    if text.lower() == NO_METER:
        return NO_METER
    if not text.lower().startswith("cmd:"):
        return str(_path(text)) if text else None
    # Any word may be a relative path, so the folder goes with the command to the process that runs it.
    folder, words = split_command(text[4:])
    return f"cmd:cd {shlex.quote(str(folder))} && {shlex.join(words)}"


def _base_w(value: Any) -> float | None:
    if value is None:
        return None
    try:
        watts = float(str(value).strip().lower().removesuffix("w"))
    except ValueError:
        watts = math.nan
    if not 0 <= watts <= _MAX_BASE_W:
        raise InputError(f"base_w is {value!r}; expected watts from 0 to {_MAX_BASE_W}, such as 2.5.")
    return watts


def _quantity(value: Any) -> tuple[float, str]:
    match = _QUANTITY.fullmatch(str(value).strip().lower()[:100])
    return (float(match[1]), match[2]) if match else (math.nan, "")


def _deadline(value: Any) -> float | None:
    if value is None:
        return None
    number, unit = _quantity(value)
    time_s = 1 / number if unit == "fps" and number else number * _SECONDS.get(unit, math.nan)
    if not _SHORTEST_DEADLINE_S <= time_s <= _LONGEST_DEADLINE_S:
        raise InputError(
            f"deadline is {value!r}; expected a time above zero, up to a day, like 33ms, 0.5s or 30fps."
        )
    return time_s


def _log_limit(value: Any) -> int | None:
    if value is None:
        return None
    number, unit = _quantity(value)
    if not _LEAST_LOG_BYTES <= (size := number * _BYTES.get(unit, math.nan)) < 2**62:
        raise InputError(f"log_limit is {value!r}; expected a size of 100kB or more, such as 50MB or 1GB.")
    return int(size)


def _names(value: str | Iterable[str] | None) -> tuple[str, ...]:
    parts = [value] if isinstance(value, str) else value or ()
    return tuple(name.strip() for part in parts for name in part.split(",") if name.strip())


def _pins(value: Any) -> tuple[tuple[str, Configuration], ...]:
    if isinstance(value, Mapping):
        value = [f"{name}={config}" for name, config in value.items()]
    pins = []
    for item in _names(value):
        name, equals, config = item.partition("=")
        if not equals:
            raise InputError(f"{item!r} is not a pin. Write KERNEL=CONFIG, such as blur=big@2000:cpu.")
        pins.append((name.strip(), Configuration.parse(config)))
    return tuple(pins)


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "goal": Goal.parse,
    "platform": _platform,
    "policy": _policy,
    "model": _path,
    "log": _path,
    "max_slowdown": _slowdown,
    "exact": _switch,
    "verify": _switch,
    "dry_run": _switch,
    "pin": _pins,
    "exclude": _names,
    "meter": _meter,
    "base_w": _base_w,
    "deadline": _deadline,
    "frame": lambda value: str(value or "").strip() or None,
    "log_limit": _log_limit,
}
