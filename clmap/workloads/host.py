"""The host's share of a workload: CPU seconds on a Cortex-A15 at 2 GHz, and bytes copied.

The two never overlap: `host_s` leaves out the time that the copies take.

The constants are read from Douglas Wahast da Costa's timings of each phase of PolyBench/GPU on an Odroid-XU3
(UFPel, `dwahast/Analise-Polybench`). Those phases were timed at a slower host clock. For the seven programs
timed both ways, CPU time at 2 GHz is 0.77 of it (geometric mean; 0.71 to 0.87), and that factor is applied.
"""

from dataclasses import dataclass

from clmap.workloads.plan import WorkloadPlan

COPY_S_PER_BYTE = 3e-9
"""Creating a buffer and writing or reading it. Used only to take the copies out of the study's totals."""
_PROCESS_S = 0.12
_BUILD_S_PER_KERNEL = 0.03
_STUDY_LAUNCH_S = 180e-6


@dataclass(frozen=True, slots=True)
class HostWork:
    prepare_s_per_byte: float
    """Making or parsing each byte of input, again each time that it is uploaded."""
    launch_s: float
    """What the program does around every launch."""
    starts_process: bool = False
    """Whether it pays to start up and build, or is one step of a program that is already running."""


@dataclass(frozen=True, slots=True)
class HostShare:
    host_s: float
    copy_bytes: int


def host_shares(plan: WorkloadPlan, work: HostWork) -> list[HostShare]:
    """What falls to each launch.

    Start-up and preparation come before the first launch. An input's upload belongs to the first launch that
    is passed it, and an output's download to the last.
    """
    first: dict[str, int] = {}
    last: dict[str, int] = {}
    host_s, copy_bytes = [], []
    for index, launch in enumerate(plan.launches):
        for name in launch.buffers:
            first.setdefault(name, index)
            last[name] = index
        uploaded = plan.size_bytes(launch.uploads)
        host_s.append(work.launch_s + work.prepare_s_per_byte * uploaded)
        copy_bytes.append(uploaded + plan.size_bytes(launch.downloads))
    for name in plan.input_names:
        if name not in plan.launches[first[name]].uploads:
            copy_bytes[first[name]] += plan.buffers[name].size_bytes
            host_s[0] += work.prepare_s_per_byte * plan.buffers[name].size_bytes
    for name in plan.outputs:
        if name not in plan.launches[last[name]].downloads:
            copy_bytes[last[name]] += plan.buffers[name].size_bytes
    if work.starts_process:
        host_s[0] += _PROCESS_S + _BUILD_S_PER_KERNEL * len({launch.kernel for launch in plan.launches})
    return [HostShare(*share) for share in zip(host_s, copy_bytes, strict=True)]


def fit_host_work(plan: WorkloadPlan, measured_s: float) -> HostWork:
    """The host work with which `plan`, copies included, takes a process's measured CPU time."""
    shares = host_shares(plan, HostWork(0.0, _STUDY_LAUNCH_S, starts_process=True))
    known_s = sum(share.host_s + share.copy_bytes * COPY_S_PER_BYTE for share in shares)
    per_byte_s = (measured_s - known_s) / plan.size_bytes(plan.input_names)
    return HostWork(per_byte_s, _STUDY_LAUNCH_S, starts_process=True)
