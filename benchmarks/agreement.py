"""Whether the test bed and real runs agree on which plan is the fastest. Needs PoCL and Intel.

    python -m benchmarks.agreement [WORKLOAD...]

The plans are all kernels on either driver, and the best that the bed's search finds. Each takes its rounds in
turn with the others, from either home, with its kernels pinned. The two agree if the bed's winner takes at
most 1.1 times as long as the real one. The bed's prices were recorded from each kernel's CPU time alone.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import replace

from benchmarks.auto_programs import HOMES, WORKLOADS
from benchmarks.machine import isolated

TIE = 1.1
TIMING = """
import json, statistics, sys, time, clmap as cl
from clmap.workloads import registry, runner
queue = cl.CommandQueue(cl.create_some_context(False))
for line in sys.stdin:
    name, size, plans = json.loads(line)
    run, times_s = runner.WorkloadRun(queue, registry.get(name), size), {plan: [] for plan in plans}
    for plan in 2 * list(plans):
        cl.configure(policy="home", pin={kernel: f"all:{device}" for kernel, device in plans[plan].items()})
        run.execute()
        end_s = time.perf_counter() + 0.05
        while (started_s := time.perf_counter()) < end_s:
            run.execute()
            times_s[plan].append(time.perf_counter() - started_s)
    print(json.dumps({plan: statistics.median(found) for plan, found in times_s.items()}), flush=True)
"""


def on_the_bed(name: str, home: str) -> tuple[dict[str, dict[str, str]], dict[str, float]]:
    """Each plan's device for each kernel, and its seconds for a round."""
    from clmap.core.cost import Goal
    from clmap.testbed import boards
    from clmap.testbed.process import ProgramOnBoard, follow
    from clmap.testbed.programs import recorded
    from clmap.testbed.scenario import Scenario
    from clmap.testbed.search import Search
    from clmap.testbed.traces import Phase, TraceProgram

    board = boards.named("pc")
    setup = ProgramOnBoard(recorded.batch(name, board, home), board, home, "performance")
    scenario = Scenario(name, setup, Goal.RUNTIME, may_set_clocks=False, is_approximate=True)
    set_up, loop = setup.program.phases
    # The bed tells a kernel's sizes apart, by a number after its name. A pin cannot.
    kernels = {kernel.name: kernel.name.partition(".")[0] for kernel in setup.program.kernels}
    plans = {x.id: dict.fromkeys(kernels.values(), x.id) for x in board.topology.devices}
    found = {kernels[kernel]: config.device for kernel, config in Search(scenario).fastest().items()}
    plans |= {} if found in plans.values() else {"a split": found}

    def run_s(plan: dict[str, str], rounds: int) -> float:
        configs = {kernel: scenario.machine.own(plan[own]) for kernel, own in kernels.items()}
        return follow(
            replace(setup, program=TraceProgram(name, (set_up, Phase(loop.steps, rounds)))), configs
        ).time_s

    return plans, {plan: (run_s(plans[plan], 4) - run_s(plans[plan], 2)) / 2 for plan in plans}


def main(names: list[str]) -> None:
    environment, losses = dict(os.environ), []
    os.environ["CLMAP_DISABLE"] = "1"
    from benchmarks.recording.programs import size_of

    print(
        "| Workload | Home | Simulated ms | Measured ms | The bed's winner over the real one |",
        "|---" * 5 + "|",
        sep="\n",
    )
    for home, driver in HOMES.items():
        beds = {name: on_the_bed(name, f"cpu-{home}") for name in names}
        lines = subprocess.check_output(
            [sys.executable, "-c", TIMING],
            input="".join(json.dumps([name, size_of(name), beds[name][0]]) + "\n" for name in names),
            env=environment | {"PYOPENCL_CTX": driver.lower()},
            text=True,
        ).splitlines()
        for name, real_s in zip(names, map(json.loads, lines), strict=True):
            bed_s = beds[name][1]
            losses.append(real_s[min(bed_s, key=bed_s.__getitem__)] / min(real_s.values()))
            cells = (", ".join(f"{x} {s * 1e3:.3g}" for x, s in each.items()) for each in (bed_s, real_s))
            print(f"| {name} | {home} | {' | '.join(cells)} | {losses[-1]:.2f} |", flush=True)
    agreeing = sum(loss <= TIE for loss in losses)
    print(f"They agree in {agreeing} of {len(losses)}. The worst is {max(losses):.2f}x.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ.update(isolated(folder))
        main(sys.argv[1:] or [case.partition(":")[0] for case in WORKLOADS])
