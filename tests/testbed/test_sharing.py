"""The model of several programs against hand counts, and a sample of `benchmarks/sharing.py`."""

from statistics import geometric_mean

import pytest

from clmap.testbed import loops
from clmap.testbed.crowd import Crowd, CrowdWork, Round, settled_round
from clmap.testbed.process import follow
from clmap.testbed.sharing import Company, member

CORES = {"little": 4, "big": 2}
WAIT = CrowdWork()


def rates(*rounds):
    return [x.rounds_per_s for x in Crowd(CORES, rounds).run(200.0)]


def test_threads_share_the_cores_evenly():
    kernel, host = Round([CrowdWork("big", 2, 1.0, True), WAIT], 0.0), Round([CrowdWork("big", 1, 1.0)], 0.0)
    assert rates(host, host) == pytest.approx([1, 1])
    assert rates(kernel, host) == pytest.approx([2 / 3, 2 / 3])


def test_a_gpu_runs_each_launch_to_its_end_and_so_makes_short_frames_late():
    long, paced = (
        Round([CrowdWork("gpu", 0, x, True), WAIT], period_s) for x, period_s in ((1.0, 0.0), (0.1, 0.5))
    )
    assert rates(long, paced) == pytest.approx([1 / 1.1] * 2, rel=0.01)
    assert [Crowd(CORES, x).run(20.0)[0].late_share > 0.9 for x in ([paced], [paced, long])] == [False, True]


@pytest.mark.parametrize(
    ("program", "device"), [("ping-pong", "cpu"), ("host-overlaps", "gpu"), ("read-back", "cpu")]
)
def test_a_program_alone_takes_as_long_as_on_the_engine(program, device):
    setup = loops.named(program, "rk3399", "gpu")
    plan = loops.everywhere(setup, loops.at_top(setup.board, "big", device))
    few, more = (follow(loops.looped(setup, n), plan).time_s for n in (10, 20))
    assert 1 / rates(settled_round(setup, "big", plan))[0] == pytest.approx((more - few) / 10, rel=0.02)


def test_the_keeper_is_near_the_best_of_all_assignments_and_beats_each_choosing_alone():
    companies = [Company("rk3399", count, seed) for count in (2, 3) for seed in range(3)]
    scores = [
        (x.score(x.kept(is_learned=False)), x.best(), x.score(x.selfish(is_learned=False))) for x in companies
    ]
    assert all(ours.missed == best.missed for ours, best, _ in scores)
    assert geometric_mean(ours.speed / best.speed for ours, best, _ in scores) >= 0.95
    assert geometric_mean(ours.speed / alone.speed for ours, _, alone in scores) > 1.05


@pytest.mark.parametrize("program", ["mixed", "unequal", "camera"])
def test_what_auto_offers_at_home_and_at_its_best_is_what_it_then_takes(program):
    learner = member(program, "rk3399")
    offers = learner.offers(is_learned=True)
    at_home = next(x for x in offers if x.cluster == "big" and x.device.endswith("gpu"))
    for offer in (at_home, min(offers, key=lambda x: x.time_s)):
        demands = learner.rounds[offer.cluster, offer.device].demands
        assert offer.time_s == pytest.approx(1 / rates(Round(demands, 0.0))[0], rel=0.25)
        assert sum(x.time_s for x in offer.loads) == pytest.approx(
            sum(x.time_s for x in demands if x.part == "gpu"), rel=0.25
        )
