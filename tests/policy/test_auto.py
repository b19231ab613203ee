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
from clmap.policy.actions import Choice, Probe, Ready
from clmap.policy.auto.explore import Means
from clmap.policy.auto.history import History
from clmap.policy.auto.knowledge import Knowledge
from clmap.policy.auto.learner import Learner
from clmap.policy.decider import Decider
from clmap.policy.route import Buffer, Route, Situation, Touch
from clmap.policy.switching import Switcher

COPY_S_PER_BYTE = 1e-9
PLACES = {"here": HOME, "there": "far"}
SUMMARY = KernelSummary("k", "key", (), {}, (), False, frozenset(), False, ())


@dataclass
class Kernel:
    name: str
    times_s: dict
    writes: Buffer
    refusal: str | None = None
    hidden_s: float = 0.0
    """What a moved launch costs the program beyond the kernel's own time."""
    after_home_s: float = 0.0
    """What it takes longer elsewhere, where the launch before it ran at home."""


class Machine:
    """The platform, and an engine that keeps to its grants but counts time instead of spending it."""

    simulated = False

    def __init__(self, path, clusters=("all",), goal=Goal.RUNTIME, switch_cost_s=1e-3):
        devices = tuple(Device(name, "cpu", name) for name in PLACES)
        self.topology = Topology("made up", tuple(Cluster(name, (0,), ()) for name in clusters), devices)
        self.state = HostState("all") if len(clusters) == 1 else HostState()
        self.goal, self.switch_cost_s = goal, switch_cost_s
        self.switches, self.questions, self.timings = 0, 0, Counter()
        self.routes, self.ran, self.grants, self.ready = {}, [], {}, set()
        self.means, self.switcher = (
            Means(self.watts, lambda size, place: size * COPY_S_PER_BYTE),
            Switcher(self),
        )
        self.knowledge = Knowledge(self, self.switcher, None, History(path), self.means, None)
        self.learner = Learner(self.knowledge, self.switcher, is_real=True)
        self.decider = Decider(Settings(), self.switcher, None, self.learner, simulated=False)

    now_s = property(lambda self: self.means.run_s)

    def watts(self, config):
        return 1.0 if config.cluster == "little" else 6.0

    def controls_clock(self, name):
        return False

    controls_device_clock = controls_clock

    def device_mhz(self, device):
        return None

    def in_force(self):
        return self.state

    def switch_s(self, cluster, *_):
        return 0.0 if cluster == self.state.cluster else self.switch_cost_s

    def apply(self, cluster, *_):
        self.switches += cluster != self.state.cluster
        self.state = HostState(cluster)

    def release(self):
        self.switches, self.state = self.switches + 1, HostState()

    def ask(self, kernel, route):
        self.questions += 1
        if kernel.refusal:
            route.bar("there", kernel.refusal)
        while True:
            ready = frozenset(["there"] if kernel.name in self.ready else [])
            touches = [Touch(kernel.writes, True, True)]
            action = self.decider.decide(
                route, Situation(touches, ready=ready, quick=frozenset(PLACES), can_probe=True)
            )
            if isinstance(action, Choice):
                break
            if isinstance(action, Ready):
                self.ready.add(kernel.name)
            if isinstance(action, Probe):
                self.means.run_s += kernel.times_s["there"] / 32
                self.learner.timed(
                    route, action.config, kernel.times_s["there"] + kernel.after_home_s, cold=True
                )
        if action.revokes or action.switch:
            self.grants.clear()
        self.switcher.apply(action.config)
        return action, 0

    def launch(self, kernel):
        new = Route(kernel.name, SUMMARY, None, LaunchShape((1,)), self.goal, "here", kernel.name, PLACES)
        route = self.routes.setdefault(kernel.name, new)
        choice, used = self.grants.pop(kernel.name, None) or self.ask(kernel, route)
        if used < choice.holds:
            self.grants[kernel.name] = choice, used + 1
        device, cold = choice.config.device, choice.config.device not in route.visited
        self.use(route, kernel.writes, PLACES[device])
        time_s = kernel.times_s[device] * (2 if self.state.cluster == "little" else 1)
        if device != "here" and self.ran[-1:] and self.ran[-1][1].config.device == "here":
            time_s += kernel.after_home_s
        self.means.run_s += time_s + kernel.hidden_s * (device != "here")
        route.visited.add(device)
        self.learner.counted(route, device, 1)
        if used < choice.timed_first or (choice.timed_every and (used + 1) % choice.timed_every == 0):
            self.timings[kernel.name] += 1
            route.time_s = route.time_s if cold else time_s
            has_slowed = self.learner.timed(route, choice.config, time_s + 0.05 * cold, cold)
            if self.learner.completed(self.learner.launches, self.now_s) or has_slowed:
                self.grants.clear()
        self.ran.append((kernel.name, choice))

    def use(self, route, buffer, place):
        self.learner.saw(route, [Touch(buffer, True, True)])
        self.means.run_s += 0 if place in buffer.places else buffer.size * COPY_S_PER_BYTE
        buffer.places = frozenset([place])

    def host_writes(self, buffer):
        self.use(None, buffer, HOME)

    def loop(self, kernels, turns, between=lambda: None):
        for _ in range(turns):
            for kernel in kernels:
                self.launch(kernel)
            between()
        return {name: choice.config.device for name, choice in self.ran}


@pytest.fixture
def machine(tmp_path):
    return lambda **options: Machine(tmp_path / "history.json", **options)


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
    first.knowledge.save()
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
    assert run.timings["tiny"] < 10 and run.questions < 150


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


def test_moves_that_slow_the_whole_program_are_given_up_for_good(machine):
    deceptive = kernel("a", 0.004, 0.002)
    deceptive.hidden_s = 0.004
    first, second = machine(), None
    assert first.loop([deceptive], 2000) == {"a": "here"}
    assert "whole program" in first.ran[-1][1].reason
    assert first.now_s < 1.05 * 2000 * 0.004
    first.knowledge.save()
    (second := machine()).loop([deceptive], 2000)
    assert {choice.config.device for _, choice in second.ran} == {"here"}


def test_moves_that_speed_it_up_a_little_are_kept(machine):
    run, modest = machine(), kernel("a", 0.004, 0.002)
    modest.hidden_s = 0.0015
    assert run.loop([modest], 2000) == {"a": "there"}
    assert run.routes["a"].record.verdict is True


def test_a_chain_whose_lone_launches_look_slower_there_is_tried_whole(machine):
    run, shared = machine(), Buffer(1_000_000)
    links = [kernel("a", 0.004, 0.002, shared), kernel("b", 0.004, 0.002, shared)]
    for link in links:
        link.after_home_s = 0.004
    assert set(run.loop(links, 1000).values()) == {"there"}
