"""A board and programs whose costs can be counted by hand, and a policy that follows a script."""

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.core.topology import Cluster, Device, Topology
from clmap.policy.answers import Choice
from clmap.testbed.boards import BedBoard, Core, Driver, Part
from clmap.testbed.noise import BoardNoise
from clmap.testbed.policies import Ending
from clmap.testbed.process import ProgramOnBoard
from clmap.testbed.runs import RunSeries
from clmap.testbed.scenario import Scenario
from clmap.testbed.traces import Mobility, Phase, Price, TraceKernel, TraceProgram

MB = 10**6
FIRST_S = 0.032
"""What a kernel's first launch on a device adds, if it takes 60 ms or more."""

BOARD = BedBoard(
    Topology(
        "toy",
        (Cluster("main", (0, 1, 2), (500, 1000)),),
        (Device("cpu", "cpu", "CPU"), Device("gpu", "gpu", "GPU")),
    ),
    base_w=1.0,
    parts={
        "main": Part({500: 0.0, 1000: 0.0}, {500: 1.0, 1000: 6.0}, 1.0, 0.01),
        "gpu": Part({None: 0.0}, {None: 3.0}, 1.0, 0.0),
    },
    cores={"main": Core({500: 2.0, 1000: 1.0}, {500: 0.5, 1000: 2.0}, 1.0)},
    drivers={
        "cpu": Driver(0, 0, 0.25, 1.0),
        "gpu": Driver(0, 0, 0.25, 1.0),
    },
    copy_s_per_byte=1e-8,
    governor="performance",
    cooling_w=4.0,
)
OWN, CPU, SLOW = map(Configuration.parse, ("main:gpu", "main:cpu", "main@500:gpu"))


def kernel(name, gpu_s, cpu_s=1.0, mobility=Mobility.FREE):
    """On the CPU, half the clock takes twice the time."""
    prices = {
        config: Price(cpu_s * 1000 / config.mhz, BOARD.parts["main"].busy_w[config.mhz])
        if config.device == "cpu"
        else Price(gpu_s, 3.0)
        for config in BOARD.topology.configurations()
    }
    return TraceKernel(name, prices, mobility)


def setup(*steps, rounds=1, home="gpu", governor="performance", **more):
    return ProgramOnBoard(
        TraceProgram("toy", (Phase(steps, rounds),)), BOARD, home, governor, **{"noise": BoardNoise()} | more
    )


def choice(config=OWN, **more):
    return Choice(config, "test", "the script says so", **more)


class Script:
    """`answer` takes a route and a situation, and `reply` an event. `heard` has all of both."""

    def __init__(self, answer=None, reply=None, pace=None, wants_uses=False, **ending):
        self._answer, self._reply = answer or (lambda route, situation: choice()), reply or (lambda event: ())
        self.pace = pace or (lambda at_s, is_resting: None)
        self.wants_uses, self._ending, self.heard, self.briefs = (
            wants_uses,
            Ending(**{"plan": {}, **ending}),
            [],
            [],
        )

    def choose(self, route, situation):
        self.heard.append(situation)
        return self._answer(route, situation)

    def observe(self, event):
        self.heard.append(event)
        return self._reply(event)

    def finish(self, at_s):
        return self._ending

    def all(self, kind):
        return [each for each in self.heard if isinstance(each, kind)]

    def series(self, setup, **more):
        def start(brief):
            self.briefs.append(brief)
            return self

        return RunSeries(Scenario("toy", setup, Goal.ENERGY, **more), lambda: start)

    def run(self, setup, **more):
        return self.series(setup, **more).run(1)
