"""`max_slowdown` under `auto`, on the shipped model of the simulated XU3."""

import itertools

from clmap.analysis.summary import LaunchShape
from clmap.core.config import HOME
from clmap.core.cost import Goal
from clmap.hardware.platforms import open_platform
from clmap.policy.auto.explore import Means
from clmap.policy.auto.knowledge import Knowledge
from clmap.policy.auto.learner import Learner
from clmap.policy.models.model import find_model
from clmap.policy.predictor import Predictor
from clmap.policy.route import Buffer, Route, Situation, Touch
from clmap.policy.switching import Switcher
from tests.analysis.helpers import kernel_of

SOURCE = """kernel void k(global float *a, int n) {
    float x = a[get_global_id(0)];
    for (int i = 0; i < n; i++) x = x * 1.01f + 2;
    a[get_global_id(0)] = x;
}"""
PLACES = {"cpu": "cpu", "gpu-big": HOME, "gpu-little": HOME}


def test_each_launch_follows_the_whole_program_s_plan():
    """Also to a device that the budget of that launch alone would rule out."""
    platform, kernel = open_platform("odroid-xu3"), kernel_of(SOURCE)
    model = find_model(platform.topology, simulated=True)
    means = Means(platform.watts, lambda size, place: size * platform.copy_s_per_byte)

    def new_route(items, turns):
        shape = LaunchShape((items,), None, {1: turns}, {0: 4 * items}, 4 * items)
        where = "gpu-big", "", PLACES
        return Route(
            "k", kernel, None, shape, Goal.ENERGY, *where, items=items, host_s=platform.launch_host_s
        )

    for items, turns, factor in itertools.product([1024, 16384, 1 << 18], [1, 100, 10000], [1.05, 1.5]):
        switcher = Switcher(platform)
        predict = Predictor(model, "auto", factor, True, switcher.reachable).predict
        learner = Learner(
            Knowledge(platform, switcher, predict, None, means, factor), switcher, is_real=False
        )
        routes = [new_route(items, turns), new_route(1 << 20, 1000)]
        for route, touches in 12 * [(r, [Touch(Buffer(4 * r.items), True, True)]) for r in routes]:
            choice = learner.choose(route, Situation(touches, ready=frozenset(["cpu", "gpu-little"])))
            switcher.apply(choice.config)
            learner.saw(route, touches)
            learner.counted(route, choice.config.device, 1)
            assert route.planned in (None, choice.config), (items, turns, factor)
        assert all(route.planned for route in routes)
