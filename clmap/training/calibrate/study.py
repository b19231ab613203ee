"""Readers for Douglas Wahast da Costa's measurements of PolyBench/GPU on an Odroid-XU3."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from clmap.core.config import Configuration
from clmap.core.errors import InputError
from clmap.core.tabular import CellRow, Sheet, read_sheet
from clmap.hardware.description import Description
from clmap.hardware.simulator.board import GPU_RAIL, MEMORY_RAIL
from clmap.training.calibrate.evidence import (
    CPU_TIME,
    ENERGY,
    KERNEL_TIME,
    TIME,
    MeasuredRun,
    Measurement,
    WeightedLaunch,
    launches_of,
    rail_figure,
)
from clmap.training.table import Sample, positive
from clmap.workloads import registry
from clmap.workloads.workload import STUDY

ORIGIN = "study"

BY_CONFIG = ("app", "host", "host_mhz", "other_cluster_mhz", "device", "wall_s", "e_total_rescaled_j")
BY_GPU_CLOCK = ("app", "gpu_mhz", "wall_s", "e_gpu_j", "e_mem_j", "e_total_rescaled_j")
PHASES = ("app", "device", "gpu_mhz", "launch_total_s")

_RESTING_MHZ = 400
_SHORT_S = 10.0
"""Energy was sampled once a second, so that of shorter runs is rough."""
_ERROR = 0.15
_RAIL_ERROR = 0.4


def read_real_table(path: Path, board: Description) -> dict[str, dict[Configuration, Sample]]:
    """Each program's time and energy as a whole process, from `programs_by_config.csv` or its folder."""
    sheet = read_sheet(path / "programs_by_config.csv" if path.is_dir() else path, required=BY_CONFIG)
    table: dict[str, dict[Configuration, Sample]] = {}
    for row, program, config in _configurations(sheet, board):
        sample = Sample(positive(sheet, row, "wall_s"), positive(sheet, row, "e_total_rescaled_j"))
        table.setdefault(program, {})[config] = sample
    return table


def by_config(sheet: Sheet, board: Description) -> Iterator[Measurement]:
    rails = {
        "e_a7_j": cluster_of(board, "a7"),
        "e_a15_j": cluster_of(board, "a15"),
        "e_gpu_j": GPU_RAIL,
        "e_mem_j": MEMORY_RAIL,
    }
    for row, program, config in _configurations(sheet, board):
        run = MeasuredRun(
            launches_of(program, STUDY), config.cluster, config.mhz, config.device, starts_process=True
        )
        time_s, energy_j = positive(sheet, row, "wall_s"), positive(sheet, row, "e_total_rescaled_j")
        roughness = 1.5 if time_s < _SHORT_S else 1.0
        yield Measurement(ORIGIN, program, run, TIME, time_s, _ERROR, scored=True)
        yield Measurement(ORIGIN, program, run, ENERGY, energy_j, _ERROR * roughness, scored=True)
        if sheet.has("user_s") and sheet.has("sys_s"):
            cpu_s = positive(sheet, row, "user_s") + positive(sheet, row, "sys_s")
            yield Measurement(ORIGIN, program, run, CPU_TIME, cpu_s, 1.5 * _ERROR)
        for column, rail in rails.items():
            if sheet.has(column):
                joules = _rescaled_j(sheet, row, column)
                yield Measurement(ORIGIN, program, run, rail_figure(rail), joules, _RAIL_ERROR * roughness**2)


def by_gpu_clock(sheet: Sheet, board: Description) -> Iterator[Measurement]:
    """The host's clock is not recorded, so only what hardly depends on it is used: two rails of long runs."""
    for row in sheet.rows:
        if positive(sheet, row, "wall_s") >= _SHORT_S:
            program = _program(sheet, row)
            run = _gpu_run(sheet, row, board, launches_of(program, STUDY))
            for column, rail in (("e_gpu_j", GPU_RAIL), ("e_mem_j", MEMORY_RAIL)):
                joules = _rescaled_j(sheet, row, column)
                yield Measurement(ORIGIN, program, run, rail_figure(rail), joules, _RAIL_ERROR)


def phases(sheet: Sheet, board: Description) -> Iterator[Measurement]:
    """Kernel times on the GPU. Those on the CPU were taken at a clock that is not recorded."""
    for row in sheet.rows:
        if sheet.text(row, "device").lower() != "gpu":
            continue
        program = _program(sheet, row)
        run = _gpu_run(sheet, row, board, launches_of(program, STUDY))
        nominal = run.gpu_mhz == board.values()[f"devices.{run.device}"]["nominal_mhz"]
        total_s = positive(sheet, row, "launch_total_s")
        yield Measurement(ORIGIN, program, run, KERNEL_TIME, total_s, _ERROR, scored=nominal)
        for column, launch in _timed_launches(program).items():
            if sheet.optional_number(row, column) is not None:
                one, time_s = replace(run, launches=(launch,)), positive(sheet, row, column)
                yield Measurement(ORIGIN, program, one, KERNEL_TIME, time_s, _ERROR)


@cache
def _timed_launches(program: str) -> dict[str, WeightedLaunch]:
    """Each kernel's column and one launch of it, where it does not matter which launch was timed."""
    kernels = dict.fromkeys(launch.kernel for launch in registry.get(program).plan(STUDY).launches)
    timed = {}
    for number, kernel in enumerate(kernels, 1):
        first, *others = (launch for launch in launches_of(program, STUDY) if launch.kernel == kernel)
        if len(kernels) > 1 and all(other.work.operations == first.work.operations for other in others):
            timed[f"k{number}_event_s"] = replace(first, count=1.0)
    return timed


def cluster_of(board: Description, core: str) -> str:
    """The cluster that stands for the study's `A7` or `A15`."""
    clusters = board.topology.clusters
    if len(clusters) != 2:
        raise InputError(
            f"{board.path}: these measurements are of a board with 2 clusters, not {len(clusters)}."
        )
    return clusters[("a7", "a15").index(core)].name


def cluster_in(sheet: Sheet, row: CellRow, column: str, board: Description) -> str:
    core = sheet.text(row, column).lower()
    if core not in ("a7", "a15"):
        raise sheet.error(row, column, f"{sheet.text(row, column)!r} is neither A7 nor A15.")
    return cluster_of(board, core)


def first_device(board: Description, kind: str) -> str:
    for device in board.topology.devices:
        if device.kind == kind:
            return device.id
    raise InputError(f"{board.path}: it has no {kind} device, and the measurements do.")


def _configurations(sheet: Sheet, board: Description) -> Iterator[tuple[CellRow, str, Configuration]]:
    for row in sheet.rows:
        if sheet.number(row, "other_cluster_mhz") == _RESTING_MHZ:
            kind = sheet.text(row, "device").lower()
            if kind not in ("cpu", "gpu"):
                raise sheet.error(row, "device", f"{kind!r} is neither cpu nor gpu.")
            cluster = cluster_in(sheet, row, "host", board)
            config = Configuration(cluster, sheet.integer(row, "host_mhz"), first_device(board, kind))
            try:
                board.topology.check(config)
            except InputError as error:
                raise sheet.error(row, "host_mhz", str(error)) from None
            yield row, _program(sheet, row), config


def _program(sheet: Sheet, row: CellRow) -> str:
    try:
        workload = registry.get(sheet.text(row, "app"))
        workload.size_named(STUDY)
    except InputError as error:
        raise sheet.error(row, "app", str(error)) from None
    return workload.name


def _gpu_run(
    sheet: Sheet, row: CellRow, board: Description, launches: tuple[WeightedLaunch, ...]
) -> MeasuredRun:
    gpu_mhz = positive(sheet, row, "gpu_mhz")
    return MeasuredRun(
        launches, cluster_of(board, "a15"), None, first_device(board, "gpu"), gpu_mhz, starts_process=True
    )


def _rescaled_j(sheet: Sheet, row: CellRow, column: str) -> float:
    """A rail's sum of samples, corrected as the total is for the run's true length."""
    correction = positive(sheet, row, "e_total_rescaled_j") / positive(sheet, row, "e_total_j")
    return positive(sheet, row, column) * correction
