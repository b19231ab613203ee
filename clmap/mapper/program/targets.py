"""Getting a kernel ready on another device: the same code, built there, and a way for its buffers."""

import os
import time
from pathlib import Path
from typing import NamedTuple

from clmap.analysis import cache
from clmap.analysis.compile.options import split_options
from clmap.layer import messages
from clmap.layer.messages import ArgumentKind
from clmap.mapper.channel.talk import Resumable, Talk, Until
from clmap.mapper.program import binaries
from clmap.mapper.program.binaries import Code
from clmap.mapper.program.builds import Build, driver_options
from clmap.mapper.program.devices import Devices, VisibleDevice
from clmap.mapper.program.findings import Finding, differences
from clmap.mapper.program.launches import Launch
from clmap.mapper.program.processes import Process, available_bytes
from clmap.mapper.program.translation import options_for
from clmap.mapper.program.workers import Job, Priority, Worker

LEND_BYTES = 256 << 10
"""A smaller buffer is copied as soon as it could be lent."""

_JOBS = "clmap.mapper.program.driver_jobs"
_PATIENCE_S = 600.0
_STAY_WARM_S = 30.0
_FOLDER_VARIABLES = ("POCL_", "XDG_CACHE_HOME", "HOME", "TMPDIR")
"""These say where a driver keeps the code that it compiles."""
_MIN_ROOM_BYTES = 64 << 20
_LOOK_EVERY_S = 0.5


class Target(NamedTuple):
    device: VisibleDevice
    site: int


class Targets:
    def __init__(self, process: Process, devices: Devices, environment: dict[str, str]) -> None:
        self._process = process
        self._devices = devices
        self._environment = environment
        self._worker = Worker(environment, Priority.IDLE)
        self.urgent = Worker(environment, Priority.NORMAL, _STAY_WARM_S)
        """For what a launch waits for."""
        self._builds_ahead: dict[Path, Job] = {}
        self._pairs: dict[tuple[int, int], Finding] = {}
        self._drivers: dict[int, Finding] = {}
        self._memory = (-_LOOK_EVERY_S, 0, 0)

    @property
    def _lend_bytes(self) -> int:
        """The variable is the tests' way to lend small buffers, or none."""
        return int(self._environment.get("_CLMAP_LEND_BYTES", LEND_BYTES))

    def target(self, launch: Launch, device: VisibleDevice) -> Target:
        """A device of the program's own context needs no copies."""
        shares_home = (
            launch.head.context_devices >> device.number & 1 and launch.build.devices >> device.number & 1
        )
        return Target(device, 0 if shares_home else device.site)

    def code(self, launch: Launch, device: VisibleDevice) -> Code:
        return Code(*_recipe_for(launch.build, device, self._environment))

    def fit(self, launch: Launch, target: Target) -> tuple[int, int] | None:
        """The kernel's largest group and its local memory there; None until it is ready."""
        if target.site and self._wants_loan(launch) and not self._is_tried(launch.home, target.device):
            return None
        return launch.build.twins.get((launch.name, target.site, target.device.number))

    def is_quick(self, launch: Launch, target: Target) -> bool:
        """Whether `make_ready` would wait for no worker and no compiler."""
        is_built = not target.site or self._is_built(launch.build, target)
        return is_built and all(finding.is_known() for finding in self._findings(launch, target))

    def start_ahead(self, launch: Launch, target: Target) -> bool:
        """Do the slow part of `make_ready` in the background. Returns whether that takes a new build."""
        for finding in self._findings(launch, target):
            finding.begin(self._worker)
        is_new = False
        if target.site and not self._is_built(launch.build, target):
            source, options, path = _recipe_for(launch.build, target.device, self._environment)
            if is_new := path not in self._builds_ahead:
                self._builds_ahead[path] = self._worker.submit(
                    f"{_JOBS}:build_ahead", target.device.name, Code(source, options, path)
                )
        return is_new

    def make_ready(self, talk: Talk, launch: Launch, target: Target) -> Resumable[None]:
        """Afterwards the kernel has a `fit` there, or its build has a refusal."""
        build, device = launch.build, target.device
        for job in (finding.job for finding in self._findings(launch, target) if not finding.is_known()):
            self.urgent.hurry(job)
            if not (yield Until(lambda job=job: job.done, _PATIENCE_S)):  # type: ignore[misc]
                self.urgent.cancel(job, "it took too long")
        if refusal := self._refusal(launch, target):
            build.refusals[launch.name, device.number] = refusal
            return
        source = binary = options = b""
        is_new = bool(target.site) and not _has_twins(build, target)
        if is_new:
            source, options, path = _recipe_for(build, device, self._environment)
            binary = binaries.read(path) or b""
        wants_binary = is_new and not binaries.caches_itself(device.name)
        peers = self._devices.at_site(target.site)
        outcome = yield from talk.errand(
            messages.Prepare(
                launch.position,
                device.number,
                target.site,
                peers,
                source,
                binary,
                options,
                wants_binary,
            )
        )
        if outcome.hindrance:
            reason = f"the program does not build on {device.id}: OpenCL error {outcome.error}"
            build.refusals[None if is_new else launch.name, device.number] = reason
            return
        build.twins[launch.name, target.site, device.number] = outcome.first, outcome.second
        if is_new and (outcome.contents or not path.exists()):
            binaries.write(path, outcome.contents)

    def lend_bytes(self, home: VisibleDevice, device: VisibleDevice, *, if_untried: bool = False) -> int:
        """The size from which a buffer is lent to the device; 0 if the pair cannot."""
        can_lend = self._pair(home, device).job.result if self._is_tried(home, device) else if_untried
        return self._lend_bytes if can_lend else 0

    def room_bytes(self, launch: Launch, device: VisibleDevice, *, sparing: bool) -> int:
        """What the copies on a device may add up to. On a board they come out of the program's own memory."""
        if time.monotonic() > self._memory[0] + _LOOK_EVERY_S:
            spare = self._process.spare_address_bytes()
            # A second driver needs address space too, for its threads and its compiler.
            free = available_bytes() if spare is None else min(available_bytes(), spare - (1 << 30))
            self._memory = time.monotonic(), max(free, 0), self._process.resident_bytes()
        _, free, resident = self._memory
        room = min(device.memory_bytes // 2, free // 2)
        # Where large buffers are lent, only small ones and images need copies.
        if sparing and self.lend_bytes(launch.home, device, if_untried=True):
            return min(room, max(_MIN_ROOM_BYTES, resident // 16))
        return room

    def _is_tried(self, home: VisibleDevice, device: VisibleDevice) -> bool:
        return self._pair(home, device).is_known()

    def _wants_loan(self, launch: Launch) -> bool:
        sizes = (b.root_size for b in launch.memories.values() if b.kind == ArgumentKind.BUFFER)
        return 0 < self._lend_bytes <= max(sizes, default=0)

    def _pair(self, home: VisibleDevice, device: VisibleDevice) -> Finding:
        """Whether the device can borrow home's buffers."""
        if (pair := (home.number, device.number)) not in self._pairs:
            key = cache.digest("in place", repr((home.name, device.name)))
            self._pairs[pair] = Finding(key, "works_in_place", home.name, device.name)
        return self._pairs[pair]

    def _driver_check(self, device: VisibleDevice) -> Finding:
        """Whether the driver can run a kernel here, before it gets the chance to abort the program."""
        if device.number not in self._drivers:
            variables = sorted(
                pair for pair in self._environment.items() if pair[0].startswith(_FOLDER_VARIABLES)
            )
            key = cache.digest(
                "runs kernels", repr((device.name, variables, self._process.restricted_mounts()))
            )
            self._drivers[device.number] = Finding(key, "runs_kernels", device.name)
        return self._drivers[device.number]

    def _findings(self, launch: Launch, target: Target) -> list[Finding]:
        findings = [self._vetting(launch, target.device)]
        if target.site:
            findings.append(self._driver_check(target.device))
        if target.site and self._wants_loan(launch):
            findings.append(self._pair(launch.home, target.device))
        return findings

    def _vetting(self, launch: Launch, device: VisibleDevice) -> Finding:
        """The kernels that the two drivers would compile differently."""
        build, home = launch.build, launch.home
        if known := build.vettings.get((home.number, device.number)):
            return known
        summary, recipe = build.summary, build.recipe
        assert summary is not None and recipe is not None
        is_kin = device.found.driver == home.found.driver
        added = b"" if is_kin else driver_options(device.found.driver, self._environment)
        options = options_for(recipe.options, device) + added
        views = [
            (home.name, home.address_bits // 8, recipe.options),
            (device.name, device.address_bits // 8, options),
        ]
        vetting = differences(recipe, summary, views)
        if device is home or not (summary.device_macros or options != recipe.options):
            vetting.settle({})
        build.vettings[home.number, device.number] = vetting
        return vetting

    def _is_built(self, build: Build, target: Target) -> bool:
        if _has_twins(build, target):
            return True
        path = _recipe_for(build, target.device, self._environment)[2]
        job = self._builds_ahead.get(path)
        # The helper may have been at work on it since an earlier run.
        return bool(job and job.done) or path.exists()

    def _refusal(self, launch: Launch, target: Target) -> str | None:
        build, device = launch.build, target.device
        vetting = self._vetting(launch, device).job
        if target.site and self._driver_check(device).job.crashed:
            return f"the driver of {device.id} ends the process in which it runs a kernel"
        if vetting.error is not None:
            return f"the drivers' macros could not be compared: {vetting.error}"
        if launch.name in vetting.result or not target.site:
            return vetting.result.get(launch.name)
        ahead = self._builds_ahead.get(_recipe_for(build, device, self._environment)[2])
        if ahead is not None and ahead.crashed:
            return f"the compiler of {device.id} crashes on the program"
        if build.has_changed_header() or self._has_rival_header(build):
            return "a header has changed since the program was built"
        return None

    def _has_rival_header(self, build: Build) -> bool:
        """Drivers also search the current folder, where a header of the same name may now lie."""
        assert build.summary is not None
        for header in map(Path, build.summary.headers):
            for start in range(1, len(header.parts)):
                rival = self._process.folder().joinpath(*header.parts[start:])
                if os.path.isfile(rival) and not os.path.samefile(rival, header):
                    return True
        return False


def _has_twins(build: Build, target: Target) -> bool:
    return any(key[1:] == (target.site, target.device.number) for key in build.twins)


def _recipe_for(
    build: Build, device: VisibleDevice, environment: dict[str, str]
) -> tuple[bytes, bytes, Path]:
    """The source and options for a build in any folder, and its place in the cache."""
    recipe, summary = build.recipe, build.summary
    assert recipe is not None and summary is not None
    if device.number not in build.recipes:
        options = options_for(recipe.options, device)
        if summary.headers:
            words = []
            for word in split_options(os.fsdecode(options)):
                words += ["-I", word[2:]] if word.startswith("-I") and word != "-I" else [word]
            words += ["-I", "."]
            for at in (at + 1 for at, word in enumerate(words[:-1]) if word == "-I"):
                folder = str(recipe.folder / words[at].strip('"'))
                words[at] = f'"{folder}"' if " " in folder else folder
            options = os.fsencode(" ".join(words))
        # Without -w, some drivers print the count of warnings on the program's standard error.
        options += b" -w"
        build.recipes[device.number] = (
            options,
            binaries.path_for(device.name, recipe.source, options, summary.headers, environment),
        )
    return recipe.source, *build.recipes[device.number]
