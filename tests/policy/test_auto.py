"""`auto` on a made-up machine whose times are known, so that the right answer is too."""

from collections import Counter
from dataclasses import dataclass, field, replace
from math import inf
from types import SimpleNamespace

import pytest

from clmap.analysis.summary import LaunchShape
from clmap.core.config import HOME, Configuration
from clmap.core.cost import Goal
from clmap.core.settings import Settings
from clmap.core.topology import Cluster, Device, Topology
from clmap.policy import events
from clmap.policy.account import Account
from clmap.policy.aims import Aims
from clmap.policy.answers import BuildAhead, Choice, MakeReady, Revoke, Slice
from clmap.policy.decider import Decider
from clmap.policy.machine import Machine
from clmap.policy.memory import ProgramRecord, Remembered
from clmap.policy.outcome import Outcome
from clmap.policy.outcome_text import told
from clmap.policy.policies import Briefing
from clmap.policy.questions import Readiness, Route, Situation, Standing, Touch

COPY_S_PER_BYTE = 1e-9
PLACES = {"here": HOME, "there": "far"}


@dataclass(eq=False)
class Buffer:
    size: int = 1000
    place: str = HOME


@dataclass
class Kernel:
    name: str
    here_s: float
    there_s: float
    writes: Buffer = field(default_factory=Buffer)
    refusal: str | None = None
    refused_as: Readiness = Readiness.BARRED
    hidden_s: float = 0.0
    """What a moved launch costs the program beyond the kernel's own time."""
    host_s: float = 0.0
    scalars: str = ""
    """Each value makes another route."""
    can_slice: bool = True
    items: int = 1
    summary: object = None
    """Routes with the same one are of the same code."""
    rehearsed: tuple[float, bool] | None = None


class Run:
    """An engine that keeps to its grants, waits for each launch, and only counts time."""

    def __init__(self, memory, proven, clusters=("all",), goal=Goal.RUNTIME, unready=Readiness.BUILT):
        self.unready = unready
        devices = tuple(Device(name, "cpu", name) for name in PLACES)
        topology = Topology("made up", tuple(Cluster(name, (0, 1), ()) for name in clusters), devices)
        machine = Machine(topology, modelled_watts=lambda c: (1.0 if c.cluster == "little" else 6.0, 0.5))
        self.decider = Decider(Briefing(Settings(goal=goal), machine, None, memory))
        self.goal, self.proven, self.cluster = goal, proven, machine.own("here").cluster
        self.now_s, self.switches, self.questions, self.timings = 0.0, 0, 0, Counter()
        self.question_s, self.builds, self.rehearsals = 0.0, set(), 0
        self.routes, self.ran, self.grants, self.ready, self.rehearsal = {}, [], {}, set(), None

    def tell(self, event):
        if Revoke() in (replies := self.decider.auto.observe(event)):
            self.grants.clear()
        self.builds.update(reply.route.name for reply in replies if isinstance(reply, BuildAhead))
        return replies

    def delay(self, time_s):
        self.now_s += time_s
        self.tell(events.Delayed(time_s))

    def ask(self, kernel, route):
        self.questions += 1
        if self.question_s:
            self.delay(self.question_s)
        while True:
            stage = (
                kernel.refused_as
                if kernel.refusal
                else Readiness.READY
                if kernel.name in self.ready
                else self.unready
            )
            is_proven = kernel.name in self.proven
            others = {"there": Standing(stage, kernel.refusal or "", is_proven, rehearsed=kernel.rehearsed)}
            answer = self.decider.decide(route, Situation(self.now_s, others, can_slice=kernel.can_slice))
            if isinstance(answer, Choice):
                break
            if isinstance(answer, MakeReady):
                self.ready.add(kernel.name)
            if isinstance(answer, Slice):
                time_s = kernel.there_s / (16 if kernel.can_slice else 1)
                self.delay(min(time_s, answer.limit_s) + kernel.writes.size * COPY_S_PER_BYTE)
                self.tell(events.Sliced(route, "there", kernel.there_s if time_s < answer.limit_s else inf))
        if answer.revokes or answer.config.cluster != self.cluster:
            self.grants.clear()
        self.switches, self.cluster = (
            self.switches + (answer.config.cluster != self.cluster),
            answer.config.cluster,
        )
        self.builds.update(kernel.name for _ in answer.build_ahead)
        if answer.rehearsal:
            self.rehearsal, self.rehearsals = (answer.rehearsal, {}), self.rehearsals + 1
        return answer, 0

    def launch(self, kernel):
        shape = LaunchShape((kernel.items,), transfer_bytes=kernel.writes.size)
        key = kernel.name + kernel.scalars
        route = Route(kernel.name, key, self.goal, "here", PLACES, shape, kernel.summary)
        route = self.routes.setdefault(key, route)
        slowness = 2 if self.cluster == "little" else 1
        self.now_s += kernel.host_s * slowness
        choice, used = self.grants.pop(key, None) or self.ask(kernel, route)
        if used < choice.repeats:
            self.grants[key] = choice, used + 1
        is_moved, slowness = choice.config.device == "there", 2 if self.cluster == "little" else 1
        assert not is_moved or kernel.name in self.proven & self.ready
        is_timed = used < choice.timed_first or (choice.timed_every and (used + 1) % choice.timed_every == 0)
        self.timings[kernel.name] += bool(is_timed)
        self.tell(
            events.Launched(route, choice.config, 1, self.timings.total() * bool(is_timed), kernel.items)
        )
        self.use(route, kernel.writes, PLACES[choice.config.device])
        time_s = (kernel.there_s if is_moved else kernel.here_s) * slowness
        self.now_s += time_s + kernel.hidden_s * is_moved
        if is_timed:
            self.tell(events.Timed(self.timings.total(), self.now_s, time_s))
        self.ran.append((kernel.name, choice))
        if self.rehearsal and self.rehearsal[0].includes(route):
            self.rehearse(kernel, route)

    def rehearse(self, kernel, route):
        asked, times_s = self.rehearsal
        times_s.setdefault(route, []).append(kernel.there_s)
        self.delay(kernel.there_s)
        if sum(map(len, times_s.values())) == asked.launches:
            self.rehearsal = None
            self.proven.update(route.name for route in times_s)
            self.tell(
                events.Rehearsed(
                    "there", times_s, standings=dict.fromkeys(times_s, Standing(Readiness.BUILT))
                )
            )

    def use(self, route, buffer, place):
        self.tell(events.Used(route, [Touch(id(buffer), buffer.size, True, True)]))
        if place != buffer.place:
            self.now_s, buffer.place = self.now_s + buffer.size * COPY_S_PER_BYTE, place
            self.tell(events.Copied(buffer.size, buffer.size * COPY_S_PER_BYTE))

    def loop(self, kernels, turns, between=lambda: None):
        for _ in range(turns):
            for kernel in kernels:
                self.launch(kernel)
            between()
        return {name: choice.config.device for name, choice in self.ran}

    def finish(self):
        return self.decider.auto.learners[self.goal].finish(self.now_s)


@pytest.fixture
def start():
    """Begins another run of one program."""
    memory, proven = Remembered(), set()
    return lambda **options: Run(memory, proven, **options)


def test_each_kernel_finds_its_device_and_a_far_slower_one_is_only_sliced(start):
    run = start()
    assert run.loop([Kernel("a", 0.1, 0.01), Kernel("b", 0.02, 1.5)], 100) == {"a": "there", "b": "here"}
    assert run.proven == {"a"}
    # A run's first second must go by before a look at another device would repay itself.
    assert run.now_s < 100 * (0.01 + 0.02) + 1.2


def test_the_next_run_starts_where_the_last_ended(start):
    (first := start()).loop([Kernel("a", 0.1, 0.01)], 30)
    outcome = first.finish()
    assert (outcome.verdict, outcome.saving) == (True, pytest.approx(0.9, abs=0.03))
    assert told(outcome)[0] == "Plan: all:there for a." and "an estimated 90% of the time" in told(outcome)[1]
    (second := start()).loop([Kernel("a", 0.1, 0.01)], 5)
    assert [(choice.config.device, choice.chooser) for _, choice in second.ran] == [("there", "history")] * 5


@pytest.mark.parametrize("can_slice", [True, False])
def test_a_lone_long_launch_has_moved_by_the_third_run(start, can_slice):
    for _ in range(3):
        ended = (run := start()).loop([Kernel("a", 1.0, 0.5, can_slice=can_slice)], 1)
        run.finish()
    assert ended == {"a": "there"} and run.now_s == pytest.approx(0.5, rel=0.01)


def test_a_plan_for_a_lone_launch_is_waited_for(start):
    for _ in range(4):
        run = start()
        run.decider.auto.learner(Route("a", "a", Goal.RUNTIME, "here", PLACES, LaunchShape((1,))))
        run.delay(0.3)
        run.now_s += 1.0
        run.loop([Kernel("a", 1.0, 0.02)], 1)
        outcome = run.finish()
    assert (outcome.is_own, outcome.start) == (False, "wait")


def test_a_launch_with_no_small_part_is_stopped_where_it_is_far_slower(start):
    times_s = []
    for _ in range(10):
        (run := start()).loop([Kernel("a", 5.0, 500.0, can_slice=False)], 1)
        run.finish()
        times_s.append(run.now_s)
    assert 5.0 < sum(times_s) - 50.0 < 7.0 and not run.proven


def test_a_slice_that_had_to_be_stopped_is_not_paid_for_again(start):
    times_s = []
    for _ in range(5):
        (run := start()).loop([Kernel("a", 1.0, 20.0, can_slice=False)], 10)
        run.finish()
        times_s.append(run.now_s)
    assert sum(time_s > 10.5 for time_s in times_s) == 1 and not run.proven


def test_runs_that_have_a_mapper_anyway_count_down_to_a_trial():
    program, waits = ProgramRecord(runs=2, run_s=2.0), []
    for _ in range(3):
        account = Account(program, 0, Aims(has_mapper_anyway=True))
        account.charge_wait(0.1, is_start=True)
        account.advance(2.0)
        waits.append(account.close(program).runs_until(0.001, 0.25))
    # Each run earns a hundredth of its 2 s, the next one included.
    assert waits == [11, 10, 9]


def test_a_stored_plan_loses_the_routes_that_are_no_longer_launched(start):
    for edit in range(8):
        (run := start()).loop([Kernel(f"k{at}", 1e-4, 1.0, scalars=f"v{edit}") for at in range(100)], 1)
        plan = run.finish().plan
    assert len(plan) == 512 and plan.keys() >= run.routes.keys() and "k0v0" not in plan


def test_saving_what_is_known_orders_no_builds(start):
    (run := start(unready=Readiness.UNBUILT)).loop([Kernel("a", 0.01, 0.001)], 100)
    assert not run.decider.auto.learners[Goal.RUNTIME].finish(run.now_s, is_over=False).builds
    assert run.finish().builds


def test_a_plan_that_was_shown_to_cost_more_is_not_called_uncertain():
    lines = told(Outcome(kernels=[("a", Configuration("big", None, "here"))], is_own=False, verdict=False))
    assert "cost more time" in lines[1] and "certain" not in lines[1]


def test_a_move_is_tried_where_the_host_hands_over_many_small_buffers(start):
    """Here a handover is free, as it nearly is between some drivers. The usual price would eat the gain."""
    run, buffers = start(), [Buffer(8) for _ in range(12)]
    kernels = [Kernel("a", 1.8e-4, 1e-5, buffer) for buffer in buffers]
    assert run.loop(kernels, 2000, lambda: [run.use(None, x, HOME) for x in buffers]) == {"a": "there"}


def test_a_chain_that_runs_once_is_rehearsed_whole_in_one_run(start):
    shared, rehearsals = Buffer(), []
    chain = [Kernel("a", 0.6, 0.1, shared), Kernel("b", 0.55, 0.1, shared), Kernel("c", 0.5, 0.1, shared)]
    for _ in range(3):
        ended = (run := start()).loop(chain, 1)
        run.finish()
        rehearsals.append(run.rehearsals)
    assert (ended, rehearsals) == (dict.fromkeys("abc", "there"), [0, 1, 0])


@pytest.mark.parametrize(("turns", "builds_at_once"), [(100, False), (400, True)])
def test_a_short_run_leaves_its_builds_until_its_end(start, turns, builds_at_once):
    (run := start(unready=Readiness.UNBUILT)).loop([Kernel("a", 0.01, 0.001)], turns)
    assert bool(run.builds) == builds_at_once
    assert [build.route.name for build in run.finish().builds] == ["a"]


def test_builds_that_a_first_run_has_put_off_are_made_at_its_end(start):
    run = start(unready=Readiness.UNBUILT)
    run.loop([Kernel("a", 0.01, 0.001)], 180)
    run.delay(2.0)
    assert not run.builds and run.finish().pending.runs == 0


def test_a_loop_whose_work_shrinks_is_weighed_by_all_of_it(start):
    run = start()
    for left in range(500, 0, -1):
        run.launch(Kernel("a", left * 1e-5, 1.0, refusal="it prints"))
    run.finish()
    learner = run.decider.auto.learners[Goal.RUNTIME]
    assert 500 * learner.kernel(run.routes["a"]).time_s[0] == pytest.approx(run.now_s, rel=0.2)


def test_no_rehearsal_waits_for_a_route_that_the_loop_has_left(start):
    shared = Buffer()
    early, late = (Kernel("a", 0.01, 0.001, shared, scalars=scalars) for scalars in "12")
    (first := start(unready=Readiness.UNBUILT)).loop([early], 70)
    first.loop([late], 50)
    first.finish()
    (second := start(unready=Readiness.UNBUILT)).loop([early], 1)
    second.unready = Readiness.BUILT
    assert second.loop([late], 119) == {"a": "there"}


def relatives(start, **changes):
    """A run in which a kernel has moved, and the same code with other scalars."""
    first = Kernel("a", 0.1, 0.01, summary=SimpleNamespace(key="code"))
    run = start()
    assert run.loop([first], 100) == {"a": "there"}
    return run, replace(first, scalars="2", **changes)


def test_a_kernel_s_gain_at_a_like_size_spares_a_rehearsal(start):
    run, other = relatives(start, items=4, here_s=0.4, there_s=0.04)
    assert run.loop([other], 40) == {"a": "there"} and run.rehearsals == 1


@pytest.mark.parametrize(("items", "is_guessed"), [(4, True), (1000, False)])
def test_only_a_like_size_is_a_guide(start, items, is_guessed):
    run, other = relatives(start, items=items, refusal="it prints")
    run.loop([other], 20)
    assert run.decider.auto.learners[Goal.RUNTIME].kernel(run.routes["a2"]).is_timed("there") == is_guessed


def test_a_time_that_is_guessed_from_another_size_is_not_called_measured(start):
    run, other = relatives(start)
    run.ran.clear()
    run.loop([other], 20)
    moved = [choice for _, choice in run.ran if choice.config.device == "there"]
    assert moved[0].reason.endswith("by estimated times") and moved[0].config not in moved[0].timed_s


@pytest.mark.parametrize("is_rough", [False, True])
def test_a_rehearsal_that_ends_later_replaces_a_guess(start, is_rough):
    run, other = relatives(start, refusal="not seen yet", refused_as=Readiness.HINDERED)
    run.loop([other], 20)
    estimate = run.decider.auto.learners[Goal.RUNTIME].kernel(run.routes["a2"])
    assert estimate.time_s[1] == pytest.approx(0.01, rel=0.3)
    run.loop([replace(other, rehearsed=(8.0, is_rough))], 100)
    assert estimate.time_s[1] > estimate.time_s[0]


def test_a_crowded_machine_does_not_explain_a_rehearsal_that_is_twenty_times_as_slow(start):
    run, other = relatives(start, refusal="not seen yet", refused_as=Readiness.HINDERED)
    run.loop([other], 20)
    run.loop([replace(other, rehearsed=(2.0, True))], 100)
    here_s, there_s = run.decider.auto.learners[Goal.RUNTIME].kernel(run.routes["a2"]).time_s
    assert there_s > 4 * here_s


def test_the_heaviest_kernel_is_tried_first_though_it_comes_last(start):
    def run_once():
        (run := start()).loop([Kernel("light", 0.1, 0.05)], 1)
        run.loop([Kernel("heavy", 1.0, 0.5)], 1)
        run.finish()
        return run.proven

    assert "heavy" in next(filter(None, (run_once() for _ in range(5))))


def test_a_buffer_does_not_bounce(start):
    run, shared = start(), Buffer(50_000_000)
    assert run.loop([Kernel("a", 0.02, 0.005, shared), Kernel("b", 0.005, 0.1, shared)], 400) == {
        "a": "here",
        "b": "here",
    }
    assert run.now_s < 1.1 * 400 * 0.025


def test_a_chain_moves_whole_when_no_link_could_alone(start):
    run, shared = start(), Buffer(20_000_000)
    links = [
        Kernel("a", 0.02, 0.004, shared),
        Kernel("tiny", 1e-5, 2e-5, shared),
        Kernel("b", 0.02, 0.004, shared),
    ]
    assert set(run.loop(links, 300).values()) == {"there"}


def test_the_host_s_own_use_of_a_buffer_counts(start):
    run, shared = start(), Buffer(50_000_000)
    assert run.loop([Kernel("a", 0.02, 0.005, shared)], 300, lambda: run.use(None, shared, HOME)) == {
        "a": "here"
    }


def test_a_device_that_slows_down_is_left(start):
    run, drifting = start(), Kernel("a", 0.05, 0.01)
    assert run.loop([drifting], 100) == {"a": "there"}
    drifting.there_s = 0.2
    # In a steady run, one of these launches in 32 is timed.
    assert run.loop([drifting], 32 + 16) == {"a": "here"}


def test_tiny_launches_and_dear_trials_are_left_alone(start):
    run = start()
    run.loop([Kernel("tiny", 1e-5, 1e-6), Kernel("dear", 0.01, 0.001, Buffer(1 << 32))], 300)
    assert {choice.config.device for _, choice in run.ran} == {"here"}
    assert run.timings["tiny"] < 15 and run.questions < 150


def test_a_short_program_with_nothing_to_gain_sleeps(start):
    starts = []
    for _ in range(2):
        (run := start()).loop([Kernel("a", 0.005, 0.008)], 100)
        starts.append(run.finish())
    assert (starts[-1].start, starts[-1].is_own) == ("asleep", True) and starts[-1].sleep_runs > 10


def test_an_obstacle_is_the_reason_given(start):
    run = start()
    assert run.loop([Kernel("a", 0.1, 0.01, refusal="it prints")], 20) == {"a": "here"}
    assert run.ran[-1][1].reason == "it prints"
    assert "a cannot move: it prints." in told(run.finish())


@pytest.mark.parametrize(("goal", "is_little"), [(Goal.ENERGY, True), (Goal.RUNTIME, False)])
@pytest.mark.parametrize(
    "kernel", [Kernel("long", 0.05, 1.0), Kernel("tiny", 2e-5, 1.0, host_s=0.01)], ids=lambda k: k.name
)
def test_with_no_model_the_cluster_is_learned_too(start, goal, is_little, kernel):
    run = start(clusters=("little", "big"), goal=goal)
    run.loop([kernel], 400)
    assert (run.finish().kernels[0][1].cluster == "little") == is_little
    assert run.switches < 16


def test_moves_that_slow_the_whole_program_are_given_up(start):
    deceptive = Kernel("a", 0.004, 0.002, hidden_s=0.004)
    first = start()
    assert first.loop([deceptive], 2000) == {"a": "here"}
    assert first.now_s < 1.05 * 2000 * 0.004
    first.finish()
    (second := start()).loop([deceptive], 2000)
    assert second.now_s < 1.01 * 2000 * 0.004


def test_moves_that_speed_it_up_a_little_are_kept(start):
    run = start()
    assert run.loop([Kernel("a", 0.004, 0.002, hidden_s=0.0015)], 2000) == {"a": "there"}
    assert run.finish().saving == pytest.approx(1 / 8, abs=0.03)


@pytest.mark.parametrize("host_s", [0.005, 0.1])
def test_slow_answers_neither_hide_the_program_s_pace_nor_take_its_time(start, host_s):
    run = start(clusters=("little", "big"), goal=Goal.ENERGY)
    run.question_s = 0.015
    run.loop([Kernel("tiny", 2e-5, 1.0, host_s=host_s)], round(10 / host_s))
    assert run.finish().kernels[0][1].cluster == "little"
    assert run.questions * run.question_s < 0.05 * run.now_s


def test_saving_what_is_known_is_not_taken_for_the_last_run_s_end(start):
    kernel = Kernel("a", 0.01, 1.0)
    (first := start()).loop([kernel], 100)
    first.finish()
    (second := start()).loop([kernel], 3)
    learner = second.decider.auto.learners[Goal.RUNTIME]
    learner.finish(second.now_s, is_over=False)
    assert list(learner.evidence.work().launches) == [100]


def test_a_reading_for_another_goal_is_ignored(start):
    (run := start()).loop([Kernel("a", 0.01, 1.0)], 3)
    # A batch makes its goal's learner before any of its launches.
    run.decider.auto.learner(replace(run.routes["a"], goal=Goal.EDP))
    assert run.tell(events.Metered(0.0, 1.0, 5.0)) == []


def test_a_lasting_hindrance_is_not_waited_for_but_the_next_run_looks_again(start):
    run, kernel = start(), Kernel("a", 0.02, 0.002, refusal="not seen yet", refused_as=Readiness.HINDERED)
    run.loop([kernel], 1000)
    assert run.questions < 40
    assert (outcome := run.finish()).pending.kernel == "a" and outcome.start == "wait"
    assert start().loop([replace(kernel, refusal=None)], 100) == {"a": "there"}


def test_a_kernel_moves_once_a_long_hindrance_has_passed(start):
    run, kernel = start(), Kernel("a", 0.02, 0.002, refusal="not seen yet", refused_as=Readiness.HINDERED)
    run.loop([kernel], 100)
    kernel.refusal = None
    assert run.loop([kernel], 200) == {"a": "there"}


def test_a_first_run_that_has_put_off_its_builds_is_seldom_asked(start):
    run = start(unready=Readiness.UNBUILT)
    run.loop([Kernel("k", 1e-3, 1e-3)], 500)
    asked = run.questions
    run.loop([Kernel("k", 1e-3, 1e-3)], 1500)
    assert not run.builds
    assert run.questions - asked <= 3
