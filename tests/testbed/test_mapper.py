import math
from dataclasses import replace

import pytest
from pytest import approx

from clmap.core.config import Configuration
from clmap.policy.answers import Await, BuildAhead, MakeReady, ReadMeter, Rehearsal, Revoke, Slice
from clmap.policy.events import (
    Capped,
    Copied,
    Delayed,
    FrameEnded,
    Launched,
    Metered,
    Rehearsed,
    Sliced,
    Timed,
    Used,
)
from clmap.policy.questions import Readiness, Situation, Touch
from clmap.testbed.mapper import Breach
from clmap.testbed.noise import BoardNoise
from clmap.testbed.process import follow
from clmap.testbed.traces import Host, Mobility, TraceLaunch, TraceMark, Transfer, reads, writes
from tests.testbed.toy import CPU, FIRST_S, MB, OWN, SLOW, Script, choice, kernel, setup

pytestmark = pytest.mark.usefixtures("round_charges")


def loop(rounds, gpu_s=0.1, cpu_s=0.2, mobility=Mobility.FREE, **more):
    return setup(
        TraceLaunch(kernel("k", gpu_s, cpu_s, mobility), (writes(0, MB),)),
        TraceMark.WAIT,
        rounds=rounds,
        **more,
    )


def stages(script):
    return [situation.others["cpu"].stage for situation in script.all(Situation)]


def delayed_s(script):
    return sum(event.time_s for event in script.all(Delayed))


def test_a_program_that_is_left_alone_pays_for_the_start_and_one_question():
    script = Script()
    run = script.run(loop(10))
    assert run.cost.time_s == approx(1 + FIRST_S + 0.1 + 2e-4 + 10e-6)
    assert (run.questions, delayed_s(script)) == (1, approx(0.1002))
    assert sum(event.launches for event in script.all(Launched)) == 10


@pytest.mark.parametrize("is_bulk", [False, True])
def test_a_choice_holds_and_times_as_many_launches_as_it_says(is_bulk):
    script = Script(lambda route, situation: choice(repeats=29, timed_first=2, timed_every=10))
    launch = TraceLaunch(kernel("k", 1e-5), ())
    script.run(setup(launch._replace(times=60)) if is_bulk else setup(launch, rounds=60))
    numbers, count = [], 0
    for event in script.all(Launched):
        count += event.launches
        numbers += [count] * bool(event.timing)
    assert (numbers, count) == ([1, 2, 12, 22, 31, 32, 42, 52], 60)
    assert len(script.all(Situation)) == 2
    assert [event.timing for event in script.all(Timed)] == list(range(1, 9))


def test_a_reply_takes_effect_at_the_next_tick():
    script = Script(
        lambda route, situation: choice(timed_first=1), lambda event: [Revoke()] * isinstance(event, Timed)
    )
    script.run(loop(100, gpu_s=0.002))
    assert [situation.at_s for situation in script.all(Situation)][:4] == approx(
        [0.1, 0.15, 0.2, 0.25], abs=0.003
    )


def test_a_program_that_enqueues_ahead_outruns_its_timings_unless_it_is_held():
    program = setup(TraceLaunch(kernel("k", 0.1), ()), rounds=3)
    free = Script(lambda route, situation: choice(repeats=0, timed_first=1))
    free.run(program)
    assert [type(each) for each in free.heard if type(each) in (Situation, Timed)] == [Situation] * 3 + [
        Timed
    ] * 3
    answers = iter([choice(repeats=0, timed_first=1), Await(5.0), choice()])
    held = Script(lambda route, situation: next(answers))
    held.run(program)
    assert held.all(Situation)[2].at_s == approx(0.2 + FIRST_S, abs=0.002)
    assert held.all(Timed)[0].time_s == approx(0.1 + FIRST_S)
    assert delayed_s(held) == approx(0.1, abs=0.002)


def test_a_switch_ends_other_choices_and_is_told_without_the_wait_for_launches():
    script = Script(lambda route, situation: choice(SLOW if route.name == "slow" else OWN))
    script.run(setup(*(TraceLaunch(kernel(name, 1.0), ()) for name in ("fast", "slow")), rounds=2))
    assert [event.config for event in script.all(Launched)] == [OWN, SLOW, OWN, SLOW]
    # The start, the keeper's start, and raising the clock once.
    assert delayed_s(script) == approx(0.1 + 0.075 + 0.01, abs=0.003)


@pytest.mark.parametrize(
    ("mobility", "words"), [(Mobility.FREE, "has not been rehearsed"), (Mobility.BARRED, "may not run")]
)
def test_a_move_that_could_change_results_is_refused(mobility, words):
    script = Script(lambda route, situation: choice(CPU if situation.at_s > 0.5 else OWN, repeats=0))
    with pytest.raises(Breach, match=words):
        script.run(loop(10, mobility=mobility))


def test_a_build_goes_on_in_the_background_and_is_there_in_the_next_run():
    script = Script(
        lambda route, situation: choice(repeats=0),
        lambda event: [BuildAhead(event.route, "cpu")] if isinstance(event, Launched) else [],
    )
    series = script.series(loop(8))
    series.run(1)
    assert stages(script) == [Readiness.HINDERED] * 2 + [Readiness.UNBUILT] * 6
    script.heard.clear()
    series.run(2)
    # 0.2 s of analysis and 1 s of building, of which the first run has seen 0.83 s.
    assert stages(script) == [Readiness.UNBUILT] * 3 + [Readiness.BUILT] * 5


def test_a_build_takes_longer_on_a_busy_machine():
    script = Script(lambda route, situation: choice(repeats=0, build_ahead=("cpu",)))
    script.run(loop(40, noise=BoardNoise(background=0.5)))
    built = next(x for x in script.all(Situation) if x.others["cpu"].stage is Readiness.BUILT)
    assert built.at_s == approx(0.1 + 2 * 1.2, abs=0.1)


def test_preparing_waits_for_the_compiler_only_once_and_for_the_driver_in_each_run():
    def answer(route, situation):
        stage = situation.others["cpu"].stage
        return {Readiness.HINDERED: choice(repeats=0), Readiness.READY: choice(CPU)}.get(
            stage, MakeReady("cpu")
        )

    series = Script(answer).series(loop(5), is_approximate=True)
    assert [series.run(number).delayed_s for number in (1, 2)] == approx([1.355, 0.355], abs=0.003)


def rehearsing(limit_s):
    def answer(route, situation):
        is_due = situation.others["cpu"].stage is Readiness.BUILT and situation.at_s > 2 and not asked
        asked.extend([route] * is_due)
        rehearsal = Rehearsal("cpu", frozenset([route]), 3, limit_s) if is_due else None
        return choice(repeats=0, build_ahead=("cpu",), rehearsal=rehearsal)

    asked = []
    return Script(answer)


@pytest.mark.parametrize(
    ("mobility", "stage"), [(Mobility.FREE, Readiness.BUILT), (Mobility.DIFFERS, Readiness.BARRED)]
)
def test_a_rehearsal_holds_the_program_gives_times_and_settles_the_results(mobility, stage):
    script = rehearsing(10.0)
    run = script.run(loop(30, mobility=mobility))
    ((device, times_s, is_rough, _),) = script.all(Rehearsed)
    assert (device, is_rough, *times_s.values()) == (
        "cpu",
        False,
        approx([0.2 + FIRST_S, 0.2, 0.2], abs=0.002),
    )
    # One input and three outputs of 1 MB are recorded.
    assert run.delayed_s == approx(0.1 + 0.6 + FIRST_S + 0.04, abs=0.01)
    assert run.cost.time_s == approx(3 + FIRST_S + run.delayed_s, abs=0.001)
    before, after = (script.all(Situation)[at].others["cpu"] for at in (15, -1))
    assert (before.is_proven, after.is_proven, after.stage) == (False, stage is Readiness.BUILT, stage)


def test_a_rehearsal_that_outlasts_its_limit_and_the_run_is_heard_of_in_the_next():
    script = rehearsing(0.3)
    series = script.series(loop(23, cpu_s=0.5))
    assert series.run(1).delayed_s == approx(0.1 + 0.3, abs=0.01)
    assert not script.all(Rehearsed)
    series.run(2)
    ((_, times_s, is_rough, _),) = script.all(Rehearsed)
    assert is_rough and min(*times_s.values()) > 0.5


def test_a_rehearsal_ends_once_its_chain_has_stopped():
    last, later = (TraceLaunch(kernel(name, 0.1, 0.2), ()) for name in ("last", "later"))
    script = rehearsing(10.0)
    script.run(setup(later._replace(times=2), Host(2.0), last, later._replace(times=40, waits=True)))
    ((_, times_s, *_),) = script.all(Rehearsed)
    assert [(route.name, len(own)) for route, own in times_s.items()] == [("last", 1)]
    assert script.heard.index(script.all(Rehearsed)[0]) < script.heard.index(script.all(Situation)[-10])


def test_a_slice_foretells_the_launch_for_a_small_part_of_its_time():
    def answer(route, situation):
        is_due = situation.at_s > 2 and not script.all(Sliced)
        return Slice("cpu") if is_due else choice(repeats=0, build_ahead=("cpu",))

    script = Script(answer)
    run = script.run(loop(30, cpu_s=8.0))
    assert 4 < script.all(Sliced)[0].time_s < 16
    assert 0.4 < run.delayed_s < 1


def test_a_slice_is_stopped_at_its_limit():
    def answer(route, situation):
        is_due = situation.at_s > 2 and not script.all(Sliced)
        return Slice("cpu", 0.2) if is_due else choice(repeats=0, build_ahead=("cpu",))

    script = Script(answer)
    run = script.run(loop(30, cpu_s=8.0))
    assert script.all(Sliced)[0].time_s == math.inf
    assert run.delayed_s == approx(0.1 + 0.2, abs=0.02)


def test_a_settled_plan_is_followed_without_the_policy():
    script = Script(sleep_runs=1, plan={"k": SLOW})
    series = script.series(loop(10))
    runs = [series.run(number) for number in (1, 2, 3)]
    assert [run.start for run in runs] == ["wait", "following", "wait"]
    assert runs[1].cost.time_s == approx(follow(loop(10), {"k": SLOW}).time_s + 0.105, abs=0.01)
    assert [brief.slept_runs for brief in script.briefs] == [0, 1]


def test_uses_and_copies_are_told():
    script = Script(lambda route, situation: choice(CPU), wants_uses=True)
    steps = (
        Transfer(writes(0, MB)),
        TraceLaunch(kernel("k", 0.1), (reads(0, MB), writes(1, 2 * MB))),
        Transfer(reads(1, 2 * MB)),
    )
    series = script.series(setup(*steps), is_approximate=True)
    script._answer = lambda route, situation: Await(0.3) if situation.at_s < 0.4 else choice(CPU)
    series.run(1)
    assert [list(event.touches) for event in script.all(Used)] == [
        [Touch(0, MB, False, True)],
        [Touch(0, MB, True, False), Touch(1, 2 * MB, False, True)],
        [Touch(1, 2 * MB, True, False)],
    ]
    assert script.all(Copied) == [(MB, approx(0.01)), (2 * MB, approx(0.02))]


@pytest.mark.parametrize(("meter", "spans"), [("fast", 2), ("slow", 1), ("model", 0)])
def test_a_meter_answers_for_the_spans_that_it_can_see(meter, spans):
    asks = [ReadMeter(1.0, 1.5), ReadMeter(1.0, 3.0), ReadMeter(2.0, 99.0)]
    script = Script(reply=lambda event: asks if event is script.heard[0] else ())
    script.run(loop(40), meter=meter)
    assert [event.watts for event in script.all(Metered)] == approx([4.0] * spans, rel=0.03)
    assert (script.briefs[0].machine.modelled_watts(OWN) is not None) == (meter == "model")


def test_a_cap_is_told_and_launches_are_filed_under_the_clock_in_force():
    script = Script(lambda route, situation: choice(Configuration("main", 1000, "cpu")))
    script.run(loop(100, home="cpu", is_enclosed=True))
    assert script.all(Capped)[:2] == [("main", 500), ("main", None)]
    assert {event.config.mhz for event in script.all(Launched)} == {500, 1000}


def test_a_frame_s_clocks_are_set_for_free_while_the_program_rests():
    configs = iter([None, SLOW, replace(SLOW, mhz=1000), SLOW])
    script = Script(lambda route, situation: choice(paced[-1] or OWN))
    paced = []
    script.pace = lambda at_s, is_resting: paced.append(next(configs)) or (paced[-1] and choice(paced[-1]))
    program = setup(Host(0.1), TraceLaunch(kernel("k", 0.1), ()), TraceMark.FRAME, rounds=4, period_s=1.0)
    latencies_s = script.run(program, has_deadline=True).cost.latencies_s
    assert latencies_s == approx([0.3 + FIRST_S, 0.3 + 0.075, 0.2, 0.3], abs=0.001)
    assert [event.end_s - event.start_s for event in script.all(FrameEnded)] == approx(latencies_s)
    assert [event.waited_s for event in script.all(FrameEnded)] == approx([0.1, 0.075, 0, 0], abs=0.001)


def test_a_sleeping_mapper_costs_nothing_and_a_late_one_misses_launches():
    script, program = Script(start="asleep", sleep_runs=2), loop(10, gpu_s=0.06)
    series, plain = script.series(program), follow(program, {})
    series.run(1)
    script.heard.clear()
    runs = [series.run(number) for number in (2, 3, 4)]
    assert [run.start for run in runs] == ["asleep", "asleep", "background"]
    assert runs[0].cost == runs[1].cost == plain
    assert runs[2].cost[:2] == approx((plain.time_s, plain.energy_j + 0.1 * 2), abs=0.002)
    assert sum(event.launches for event in script.all(Launched)) == 8
    assert [brief.slept_runs for brief in script.briefs] == [0, 2]


def test_a_model_costs_its_loading_and_only_the_wrong_one_is_far_off():
    def answer(route, situation):
        predictions.append(script.briefs[-1].predict(route, frozenset(route.places)))
        return choice()

    program = setup(*(TraceLaunch(kernel(f"k{number}", 0.1, 0.4), ()) for number in range(40)))
    for model, least, most in (("good", 40, 40), ("wrong", 10, 30)):
        script, predictions = Script(answer), []
        series = script.series(program, model=model)
        assert series.run(1).delayed_s < 0.15 and predictions[0] is None
        predictions.clear()
        assert series.run(2).delayed_s == approx(0.1 + 0.15 + 40 * 1.4e-3)
        assert least <= sum(x.estimate(OWN).time_s < x.estimate(CPU).time_s for x in predictions[:40]) <= most
