"""The settings of a run, each declared once.

Its flag, its variable, its keyword of `configure`, its key in a settings file and its row in the manual all
come from that. A program's start waits for this file, which is why `Settings` is no dataclass.
"""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from clmap.core import setting_values as read
from clmap.core import settings_file
from clmap.core.cost import Goal
from clmap.core.errors import InputError, about, unknown
from clmap.core.setting_values import NO_METER

if TYPE_CHECKING:
    from pathlib import Path

    from clmap.core.config import Configuration


class Setting(NamedTuple):
    read: Callable[..., Any]
    metavar: str | None
    """What stands for the value after the flag. None for a switch, whose flag takes no value."""
    help: str
    repeats: bool = False
    """Whether its flag may be given several times."""
    is_path: bool = False
    """Whether it can name a file, so that `read` also takes the folder that a relative name starts from."""


class Settings(NamedTuple):
    goal: Annotated[
        Goal,
        Setting(Goal.parse, "GOAL", "What to minimise: `runtime` (default), `energy`, or `edp` (both)."),
    ] = Goal.RUNTIME
    deadline: Annotated[
        float | None,
        Setting(read.deadline, "TIME", "The longest that a frame may take: `33ms`, `0.5s` or `30fps`."),
    ] = None
    """In seconds."""
    frame: Annotated[
        str | None,
        Setting(read.frame, "KERNEL", "The kernel that starts each frame. Found by default."),
    ] = None
    max_slowdown: Annotated[
        float | None,
        Setting(read.max_slowdown, "FACTOR", "Save energy only this near to the best time, as in `1.1`."),
    ] = None
    max_temp: Annotated[
        float | None,
        Setting(read.max_temp, "CELSIUS", "Keep the hottest sensor of the chip at or under this."),
    ] = None
    max_power: Annotated[
        float | None,
        Setting(read.max_power, "WATTS", "Keep the whole board at or under this, as a mean over a second."),
    ] = None
    hold: Annotated[
        tuple[tuple[str, int | str], ...],
        Setting(
            read.hold,
            "CLOCK=MHZ",
            "Hold clocks while the program runs, as in `memory=max,npu=800`. A clock is a cluster, a device, "
            "or a devfreq node's name or role. A value is MHz, `min` or `max`.",
            repeats=True,
        ),
    ] = ()
    """Names are in lower case."""
    exact: Annotated[
        bool, Setting(read.switch, None, "Keep results bit for bit: kernels that use floats are not moved.")
    ] = False
    approximate: Annotated[
        bool, Setting(read.switch, None, "Let launches move wherever OpenCL's own tolerances allow.")
    ] = False
    verify: Annotated[
        bool, Setting(read.switch, None, "Run a kernel's first moved launch on both devices and compare.")
    ] = False
    pin: Annotated[
        "tuple[tuple[str, Configuration], ...]",
        Setting(
            read.pin,
            "KERNEL=CONFIG",
            "Always give these kernels one configuration, as in `blur*=big@2000:cpu`.",
            repeats=True,
        ),
    ] = ()
    exclude: Annotated[
        tuple[str, ...],
        Setting(
            read.names,
            "KERNEL",
            "Leave these kernels to the program and the machine. `*` is a wildcard.",
            repeats=True,
        ),
    ] = ()
    policy: Annotated[
        str,
        Setting(
            read.policy, "POLICY", f"`auto` (default), `{'`, `'.join(read.POLICIES[1:])}` or `fixed:CONFIG`."
        ),
    ] = "auto"
    model: Annotated[
        "Path | None",
        Setting(
            read.path,
            "FILE",
            "A model from `clmap train`. By default, the one installed for this machine, or else a shipped "
            "one for this board.",
            is_path=True,
        ),
    ] = None
    platform: Annotated[
        str,
        Setting(
            read.platform,
            "PLATFORM",
            "`host` (default) is this machine, and `host:FILE.toml` adds that file's power model. A board's "
            "name, such as `odroid-xu3`, or a TOML file is simulated.",
            is_path=True,
        ),
    ] = "host"
    meter: Annotated[
        str | None,
        Setting(
            read.meter,
            "METER",
            "What gives the board's watts: a sensor's folder or file, `cmd:COMMAND`, or `none`.",
            is_path=True,
        ),
    ] = None
    """An absolute path, `cmd:cd FOLDER && COMMAND`, or `NO_METER`."""
    base_w: Annotated[
        float | None, Setting(read.base_w, "WATTS", "What the rest of the board draws, for a power model.")
    ] = None
    log: Annotated[
        "Path | None",
        Setting(read.path, "FILE", "Write every decision and launch here, as JSON Lines.", is_path=True),
    ] = None
    log_limit: Annotated[
        int,
        Setting(read.log_limit, "SIZE", "Past this size a log drops its oldest records. Default: `1GB`."),
    ] = 10**9
    """The bytes that the log and its older half may take together."""
    dry_run: Annotated[
        bool, Setting(read.switch, None, "Log each choice, as `wanted`, and change nothing.")
    ] = False

    @property
    def fixed(self) -> "Configuration | None":
        return read.configuration(self.policy[6:]) if self.policy.startswith("fixed:") else None

    @property
    def is_real(self) -> bool:
        return self.platform.partition(":")[0] == "host"

    @property
    def unlogged(self) -> "Settings":
        """What is stored for a program is keyed by these, so that runs with and without a log share it."""
        return self._replace(log=None, log_limit=0)

    @property
    def depends_on_machine(self) -> bool:
        """Whether they could be wrong for some machine, or name a file that could be."""
        named = self.fixed or self.pin or self.hold or self.model or self.meter not in (None, NO_METER)
        capped = self.max_temp or self.max_power
        return bool(self.platform != "host" or self.goal.needs_energy or named or capped)

    def is_approximate(self, kernel: str) -> bool:
        """Whether the kernel may differ as OpenCL allows. A choice by name or by model implies that."""
        from fnmatch import fnmatchcase

        is_pinned = any(fnmatchcase(kernel, pattern) for pattern, _ in self.pin)
        return not self.exact and (self.approximate or is_pinned or self.policy not in ("auto", "home"))

    def texts(self, names: Iterable[str]) -> dict[str, str]:
        """These settings as their variables would spell them."""
        return {name: _spelled(getattr(self, name)) for name in names}

    def updated(self, values: Mapping[str, Any]) -> "Settings":
        """These settings with `values`, given as text or as Python values, checked and laid over them."""
        return self._with({name: read_setting(name, value) for name, value in values.items()}, {})

    @classmethod
    def load(
        cls,
        overrides: Mapping[str, Any],
        environment: Mapping[str, str] = os.environ,
        argv: Sequence[str] = sys.orig_argv,
    ) -> "Settings":
        """For the program with these arguments: the files, under the variables, under `overrides`."""
        given, places = given_settings(overrides, environment, argv)
        return cls()._with({"goal": Goal.ENERGY} | given if given.get("deadline") else given, places)

    def _with(self, values: Mapping[str, Any], places: Mapping[str, Callable[[], str]]) -> "Settings":
        settings = self._replace(**values)
        if settings.exact and settings.approximate:
            both = (
                name + (f" ({places[name]()})" if name in places else "") for name in ("exact", "approximate")
            )
            raise InputError(f"both {' and '.join(both)} are on, and they contradict each other. Give one.")
        return settings


SETTINGS: dict[str, Setting] = {name: hint.__metadata__[0] for name, hint in Settings.__annotations__.items()}
PATH_SETTINGS = tuple(name for name, setting in SETTINGS.items() if setting.is_path)
"""Those whose meaning depends on the working folder, until they have been read."""


def read_setting(name: str, value: Any, folder: str = "") -> Any:
    """None stands for the default."""
    if name not in SETTINGS:
        raise unknown("setting", name, SETTINGS)
    if value is None:
        return Settings._field_defaults[name]
    setting = SETTINGS[name]
    return setting.read(value, folder) if setting.is_path else setting.read(value)


def given_settings(
    overrides: Mapping[str, Any],
    environment: Mapping[str, str] = os.environ,
    argv: Sequence[str] = sys.orig_argv,
) -> tuple[dict[str, Any], dict[str, Callable[[], str]]]:
    """The values that are given, and the file or variable of each. An overridden variable is not read."""
    values, places = {}, {}
    for path in () if environment.get(settings_file.NO_FILES) else settings_file.existing(environment):
        entries = settings_file.read_entries(path, SETTINGS, read_setting)
        for program in (None, environment.get(settings_file.LAUNCHED), settings_file.program_name(argv)):
            for entry in entries:
                if entry.program == program and entry.name not in overrides:
                    values[entry.name], places[entry.name] = entry.value, entry.place
    for name in SETTINGS:
        if name not in overrides and (text := environment.get(variable(name), "").strip()):
            with about([variable(name)]):
                values[name], places[name] = read_setting(name, text), partial(variable, name)
    return values | {name: read_setting(name, value) for name, value in overrides.items()}, places


def machine_caps() -> tuple[float | None, float | None]:
    """`max_temp` and `max_power` from the top of the machine's file. They bind every program."""
    path = settings_file.machine_file()
    entries = settings_file.read_entries(path, SETTINGS, read_setting) if os.path.exists(path) else ()
    values = {entry.name: entry.value for entry in entries if entry.program is None}
    return values.get("max_temp"), values.get("max_power")


def _spelled(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(item if isinstance(item, str) else "{}={}".format(*item) for item in value)
    return "" if value is None else str(value)


def variable(name: str) -> str:
    return f"CLMAP_{name.upper()}"


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def disabled(environment: Mapping[str, str] = os.environ) -> bool:
    return environment.get("CLMAP_DISABLE", "").strip().lower() not in read.OFF
