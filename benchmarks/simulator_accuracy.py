"""Error of the simulated Odroid-XU3 on programs that it was not fitted to, and the plot of it.

python benchmarks/simulator_accuracy.py DATA/xu3 docs/images/simulator.png
"""

import argparse
import csv
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from clmap.core.config import Configuration
from clmap.hardware.description import Description, load_description
from clmap.hardware.simulator.platform import SimulatedPlatform
from clmap.training.calibrate import accuracy
from clmap.training.calibrate.fit import fit_without, unfitted
from clmap.training.calibrate.sources import read_measurements
from clmap.workloads import registry
from clmap.workloads.simulation import simulate_workload

_TITLES = ("Process time (s)", "Process energy (J)", "GPU kernel time (s)")
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#56b4e9", "#d55e00", "#cc79a7", "#000000", "#999999")
_MARKERS = {"cpu": "o", "gpu-big": "^"}
_BAND = 1.4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurements", type=Path)
    parser.add_argument("plot", type=Path, nargs="?")
    arguments = parser.parse_args()
    board = load_description("odroid-xu3")
    measurements = read_measurements([arguments.measurements], board)

    def left_out(folds: list[set[str]]) -> list[accuracy.MeasuredAndSimulated]:
        return [one for programs in folds for one in accuracy.left_out(board, measurements, programs)]

    fits = {name: fit_without(board, measurements, {name}) for (name,) in accuracy.folds(measurements)}
    by_program = [
        one
        for name, fitted in fits.items()
        for one in accuracy.compare(fitted, [m for m in measurements if m.program == name])
    ]
    by_family = left_out(accuracy.folds(measurements, lambda name: registry.get(name).family))
    print("| Simulator | Time | Energy | GPU kernel time | Faster device |\n|---|---|---|---|---|")
    _print_row("Program left out", by_program)
    _print_row("Family left out", by_family)
    _print_row("In sample (the shipped file)", accuracy.compare(board, measurements))
    _print_row("Priors, with no fit", accuracy.compare(unfitted(board), measurements))
    programs = sorted({str(one.measurement.program) for one in by_program})
    for program in programs:
        _print_row(f"`{program}` left out", [one for one in by_program if one.measurement.program == program])
    for one, other in accuracy.clear_pairs(by_program):
        if not accuracy.in_order(one, other):
            run = one.measurement.run
            sides = (
                f"{c.measurement.run.device} {c.measurement.value:.1f} s (simulated {c.simulated:.1f})"
                for c in (one, other)
            )
            print(f"\nWrong: {one.measurement.program} on {run.cluster}@{run.mhz}: {', '.join(sides)}")
    _print_gpu_clocks(arguments.measurements, fits)
    if arguments.plot:
        _plot(by_program, programs).savefig(arguments.plot, dpi=100)


def _print_gpu_clocks(folder: Path, fits: dict[str, Description]) -> None:
    """Through a platform whose GPU has the Mali's seven steps, as a user's file would give it."""
    with (
        (folder / "programs_by_gpu_mhz.csv").open() as runs,
        (folder / "program_phases.csv").open() as phases,
    ):
        rows = list(csv.DictReader(runs))
        kernel_s = {
            (x["app"], x["gpu_mhz"]): x["launch_total_s"]
            for x in csv.DictReader(phases)
            if x["device"] == "gpu"
        }
    steps = tuple(sorted({int(row["gpu_mhz"]) for row in rows}))
    logs = defaultdict(list)
    for program, fitted in fits.items():
        devices = tuple(replace(x, mhz=steps) if x.id == "gpu-big" else x for x in fitted.topology.devices)
        board = SimulatedPlatform(replace(fitted, topology=replace(fitted.topology, devices=devices)))
        costs = simulate_workload(program, "study", board)
        for row in (row for row in rows if row["app"].lower() == program):
            cost = costs[Configuration("big", 2000, "gpu-big", int(row["gpu_mhz"]))]
            rescale = float(row["e_total_rescaled_j"]) / float(row["e_total_j"])
            gpu_j, memory_j = (float(row[column]) * rescale for column in ("e_gpu_j", "e_mem_j"))
            both_j = cost.rails_j["gpu"] + cost.rails_j["memory"]
            for figure, simulated, measured in (
                ("Kernel time", cost.kernel_time_s, float(kernel_s.get((row["app"], row["gpu_mhz"]), 0))),
                ("Process time", cost.time_s, float(row["wall_s"])),
                ("GPU rail's energy", cost.rails_j["gpu"], gpu_j),
                ("GPU and memory rails' energy", both_j, gpu_j + memory_j),
            ):
                if measured:
                    logs[figure].append(abs(math.log(simulated / measured)))
    print(f"\n| Across {len(steps)} Mali clocks, program left out | Error factor | Runs |\n|---|---|---|")
    for figure, errors in logs.items():
        print(f"| {figure} | {math.exp(sum(errors) / len(errors)):.2f} | {len(errors)} |")


def _print_row(label: str, comparisons: Sequence[accuracy.MeasuredAndSimulated]) -> None:
    factors = accuracy.error_factors(comparisons)
    cells = [f"{factors[figure]:.2f}" if figure in factors else "-" for figure in accuracy.FIGURES]
    right, pairs = accuracy.faster_device(comparisons)
    print(f"| {label} | {' | '.join(cells)} | {f'{right} of {pairs}' if pairs else '-'} |")


def _plot(comparisons: Sequence[accuracy.MeasuredAndSimulated], programs: Sequence[str]) -> Figure:
    figure = Figure((10, 4), layout="constrained")
    colours = dict(zip(programs, _COLOURS, strict=False))
    for axes, name, title in zip(figure.subplots(1, 3), accuracy.FIGURES, _TITLES, strict=True):
        own = [one for one in comparisons if one.measurement.figure == name]
        measured = [one.measurement.value for one in own]
        low, high = ends = min(measured) / 2, max(measured) * 2
        axes.fill_between(ends, (low / _BAND, high / _BAND), (low * _BAND, high * _BAND), color="#e8e8e8")
        axes.plot(ends, ends, color="#777777", linewidth=0.7)
        for one in own:
            style = _point(colours[str(one.measurement.program)], _MARKERS[one.measurement.run.device])
            axes.plot(one.measurement.value, one.simulated, **style)
        axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends, aspect="equal")
        axes.set(title=title, xlabel="measured", ylabel="simulated")
    keys = [Line2D([], [], label=program, **_point(colour, "s")) for program, colour in colours.items()]
    keys += [Line2D([], [], label=device, **_point("#555555", marker)) for device, marker in _MARKERS.items()]
    figure.legend(
        handles=keys, loc="upper center", ncol=len(keys), frameon=False, columnspacing=1, handletextpad=0
    )
    figure.supxlabel(
        f"Odroid-XU3. Each program is simulated by a fit that left it out. Grey: within {_BAND}x.", size=9
    )
    return figure


def _point(colour: str, marker: str) -> dict:
    return {"color": colour, "marker": marker, "markersize": 5, "markerfacecolor": "none", "linestyle": ""}


if __name__ == "__main__":
    main()
