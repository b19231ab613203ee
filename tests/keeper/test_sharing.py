import os
import subprocess
import time

import pytest

from clmap.core.offer import DeviceLoad, Offer
from clmap.keeper.requests import Costs
from clmap.keeper.sharing import assign, shared_times_s
from tests.hardware import trees
from tests.keeper.rig import eventually, keeper_pids

ON_CPU, ON_GPU = ("big", "cpu"), ("big", "gpu")


def program(pid, cpu_s, gpu_s, deadline_s=None, goal="runtime", joules=(None, None), launch_s=0.1):
    load = DeviceLoad("gpu", gpu_s, launch_s)
    options = Offer(*ON_CPU, cpu_s, cpu_s, (), joules[0]), Offer(*ON_GPU, gpu_s, 0, (load,), joules[1])
    return Costs(pid, goal, deadline_s, options)


def test_three_that_never_leave_one_device_each_take_three_times_as_long():
    programs = [program(pid, 9, gpu_s) for pid, gpu_s in enumerate((1, 2, 5))]
    assert shared_times_s(programs, [x.options[1] for x in programs]) == pytest.approx([3, 6, 15])


def test_the_one_that_loses_least_makes_way():
    assert assign([program(1, 1.5, 1), program(2, 3, 1)], {}) == {1: ON_CPU, 2: ON_GPU}


def test_a_deadline_comes_before_a_greater_gain():
    assert assign([program(1, 1.5, 1, deadline_s=1.3), program(2, 9, 1)], {}) == {1: ON_GPU, 2: ON_CPU}


def test_a_program_that_saves_energy_keeps_its_frugal_device():
    frugal = program(1, 1, 4, goal="energy", joules=(8, 2))
    assert assign([frugal, program(2, 1, 3)], {}) == {1: ON_GPU, 2: ON_CPU}


def test_a_small_gain_moves_nobody_and_a_large_one_does():
    current = {1: ON_CPU, 2: ON_GPU}
    assert assign([program(1, 1.6, 1), program(2, 1.4, 1)], current) == current
    assert assign([program(1, 4, 1), program(2, 1.4, 1)], current) == {1: ON_GPU, 2: ON_CPU}


def test_each_launch_waits_for_one_of_the_others():
    programs = [program(1, 9, 1, launch_s=0.25), program(2, 9, 1, launch_s=1)]
    assert shared_times_s(programs, [x.options[1] for x in programs]) == pytest.approx([4 * 1.25, 1.25])


def test_a_keeper_tells_each_its_share_and_loads_no_library(root, lease):
    trees.two_clusters(root)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        costs = [program(os.getpid(), 1.5, 1), program(other.pid, 3, 1)]
        clients = [lease(programs=[own.pid], clocks={"big": 600}) for own in costs]

        def shares():
            for client, own in zip(clients, costs, strict=True):
                client.tell("costs", own._asdict())
                client.follow()
            time.sleep(0.05)
            return [client.share(own.pid) for client, own in zip(clients, costs, strict=True)]

        assert eventually(lambda: shares() == [ON_CPU, ON_GPU], 60)
    assert eventually(lambda: shares() == [None, None])
    (keeper,) = keeper_pids(root)
    with open(f"/proc/{keeper}/maps") as maps:
        assert "numpy" not in maps.read()
