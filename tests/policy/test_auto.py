"""`auto` on a made-up machine whose times are known, so that the right answer is too."""

from collections import Counter
from dataclasses import dataclass

import pytest

from clmap.analysis.summary import KernelSummary, LaunchShape
from clmap.core.config import HOME, Configuration
from clmap.core.cost import Goal
from clmap.core.settings import Settings
from clmap.core.topology import Cluster, Device, Topology
from clmap.hardware.protocol import HostState
from clmap.policy import explore
from clmap.policy.auto import Learner, Means
from clmap.policy.history import History
from clmap.policy.mapper import Mapper
from clmap.policy.route import Obstacle, Route, Touch
from clmap.policy.switching import Switcher

COPY_S_PER_BYTE = 1e-9
PLACES = {"here": HOME, "there": "far"}
SUMMARY = KernelSummary("k", "key", (), {}, (), False, frozenset(), False, ())


@dataclass(eq=False)
class Buffer:
    size: int
    places: frozenset = frozenset([HOME])
    alive: bool = True
    watched: bool = False


@dataclass
class Kernel:
    name: str
    times_s: dict
    writes: Buffer
    refusal: str | None = None


class Machine:
    """The platform, and an engine that counts time instead of spending it."""

    simulated = False

    def __init__(self, monkeypatch, path, clusters=("all",), goal=Goal.RUNTIME, switch_cost_s=1e-3):
        devices = tuple(Device(name, "cpu", name) for name in PLACES)
        self.topology = Topology("made up", tuple(Cluster(name, (0,), ()) for name in clusters), devices)
        self.state = HostState("all") if len(clusters) == 1 else HostState()
        self.goal, self.switch_cost_s = goal, switch_cost_s
        self.now_s, self.switches, self.routes, self.ran = 0.0, 0, {}, []
        monkeypatch.setattr(explore, "_run_s", lambda: self.now_s)
        means = Means(self.watts, lambda: COPY_S_PER_BYTE, lambda: 0.0, lambda: None)
        switcher = Switcher(self, lambda cluster: False)
        self.learner = Learner(self, switcher, None, History(path), means, None, explores=True)
        self.mapper = Mapper(Settings(), self, switcher, None, self.learner)

    def watts(self, config):
        return 1.0 if config.cluster == "little" else 6.0

    def in_force(self):
        return self.state

    def switch_s(self, cluster, mhz):
        return 0.0 if cluster == self.state.cluster else self.switch_cost_s

    def apply(self, cluster, mhz):
        self.switches += cluster != self.state.cluster
        self.state = HostState(cluster)

    def release(self):
        self.switches, self.state = self.switches + 1, HostState()

    def launch(self, kernel):
        new = Route(kernel.name, SUMMARY, None, LaunchShape((1,)), self.goal, "here", kernel.name, PLACES)
        route, self.kernel = self.routes.setdefault(kernel.name, new), kernel
        choice = self.mapper.decide(route, self)
        self.mapper.switcher.apply(choice.config)
        device, cold = choice.config.device, choice.config.device not in route.visited
        self.use(kernel.writes, PLACES[device])
        time_s = kernel.times_s[device] * (2 if self.state.cluster == "little" else 1)
        self.now_s += time_s
        route.launches += 1
        route.visited.add(device)
        if choice.sample:
            self.mapper.observe(route, choice.config, time_s + 0.05 * cold, 1, cold)
        self.ran.append((kernel.name, choice))

    def use(self, buffer, place):
        self.now_s += 0 if place in buffer.places else buffer.size * COPY_S_PER_BYTE
        buffer.places = frozenset([place])

    def host_writes(self, buffer):
        self.use(buffer, HOME)
        if buffer.watched:
            self.learner.host_touched(Touch(buffer, True, True))

    def loop(self, kernels, turns, between=lambda: None):
        for _ in range(turns):
            for kernel in kernels:
                self.launch(kernel)
            between()
        return {name: choice.config.device for name, choice in self.ran}

    touches = property(lambda self: [Touch(self.kernel.writes, True, True)])
    watched = property(lambda self: self.kernel.writes.watched)

    def watch(self, wanted):
        self.kernel.writes.watched = wanted

    def may_wait(self):
        return True

    def obstacle(self, device):
        return self.kernel.refusal and Obstacle(self.kernel.refusal, lasting=True)

    def prepare(self, device):
        return True

    def can_probe(self, device):
        return True

    def probe(self, device):
        self.now_s += self.kernel.times_s[device] / 32
        return self.kernel.times_s[device]


@pytest.fixture
def machine(monkeypatch, tmp_path):
    return lambda **options: Machine(monkeypatch, tmp_path / "history.json", **options)


def kernel(name, here_s, there_s, buffer=None):
    return Kernel(name, {"here": here_s, "there": there_s}, buffer or Buffer(1000))


def test_each_kernel_finds_its_device_and_a_hopeless_one_is_only_probed(machine):
    run = machine()
    assert run.loop([kernel("a", 0.1, 0.01), kernel("b", 0.02, 1.5)], 100) == {"a": "there", "b": "here"}
    assert {choice.config.device for name, choice in run.ran if name == "b"} == {"here"}
    assert run.now_s < 1.2 * 100 * (0.01 + 0.02)


def test_the_next_run_starts_where_the_last_ended(machine):
    first = machine()
    first.loop([kernel("a", 0.1, 0.01)], 30)
    first.learner.save()
    second = machine()
    second.loop([kernel("a", 0.1, 0.01)], 5)
    assert [(choice.config.device, choice.chooser) for _, choice in second.ran] == [("there", "history")] * 5


def test_a_buffer_does_not_bounce(machine):
    run, shared = machine(), Buffer(50_000_000)
    ended = run.loop([kernel("a", 0.02, 0.005, shared), kernel("b", 0.005, 0.1, shared)], 400)
    assert ended == {"a": "here", "b": "here"}
    assert "copies" in run.ran[-2][1].reason
    assert run.now_s < 1.1 * 400 * 0.025


def test_a_chain_moves_whole_when_no_link_could_alone(machine):
    run, shared = machine(), Buffer(20_000_000)
    links = [
        kernel("a", 0.02, 0.004, shared),
        kernel("tiny", 1e-5, 2e-5, shared),
        kernel("b", 0.02, 0.004, shared),
    ]
    assert set(run.loop(links, 300).values()) == {"there"}


def test_the_host_s_own_reads_count(machine):
    run, shared = machine(), Buffer(50_000_000)
    assert run.loop([kernel("a", 0.02, 0.005, shared)], 300, lambda: run.host_writes(shared)) == {"a": "here"}


def test_drift_is_noticed(machine):
    run, drifting = machine(), kernel("a", 0.05, 0.01)
    assert run.loop([drifting], 100) == {"a": "there"}
    drifting.times_s["there"] = 0.2
    assert run.loop([drifting], 20) == {"a": "here"}


def test_tiny_launches_and_dear_trials_are_left_alone(machine):
    run = machine()
    run.loop([kernel("tiny", 1e-5, 1e-6), kernel("dear", 0.01, 0.001, Buffer(1 << 30))], 300)
    assert {choice.config.device for _, choice in run.ran} == {"here"}
    assert Counter(choice.sample for name, choice in run.ran if name == "tiny")[True] < 10


def test_an_obstacle_is_the_reason_given(machine):
    run, barred = machine(), kernel("a", 0.1, 0.01)
    barred.refusal = "it prints"
    assert run.loop([barred], 20) == {"a": "here"}
    assert run.ran[-1][1].reason == "it prints"


@pytest.mark.parametrize(("goal", "cluster"), [(Goal.ENERGY, "little"), (Goal.RUNTIME, "not little")])
def test_with_no_model_the_cluster_is_learned_too(machine, goal, cluster):
    run = machine(clusters=("little", "big"), goal=goal)
    run.loop([kernel("a", 0.05, 1.0)], 200)
    assert (run.ran[-1][1].config == Configuration("little", None, "here")) == (cluster == "little")
    assert run.switches < 8
