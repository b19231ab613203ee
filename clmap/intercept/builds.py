"""A program built again on a target, from the very source, options and headers that its home driver saw."""

import os
from pathlib import Path
from typing import Any

from clmap.analysis.summary import AnalysisError, ProgramSummary
from clmap.intercept import binaries, prebuild, tally
from clmap.intercept.native import cl
from clmap.intercept.programs import Program
from clmap.intercept.targets import Target


class BuiltKernel:
    """Our own kernel object on a target."""

    __slots__ = ("bound", "group_items", "kernel", "local_bytes", "proven", "refusal", "verified")

    def __init__(self, program: Any, name: str, device: Any) -> None:
        self.kernel = cl.Kernel(program, name)
        info = cl.kernel_work_group_info
        self.group_items: int = self.kernel.get_work_group_info(info.WORK_GROUP_SIZE, device)
        self.local_bytes: int = self.kernel.get_work_group_info(info.LOCAL_MEM_SIZE, device)
        self.bound: object = None
        """The token of the move whose arguments are set on it."""
        self.proven = bool(device.type & cl.device_type.CPU)
        """Whether it has once run to its end. A GPU, unlike a CPU, can fail a launch that it has begun."""
        self.verified = False
        self.refusal: str | None = None


class Build:
    def __init__(self, program: Any, device: Any) -> None:
        self._program = program
        self._device = device
        self._kernels: dict[str, BuiltKernel] = {}

    def kernel(self, name: str) -> BuiltKernel:
        if name not in self._kernels:
            self._kernels[name] = BuiltKernel(self._program, name, self._device)
        return self._kernels[name]


def build_on(program: Program, target: Target) -> Build | str:
    """The build, or why there is none. A failure is remembered."""
    key = target.site.name, target.id
    if key not in program.builds:
        with tally.own_work():
            try:
                program.builds[key] = _build(program, target)
            except cl.Error as error:
                program.builds[key] = (
                    f"the program does not build on {target.id}: {str(error).splitlines()[0]}"
                )
    return program.builds[key]


def is_quick(program: Program, target_id: str, device: Any) -> bool:
    """Whether `build_on` would now be quick. If not, the build is started in the background."""
    if any(built_on == target_id for _, built_on in program.builds):
        return True
    return prebuild.is_done(_path(program, device), target_id, program.recipe.source, _options(program))


def _build(program: Program, target: Target) -> Build | str:
    if target.site is program.home and _is_built_for(program.built, target.device):
        return Build(program.built, target.device)
    if not _has_same_headers(program):
        return "a header has changed since the program was built"
    path = _path(program, target.device)
    if prebuild.crashed(path):
        return f"the compiler of {target.id} crashes on the program"
    built = binaries.build(target.site.context, target.device, program.recipe.source, _options(program), path)
    return Build(built, target.device)


def _is_built_for(built: Any, device: Any) -> bool:
    succeeded = 0
    devices = built.get_info(cl.program_info.DEVICES)
    return device in devices and built.get_build_info(device, cl.program_build_info.STATUS) == succeeded


def _headers(program: Program) -> Any:
    assert isinstance(program.recipe.summary, ProgramSummary)
    return program.recipe.summary.headers


def _path(program: Program, device: Any) -> Path:
    return binaries.binary_path(device, program.recipe.source, _options(program), _headers(program))


def _words(program: Program) -> list[str]:
    """The options, with relative include paths tied to the directory of the first build."""
    words = []
    for before, word in zip(["", *program.recipe.words], program.recipe.words, strict=False):
        if before == "-I":
            word = str(program.recipe.directory / word)
        elif word.startswith("-I") and word != "-I":
            words.append("-I")
            word = str(program.recipe.directory / word[2:])
        words.append(word)
    return [*words, "-I", str(program.recipe.directory)]


def _options(program: Program) -> bytes:
    if not _headers(program) or Path.cwd() == program.recipe.directory:
        return program.recipe.options
    return os.fsencode(" ".join(f'"{word}"' if " " in word else word for word in _words(program)))


def _has_same_headers(program: Program) -> bool:
    """Drivers also search the current directory, where a header of the same name may now lie."""
    if not _headers(program):
        return True
    from clmap.analysis.program import analyse

    here = Path.cwd()
    try:
        now = analyse(
            program.recipe.source,
            program.recipe.words if here == program.recipe.directory else _words(program),
            here,
        )
    except AnalysisError:
        return False
    return bool(now.headers == _headers(program))
