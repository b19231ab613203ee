"""Scores `max_temp` and `max_power` on the test bed, beside Linux's `step_wise`. All is simulated.

    python -m benchmarks.caps [--each]

`auto` has to find the cluster and the device itself. For the other rows the program is put on the best
steady configuration's, and asks for the top clocks. `--each` also prints each case.
"""

import sys
from collections import defaultdict
from statistics import fmean, geometric_mean

from clmap.testbed import loops
from clmap.testbed.capped import COOLINGS, CappedCase, CappedRun

RUN_S = {"max_temp": 240, "max_power": 600}
"""All seconds count under `max_power`, so its runs include the retrial of a step after five minutes."""
PROGRAMS = (
    ("long-haul", "xu3", "cpu"),
    ("host-overlaps", "xu3", "gpu-big"),
    ("memory-bound", "xu3", "cpu"),
    ("nbody", "xu3", "cpu"),
    ("long-haul", "rk3399", "gpu"),
    ("slim-gain", "rk3399", "gpu"),
    ("mixed", "rk3399", "cpu"),
    ("memory-bound", "rk3399", "gpu"),
)


def main() -> None:
    rows: dict[tuple[str, str], list[tuple[float, float, float]]] = defaultdict(list)
    for name, cooling in (("max_temp", "fan"), ("max_temp", "closed case"), ("max_power", "fan")):
        for program in PROGRAMS:
            case = CappedCase(loops.named(*program), COOLINGS[cooling], RUN_S[name])
            for caps in case.caps(name):
                if (best := case.best_steady(caps)) is None:
                    continue
                runs = {"auto": case.mapped(caps), "the keeper": case.placed(best[0], caps)}
                if caps.max_temp:
                    runs["step_wise"] = case.placed(best[0], caps, by_kernel=True)
                for who, run in runs.items():
                    row = excess(run, *caps), min(run.launches_per_s / best[1], 1.0), run.changes_per_minute
                    rows[name, who].append(row)
                    if "--each" in sys.argv:
                        figures = (f"{x:.3f}" for x in row)
                        print(*program, cooling, *caps, *set(best[0].values()), who, *figures, flush=True)
    print(f"{'':22}{'cases':>6}{'most over':>10}{'mean':>8}{'speed':>7}{'least':>7}{'changes/min':>13}")
    for (name, who), found in rows.items():
        over, speed, changes = zip(*found, strict=True)
        most, mean = (f"{x:.1f} C" if name == "max_temp" else f"{x:.1%}" for x in (max(over), fmean(over)))
        print(
            f"{name:10}{who:12}{len(found):6}{most:>10}{mean:>8}"
            f"{geometric_mean(speed):7.2f}{min(speed):7.2f}{fmean(changes):13.0f}"
        )


def excess(run: CappedRun, max_temp: float | None, max_power: float | None) -> float:
    """Degrees over the cap once settled, or the share of all seconds that are more than 5% over."""
    if max_temp:
        return run.hottest_c - max_temp
    return fmean(watts > 1.05 * (max_power or 0) for watts in run.watts_by_second)


if __name__ == "__main__":
    main()
