"""`auto`'s scores on a sample of the open scenarios. When one rises, move its bound to just short of it."""

from dataclasses import replace

from clmap.core.cost import Goal
from clmap.testbed import catalogue, policies, scores, tables
from clmap.testbed.runs import RunSeries

AT_LEAST = {"third run, mean": 0.7, "third run, worst": 0.26}
AT_MOST = {
    "over own settings, worst": 1.29,
    "wrong verdicts": 0.05,
    "deadline energy, mean": 1.51,
    "late frames, worst": 0.023,
}


def test_no_score_has_fallen():
    results = [scores.judge(entry.make(), policies.core, tunes=False) for entry in catalogue.pick()[::9]]
    found = tables.figures(results)
    assert not {name: found[name] for name, least in AT_LEAST.items() if found[name] < least}
    assert not {name: found[name] for name, most in AT_MOST.items() if found[name] > most}


def test_where_every_frame_is_late_another_device_is_tried_though_the_model_is_against_it():
    (entry,) = catalogue.pick(["tinygrad-convolution-paced/pc"])
    scenario = entry.make()
    setup = replace(scenario.setup, home="cpu-intel", period_s=0.004)
    scenario = replace(scenario, name=f"{entry.family} late", setup=setup, model="wrong")
    series = RunSeries(scenario, policies.core)
    late = [scenario.late_share(series.run(number).cost) for number in range(1, 6)]
    assert late[0] > 0.9 and late[-1] < 0.05


def test_a_slow_meter_gets_to_read_the_machine_s_own_settings_though_they_are_far_worse():
    (entry,) = catalogue.pick(["memory-bound/xu3"])
    scenario = entry.make()
    setup = replace(scenario.setup, home="cpu")
    scenario = replace(scenario, setup=setup, goal=Goal.EDP, max_slowdown=None, model="good", meter="slow")
    series = RunSeries(scenario, policies.core)
    assert [series.run(number).outcome for number in (1, 2)][-1].verdict
