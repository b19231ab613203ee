"""Each check uses clmap's commands as a user would, and judges them by its own reading of the machine."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import probe

SYS = Path(os.environ.get("CLMAP_SYSFS_ROOT") or "/sys")
_PATIENCE_S = 1800
_RESTORE_S = 20
_TOLERANCE = 0.1
_KEPT_VARIABLES = ("STATE_DIR", "SYSFS_ROOT", "CLANG", "PLATFORM", "METER", "BASE_W")


class Failure(Exception):
    pass


class Absent(Exception):
    """The board lacks what a check is about."""


class Ran(NamedTuple):
    output: str
    launches: list[dict[str, Any]]


def require(holds: object, problem: str) -> None:
    if not holds:
        raise Failure(problem)


def read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").strip("\n\0")
    return ""


def settings() -> dict[str, str]:
    policies, nodes = SYS.glob("devices/system/cpu/cpufreq/policy*"), SYS.glob("class/devfreq/*")
    files = [x / f"scaling_{name}" for x in policies for name in ("governor", "min_freq", "max_freq")]
    files += [x / name for x in nodes for name in ("governor", "min_freq", "max_freq")]
    return {f"{file.parent.name}/{file.name}": read(file) for file in files}


class Board:
    def __init__(self, clmap: str) -> None:
        self._clmap = clmap
        self._environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("CLMAP_") or name.removeprefix("CLMAP_") in _KEPT_VARIABLES
        }
        self._settings = settings()
        self.doctor = json.loads(self._command("doctor", "--json"))
        self._ways = [way for way in self.doctor["ways_in"] if way["drivers"] or way["problem"]]
        self._targets = [device for device in self.doctor["devices"] if device["target"]]
        self._timed: list[dict[str, Any]] = []

    def checks(self) -> Iterator[tuple[str, Callable[[], str]]]:
        """Each returns what it has found, or raises."""
        yield "drivers", self._drivers
        yield from ((f"way in: {way['library']}", partial(self._way_in, way)) for way in self._ways)
        for name, check in ("timing", self._timing), ("moves", self._moves):
            yield from ((f"{name}: {device['id']}", partial(check, device)) for device in self._targets)
        yield "meters", self._meters
        yield from ((f"clocks: {end}", partial(self._clocks, end)) for end in ("min", "max"))
        yield "restoring: after an exit", self._restored
        yield "restoring: after a kill", self._killed

    def _command(self, *words: object, status: int = 0) -> str:
        command = [self._clmap, *map(str, words)]
        done = subprocess.run(
            command,
            env=self._environment,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PATIENCE_S,
        )
        # Whole lines, since the end of a path would not be known for one.
        said = "\n".join(line[:300] for line in done.stderr.strip().splitlines()[-3:])
        require(done.returncode == status, f"status {done.returncode}: {said}")
        return done.stdout

    def _probe(self, policy: str, library: str, device: dict[str, Any] | None, task: str) -> Ran:
        label = f"{device['compute_units']} {device['name']}" if device else ""
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder, "log.jsonl")
            output = self._command(
                "run", "--policy", policy, "--log", log, probe.__file__, library, label, task
            )
            records = map(json.loads, log.read_text().splitlines())
            return Ran(output, [record for record in records if record["type"] == "launch"])

    def _drivers(self) -> str:
        problems = [gap["problem"] for gap in self.doctor["gaps"] if gap["topic"] in ("driver", "layer")]
        require(not problems, " ".join(problems))
        return ", ".join(f"{device['id']} ({device['driver']})" for device in self._targets)

    def _computed(self, policy: str, library: str, device: dict[str, Any] | None) -> Ran:
        ran = self._probe(policy, library, device, "compute")
        found = json.loads(ran.output)
        require(found["is_right"], "the results are wrong")
        require(
            len(ran.launches) == found["launches"], f"{len(ran.launches)} of {found['launches']} were seen"
        )
        return ran

    def _way_in(self, way: dict[str, Any]) -> str:
        library = "libOpenCL.so.1" if way["library"] == "system" else way["library"]
        return f"all {len(self._computed('home', library, None).launches)} launches were seen ({way['way']})"

    def _timing(self, device: dict[str, Any]) -> str:
        ran, shares = self._probe("home", "pyopencl", device, "time"), {}
        for name, loop_s in json.loads(ran.output).items():
            launches = [launch for launch in ran.launches if launch["kernel"] == name][1:]
            times_s = [launch["time_s"] for launch in launches if launch["time_s"] is not None]
            require(times_s, f"no launch of the loop that {name} was timed")
            shares[name] = sum(times_s) / len(times_s) * probe.LAUNCHES / loop_s
            self._timed += launches
        found = "logged over true time: " + ", ".join(f"{name} {share:.2f}" for name, share in shares.items())
        require(all(abs(share - 1) <= _TOLERANCE for share in shares.values()), found)
        return found

    def _moves(self, device: dict[str, Any]) -> str:
        if not (others := {other["id"] for other in self._targets} - {device["id"]}):
            raise Absent("there is no other device")
        launches = self._computed("rotate", "pyopencl", device).launches
        reached = {launch["device"] for launch in launches if launch["moved"]}
        reasons = sorted({launch["reason"] for launch in launches if not launch["moved"]})
        require(others <= reached, f"none moved to {', '.join(others - reached)}: {'; '.join(reasons)}")
        return f"right results from {', '.join(sorted(others))}"

    def _meters(self) -> str:
        if not self.doctor["meters"]:
            raise Absent("there is no meter")
        priced = [launch for launch in self._timed if launch["energy_j"]]
        require(priced, "no launch got an energy")
        watts = sum(launch["energy_j"] for launch in priced) / sum(launch["time_s"] for launch in priced)
        found = f"{watts:.3g} W while kernels ran ({', '.join(sorted({x['source'] for x in priced}))})"
        require(0.05 < watts < 1000, found)
        return found

    def _steps(self, end: str) -> Iterator[tuple[str, int, list[Path], int]]:
        """Each clock's name, the MHz to hold, the files that must then show it, and their units in a MHz."""
        pick = min if end == "min" else max
        for cluster in self.doctor["clusters"]:
            folders = (SYS / f"devices/system/cpu/cpu{cpu}/cpufreq" for cpu in cluster["online"])
            if cluster["mhz"] and cluster["online"]:
                yield cluster["name"], pick(cluster["mhz"]), [x / "scaling_cur_freq" for x in folders], 10**3
        for node in self.doctor["devfreq"]:
            # A screen may not bear slow memory. A device that is asleep shows its clock only in its limits.
            if node["mhz"] and (node["devices"] or node["role"] == "gpu" or end == "max"):
                folder = SYS / "class/devfreq" / node["name"]
                yield node["name"], pick(node["mhz"]), [folder / "min_freq", folder / "max_freq"], 10**6

    def _hold(self, end: str, script: str, *words: object, status: int = 0) -> str:
        """All at once, since on an RK3588 a fast big cluster keeps the little one fast."""
        if not (holds := [f"{name}={mhz}" for name, mhz, _, _ in self._steps(end)]):
            raise Absent("there is no clock to set")
        return self._command("run", "--hold", ",".join(holds), "sh", "-c", script, "-", *words, status=status)

    def _clocks(self, end: str) -> str:
        steps = list(self._steps(end))
        shown = iter(
            self._hold(end, 'sleep 1; cat "$@"', *(file for step in steps for file in step[2])).split()
        )
        found, is_right = [], True
        for name, mhz, files, units in steps:
            reached = sorted({round(int(next(shown)) / units) for _ in files})
            is_right &= all(abs(value - mhz) <= 0.02 * mhz for value in reached)
            found.append(f"{name} {'/'.join(map(str, reached))} of {mhz} MHz")
        require(is_right, ", ".join(found))
        return ", ".join(found)

    def _restored(self) -> str:
        if not self._settings:
            raise Absent("there is no clock to set")
        end_s = time.monotonic() + _RESTORE_S
        while (now := settings()) != self._settings and time.monotonic() < end_s:
            time.sleep(0.1)
        changed = [
            f"{name} was {old} and is {now.get(name)}"
            for name, old in self._settings.items()
            if old != now.get(name)
        ]
        require(not changed, "; ".join(changed))
        return f"all {len(now)} settings are as they were"

    def _killed(self) -> str:
        self._hold("max", "sleep 1; kill -KILL $$", status=-9)
        return self._restored()


def outcome(check: Callable[[], str]) -> tuple[str, str]:
    try:
        return "passed", check()
    except Absent as absence:
        return "skipped", str(absence)
    except Failure as failure:
        return "failed", str(failure)
    except subprocess.TimeoutExpired:
        return "failed", f"it took over {_PATIENCE_S} s"
    except (OSError, ValueError, LookupError, StopIteration) as error:
        return "failed", f"{type(error).__name__}: {error}"
