"""A program as its main loop alone, in one place, for the scores of caps and of sharing."""

from dataclasses import replace

from clmap.core.config import Configuration
from clmap.policy.prediction import ANY
from clmap.testbed import boards
from clmap.testbed.boards import BedBoard
from clmap.testbed.process import Plan, ProgramOnBoard
from clmap.testbed.programs import recorded, synthetic
from clmap.testbed.traces import Phase, TraceMark


def named(program: str, board: str, home: str) -> ProgramOnBoard:
    found = boards.named(board)
    make = synthetic.program if program in synthetic.SKETCHES else recorded.batch
    return ProgramOnBoard(make(program, found, home), found, home, found.governor)


def looped(setup: ProgramOnBoard, rounds: int) -> ProgramOnBoard:
    """With only the phase that has the most rounds. Each round ends with a wait."""
    steps = max(setup.program.phases, key=lambda phase: phase.rounds).steps
    loop = Phase(steps if isinstance(steps[-1], TraceMark) else (*steps, TraceMark.WAIT), rounds)
    return replace(setup, program=replace(setup.program, phases=(loop,)))


def at_top(board: BedBoard, cluster: str, device: str) -> Configuration:
    """With `ANY`, the clusters are left to their governors."""
    mhz = None if cluster == ANY else board.topology.cluster(cluster).mhz[-1]
    return Configuration(cluster, mhz, device, max(board.topology.device(device).mhz, default=None))


def everywhere(setup: ProgramOnBoard, config: Configuration) -> Plan:
    """A kernel that may not move stays home, beside the same cluster."""
    top_mhz = max(setup.board.topology.device(setup.home).mhz, default=None)
    home = replace(config, device=setup.home, device_mhz=top_mhz)
    is_home = config.device == setup.home
    return {x.name: config if is_home or x.may_move(False) else home for x in setup.program.kernels}


def divided(setup: ProgramOnBoard, plan: Plan) -> Plan:
    """Each kernel that may move goes to the CPU, if that is faster than where the plan has it."""
    cpu = next(device.id for device in setup.board.topology.devices if device.kind == "cpu")
    found = dict(plan)
    for kernel in (kernel for kernel in setup.program.kernels if kernel.may_move(False)):
        both = plan[kernel.name], replace(plan[kernel.name], device=cpu, device_mhz=None)
        found[kernel.name] = min(both, key=kernel.prices.__getitem__)
    return found
