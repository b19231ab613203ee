"""What each of a process's builds was made from, and its analysis."""

import hashlib
import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from clmap.analysis.compile.options import split_options
from clmap.analysis.program import cached_analysis
from clmap.analysis.summary import AnalysisError, KernelSummary, ProgramSummary
from clmap.layer import messages
from clmap.layer.messages import Origin
from clmap.mapper.channel import wire
from clmap.mapper.program import sources
from clmap.mapper.program.devices import Devices
from clmap.mapper.program.findings import Finding
from clmap.mapper.program.foreign_caches import CACHE_BREAKER
from clmap.mapper.program.sources import BuildInputs
from clmap.mapper.program.workers import Job, Worker

NO_SOURCE = "the program came from a binary, IL or linking, and its source has not been seen"
UNSEEN_BINARY = f"{NO_SOURCE}: if the program keeps a cache of binaries, empty that once"
UNFINISHED = "the analysis of its source is not finished"
_UNSEEN_HEADERS = "its binary was cached without clmap, and a header may have changed: empty that cache once"
_STILL_MAPPED = "It still gets a cluster, clocks and a history"
_AS_ONE_SOURCE = "its linked parts, read as one source in which no name may be defined twice,"

_DRIVER_VARIABLES = {
    "pocl": ("POCL_EXTRA_BUILD_FLAGS",),
    "amd": ("AMD_OCL_BUILD_OPTIONS", "AMD_OCL_BUILD_OPTIONS_APPEND"),
    "clover": ("CLOVER_EXTRA_BUILD_OPTIONS", "CLOVER_EXTRA_COMPILE_OPTIONS"),
    "oclgrind": ("OCLGRIND_BUILD_OPTIONS",),
}


def driver_options(driver: str, environment: dict[str, str]) -> bytes:
    """What a driver's own variables add to each of its builds."""
    given = (environment.get(name, "").strip() for name in _DRIVER_VARIABLES.get(driver, ()))
    return b"".join(b" " + os.fsencode(text) for text in given if text)


@dataclass(frozen=True, slots=True)
class BuiltKernel:
    """What is known of one kernel of one build."""

    name: str
    summary: KernelSummary | None
    problem: str | None
    """Why there is no summary."""
    identity: str
    """The same for the same code in every run; empty while that cannot be told."""
    read_only: int = 0
    """A bit for each argument that the analysed code does not write."""
    read_only_at_home: int = 0
    """The same, where the home driver is sure to have compiled that very code."""


@dataclass(eq=False)
class Build:
    recipe: BuildInputs | None = None
    """None for a program whose source is not known."""
    digest: str = ""
    """Of its binary."""
    devices: int = -1
    analysis: Job | None = None
    units: tuple[BuildInputs, ...] = ()
    """What linking it would join."""
    twins: dict[tuple[str, int, int], tuple[int, int]] = field(default_factory=dict)
    """By kernel, site and device: the largest group and the local memory of the layer's own kernel."""
    recipes: dict[int, tuple[bytes, Path]] = field(default_factory=dict)
    """By device: the options for building it there, and its place in the build cache."""
    vettings: dict[tuple[int, int], Finding] = field(default_factory=dict)
    """By home and target."""
    refusals: dict[tuple[str | None, int], str] = field(default_factory=dict)
    """By kernel, or None for all, and device."""
    _kernels: dict[tuple[str, bool], BuiltKernel] = field(default_factory=dict)

    @property
    def is_pending(self) -> bool:
        return self.analysis is not None and not self.analysis.done

    @property
    def summary(self) -> ProgramSummary | None:
        return self.analysis.result if self.analysis is not None and self.analysis.done else None

    @cached_property
    def has_quotes(self) -> bool:
        """Drivers read quotes in options in different ways. Around an include path they can only fail."""
        words = os.fsdecode(self.recipe.options if self.recipe else b"").replace('-I"', '-I "')
        try:
            parts = shlex.split(words, posix=False)
        except ValueError:
            return True
        return any(
            before != "-I" and any(mark in part for mark in "\"'\\")
            for before, part in zip(["", *parts], parts, strict=False)
        )

    def has_changed_header(self) -> bool:
        """The analysis reads the headers after the driver has, and another driver later still."""
        try:
            changes_ns = [
                os.stat(path).st_ctime_ns for path in (self.summary.headers if self.summary else ())
            ]
        except OSError:
            return True
        return self.recipe is not None and max(changes_ns, default=0) > self.recipe.started_ns

    def kernel(self, name: str, argument_count: int, device: int) -> BuiltKernel:
        if self.is_pending:
            return BuiltKernel(name, None, UNFINISHED, "")
        key = name, bool(self.devices >> device & 1)
        if key not in self._kernels:
            self._kernels[key] = self._kernel(name, argument_count, is_built_here=key[1])
        return self._kernels[key]

    def _kernel(self, name: str, argument_count: int, is_built_here: bool) -> BuiltKernel:
        summary = self.summary.kernels.get(name) if self.summary else None
        if self.analysis is None or not is_built_here:
            problem = UNSEEN_BINARY if self.digest and self.recipe is None else NO_SOURCE
        elif self.summary is None:
            what = "the source" if len(self.units) < 2 else _AS_ONE_SOURCE
            problem = f"{what} could not be analysed: {(self.analysis.error or '').strip()[:400]}"
            problem = f"{problem.rstrip('.')}. {_STILL_MAPPED}"
        elif summary is None or len(summary.arguments) != argument_count:
            problem = "the driver compiled another kernel than the one analysed"
        elif self.has_changed_header():
            is_unseen = self.recipe is not None and not self.recipe.started_ns
            problem = _UNSEEN_HEADERS if is_unseen else "a header has changed since the program was built"
        else:
            read_only = sum(
                1 << at for at, argument in enumerate(summary.arguments[:64]) if argument.read_only
            )
            is_doubtful = self.summary.device_macros or self.has_quotes or summary.ties
            return BuiltKernel(name, summary, None, summary.key, read_only, 0 if is_doubtful else read_only)
        # The source first, so that it is the same kernel when the program next runs from its own cache.
        recipe = self.recipe
        code = hashlib.sha256(recipe.source + recipe.options).hexdigest() if recipe else self.digest
        return BuiltKernel(name, None, problem, f"{name} {code}" if code else "")


class Builds:
    def __init__(self, analyst: Worker, devices: Devices) -> None:
        self._analyst = analyst
        self._devices = devices
        self._builds: dict[int, Build] = {}
        self._of_program: dict[int, list[int]] = {}
        self._binaries: dict[int, list[sources.BinaryDigest]] = {}
        self._unknown = Build()

    def __getitem__(self, number: int) -> Build:
        return self._builds.get(number, self._unknown)

    def all(self) -> Iterable[Build]:
        return self._builds.values()

    def inherit(self, parent: "Builds") -> None:
        """A forked child has its parent's programs."""
        self._builds, self._of_program = dict(parent._builds), dict(parent._of_program)

    def note_binary(self, message: messages.Binary) -> None:
        binary = sources.BinaryDigest.of(message.contents)
        if not message.was_read:
            self._binaries.setdefault(message.owner, []).append(binary)
        elif recipe := self[message.owner].recipe:
            sources.remember(binary, recipe)

    def note_release(self, program: int) -> None:
        self._binaries.pop(program, None)
        for number in self._of_program.pop(program, ()):
            self._builds.pop(number, None)

    def note_build(
        self,
        message: messages.Building,
        headers: list[messages.EmbeddedHeader],
        environment: dict[str, str],
        folder: Path,
    ) -> None:
        build = self._builds[message.build] = Build(devices=message.devices)
        earlier = self._of_program[message.program] = [
            *self._of_program.get(message.program, ()),
            message.build,
        ]
        # A program that is built over and over, as by a tuner, has kernels of its latest builds only.
        if len(earlier) > 8:
            self._builds.pop(earlier.pop(0), None)
        numbers = [number for number in self._devices.by_number if message.devices >> number & 1]
        drivers = {self._devices.by_number[number].found.driver for number in numbers}
        options = message.options + b"".join(driver_options(driver, environment) for driver in drivers)
        variables = [name for driver in sorted(drivers) for name in _DRIVER_VARIABLES.get(driver, ())]
        given = BuildInputs(message.source.rstrip(b"\0"), options, folder, message.started_ns)
        if message.origin == Origin.SOURCE and given.source:
            build.recipe = sources.with_headers(given, headers)
        elif message.origin == Origin.BINARY and (binaries := self._binaries.get(message.program)):
            build.digest = binaries[0].digest
            labels = [self._devices.labels(number) for number in numbers]
            recipes = [
                sources.recall(binary, given, labels, environment, takes_variables=bool(variables))
                for binary in binaries
            ]
            build.recipe = sources.common(recipes)
        elif message.origin == Origin.LINKED:
            inputs = [self[number].units for number in wire.numbers(message.inputs)]
            build.units = tuple(unit for units in inputs for unit in units) if all(inputs) else ()
            build.recipe = sources.joined(build.units)
        if (recipe := build.recipe) is None:
            return
        build.recipe = replace(recipe, source=CACHE_BREAKER.sub(b"", recipe.source))
        if recipe.guessed_for is None:
            build.units = build.units or (build.recipe,)
            build.analysis = self._analyse(build.recipe)
        else:
            device = self._devices.by_number[numbers[0]].name
            job = "clmap.mapper.program.driver_jobs:analyse_if_built_so"
            build.analysis = self._analyst.submit(job, device, recipe, variables)

    def hurry(self, build: Build) -> None:
        if build.analysis is not None:
            self._analyst.hurry(build.analysis)

    def _analyse(self, recipe: BuildInputs) -> Job:
        arguments = recipe.source, split_options(os.fsdecode(recipe.options)), recipe.folder
        try:
            if summary := cached_analysis(*arguments):
                return Job.finished(summary)
        except AnalysisError as error:
            # A kernel has no identity while its analysis is pending, so its history would wait for a worker.
            (failed := Job("")).end(str(error))
            return failed
        return self._analyst.submit("clmap.analysis.program:analyse", *arguments)
