import itertools
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from pytest import approx

from clmap.core.config import Configuration
from clmap.core.cost import Goal
from clmap.testbed import boards, catalogue, scores, tables
from clmap.testbed.noise import ROUGH, BoardNoise
from clmap.testbed.policies import Ending, following
from clmap.testbed.process import ProgramOnBoard, follow
from clmap.testbed.programs import networks, recorded
from clmap.testbed.programs.synthetic import Sketcher
from clmap.testbed.scenario import Scenario
from clmap.testbed.search import Search, options
from clmap.testbed.traces import Host, Mobility, Phase, TraceLaunch, TraceMark, TraceProgram, reads, writes
from tests.testbed.toy import CPU, FIRST_S, Script, kernel, setup

pytestmark = pytest.mark.usefixtures("round_charges")

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("board", "home", "goal", "size_bytes"),
    [
        ("xu3", "gpu-big", Goal.EDP, 1 << 12),
        ("xu3", "cpu", Goal.ENERGY, 1 << 22),
        ("pc", "cpu-pocl", Goal.RUNTIME, 1 << 17),
        ("pc", "cpu-intel", Goal.ENERGY, 1 << 22),
    ],
)
def test_the_search_finds_what_trying_every_plan_does(board, home, goal, size_bytes):
    board = boards.named(board)
    make = Sketcher("pair", board, home)
    first, second = (
        make.kernel("first", 0.02, 0.4, stalled=0.1),
        make.kernel("second", 0.01, 2.5, stalled=0.8),
    )
    steps = (
        TraceLaunch(first, (reads(0, size_bytes), writes(1, size_bytes)), 0.004),
        TraceLaunch(second, (reads(1, size_bytes), writes(0, size_bytes))),
        TraceMark.WAIT,
    )
    scenario = Scenario(
        "pair", ProgramOnBoard(TraceProgram("pair", (Phase(steps, 3),)), board, home, "performance"), goal
    )
    plans = ({"first": a, "second": b} for a, b in itertools.product(options(scenario), repeat=2))
    least = min(scenario.score(follow(scenario.setup, plan)) for plan in plans)
    assert scenario.score(follow(scenario.setup, Search(scenario).best())) == approx(least, rel=0.002)


def test_an_abridged_trace_stands_for_the_whole():
    whole = setup(Host(0.01), TraceLaunch(kernel("k", 0.1), ()), TraceMark.WAIT, rounds=500)
    program, weights = whole.program.abridged(30)
    assert program.launches == 11
    assert follow(replace(whole, program=program), {}, weights=weights)[:2] == approx(follow(whole, {})[:2])


@pytest.mark.parametrize(
    ("aims", "best"),
    [
        ({}, "main@500:cpu"),
        ({"max_slowdown": 1.5}, "main@1000:cpu"),
        ({"max_slowdown": 2.2}, "main@500:cpu"),
        ({"has_deadline": True}, "main@1000:cpu"),
    ],
)
def test_the_best_plan_keeps_to_its_constraint(aims, best):
    # A launch takes 0.7 J in 0.1 s at the top clock, 0.4 J in 0.2 s at half of it, and 4 J on a GPU.
    end = TraceMark.FRAME if "has_deadline" in aims else TraceMark.WAIT
    program = setup(TraceLaunch(kernel("k", 1.0, 0.1), ()), end, rounds=100, period_s=0.15)
    config = scores.reference(Scenario("toy", program, Goal.ENERGY, **aims)).plan["k"]
    assert replace(config, mhz=config.mhz or 1000) == Configuration.parse(best)


@pytest.mark.parametrize(("is_approximate", "device"), [(False, "gpu"), (True, "cpu")])
def test_the_best_plan_moves_only_what_may_move(is_approximate, device):
    program = setup(TraceLaunch(kernel("k", 1.0, 0.1, Mobility.APPROXIMATE), ()), rounds=5)
    assert (
        Search(Scenario("toy", program, Goal.RUNTIME, is_approximate=is_approximate)).best()["k"].device
        == device
    )


def toy_scenario(noise):
    return Scenario(
        "toy",
        setup(TraceLaunch(kernel("k", 0.4, 0.1), ()), TraceMark.WAIT, rounds=50, noise=noise),
        Goal.RUNTIME,
    )


def test_scores_are_against_the_best_plan_and_the_machine_s_own_settings():
    home, moved = (scores.judge(toy_scenario(BoardNoise()), following(plan)) for plan in ({}, {"k": CPU}))
    assert tables.figures([home]) == approx(
        {
            **dict.fromkeys(("third run, mean", "third run, worst"), (5 + FIRST_S) / (20.1 + FIRST_S)),
            **dict.fromkeys(("after tune, mean", "after tune, worst"), (5 + FIRST_S) / (20.1 + FIRST_S)),
            "over own settings, worst": 1.005,
        },
        abs=0.001,
    )
    # It pays for the mapper's start and for the other driver's.
    assert moved.share(moved.scored.cost) == approx(5.03 / (5.03 + 0.355), abs=0.002)


@pytest.mark.parametrize(("verdict", "wrong"), [(True, 0.0), (False, 1.0), (None, None)])
def test_verdicts_are_held_against_the_plan_s_true_cost(verdict, wrong):
    script = Script()
    script.finish = lambda at_s: Ending({"k": CPU}, verdict=verdict)
    result = scores.judge(toy_scenario(ROUGH), lambda: lambda brief: script)
    assert tables.figures([result]).get("wrong verdicts") == wrong


def test_the_plan_after_tune_is_tune_s_own_though_the_next_run_only_follows_it():
    def learner(brief):
        script = Script()
        script.finish = lambda at_s: Ending({"k": CPU} if brief.is_tuning else {}, sleep_runs=5)
        return script

    result = scores.judge(toy_scenario(BoardNoise()), lambda: learner)
    assert result.tuned.outcome is None
    assert tables.report([result]).count("| 1.000 (1.00) |") == 2


def test_tune_stops_after_five_minutes():
    result = scores.judge(toy_scenario(BoardNoise()), lambda: lambda brief: Script(is_settled=False))
    assert result.tuning_s == approx(15 * (20.1 + FIRST_S), abs=0.1)


def test_a_third_of_over_200_scenarios_is_held_out_by_whole_families():
    shown, hidden = catalogue.pick(), catalogue.pick(held_out=True)
    assert len({entry.name for entry in shown + hidden}) == len(catalogue.entries()) >= 200
    assert 0.28 < len(hidden) / len(shown + hidden) < 0.39
    assert not {entry.family for entry in shown} & {entry.family for entry in hidden}
    words = (
        "xu3 rk3399 pc runtime energy edp max_slowdown deadline good-model wrong-model no-model slow-meter"
    )
    for word in [*words.split(), "fast-meter", "no-meter", "rough", "hot", "approximate", "no-clocks"]:
        assert catalogue.pick([f"/{word}"]) and catalogue.pick([f"/{word}"], held_out=True), word


def test_every_recording_is_priced_in_every_configuration_of_its_boards():
    assert {"ffmpeg", "opencv", "tinygrad"} < {each["family"] for each in recorded.recordings().values()}
    for name, (board, home) in itertools.product(recorded.recordings(), (("xu3", "cpu"), ("pc", "cpu-pocl"))):
        for each in recorded.batch(name, boards.named(board), home).kernels:
            assert all(time_s > 0 and 0 < watts < 40 for time_s, watts in each.prices.values()), name


def test_a_network_costs_what_was_measured(shared_data):
    board, path = boards.rk3399(), shared_data / networks.TABLE
    rows = [line.split(",") for line in path.read_text().splitlines() if line.startswith("mobilenet,")]
    parts = [
        (float(row[5]) / 1000, float(row[6]))
        for row in rows
        if row[1] != "input" and row[2:4] == ["big", "1200"]
    ]
    kernels = networks.program(path, "mobilenet", board, "cpu", is_paced=False).kernels
    program = TraceProgram("parts", (Phase(tuple(TraceLaunch(each, ()) for each in kernels), 100),))
    cost = follow(
        ProgramOnBoard(program, board, "cpu", "schedutil"),
        {x.name: Configuration("big", 1200, "cpu") for x in kernels},
    )
    assert cost[:2] == approx((100 * sum(s for s, _ in parts), 100 * sum(s * w for s, w in parts)), rel=0.02)
    assert len(catalogue.entries(shared_data)) == len(catalogue.entries()) + 35


def test_the_command_prints_the_same_scores_each_time():
    command = [
        sys.executable,
        "-m",
        "benchmarks.testbed",
        "--policy",
        "best",
        "--worst",
        "1",
        "mixed/pc",
        "camera/pc",
    ]
    first, second = (
        subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout for _ in "12"
    )
    assert first == second
    assert first.startswith("Simulated, on ") and "| mixed/pc/" in first
