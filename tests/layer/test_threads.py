"""Grants serve all of a program's threads, and only those that launch are pinned."""

import pytest

from clmap.layer.masks import may_have_clusters
from tests.hardware import trees

ON_LITTLE = ["--policy", "fixed:little:cpu-pocl"]


def guest(workshop, flags, steps, **options):
    return workshop.run(
        "guest", "open=Portable", *steps.split(), flags=flags, **{"sanitizer": "none", **options}
    )


def test_new_threads_launch_while_the_mapper_is_stopped_and_go_to_the_cluster(workshop):
    trees.two_clusters(trees.root())
    ran = guest(workshop, ON_LITTLE, "add read stop thread thread thread resume stay=700 read")
    assert ran.output.split() == ["1", *["launcher:0"] * 4, "later:0", "5"]
    assert ([launch["config"] for launch in ran.launches], ran.errors) == (["little:cpu-pocl"] * 5, "")


def test_a_thread_s_own_mask_still_binds(workshop):
    trees.two_clusters(trees.root())
    ran = guest(workshop, ON_LITTLE, "add thread=narrow thread add mask=main")
    assert ran.output.split() == ["launcher:1", "launcher:0", "main:0"]
    assert [launch["config"].partition(":")[0] for launch in ran.launches] == [
        "little",
        "big",
        "little",
        "little",
    ]


def test_threads_and_children_get_the_program_s_mask_however_they_start(workshop):
    trees.two_clusters(trees.root())
    ways = ["pthread", "thrd", "clone", "spawn", "shell", "shell", "fork", "vfork"]
    ran = guest(workshop, ON_LITTLE, "add read start mask=main")
    assert ran.output.split() == ["1", *(f"{way}:01" for way in ways), "main:0"]


def test_a_program_with_address_sanitizer_runs_behind_the_preloaded_library(workshop):
    trees.two_clusters(trees.root())
    ran = guest(workshop, ON_LITTLE, "add thread read", sanitizer="address")
    assert ran.output.split() == ["launcher:0", "2"]


@pytest.mark.parametrize(
    ("policies", "is_guarded"),
    [
        ([([0], 3000), ([1], 3000)], False),
        ([([0, 1], 3000)], False),
        ([([0], 1400), ([1], 2000)], True),
        ([([0, 1], 1800), ([2, 3], 1800)], True),
    ],
    ids=["a PC", "one cluster", "two clocks", "two like clusters"],
)
def test_nothing_is_preloaded_where_all_cpus_are_alike(policies, is_guarded):
    trees.cpus(trees.root(), sum(len(cpus) for cpus, _ in policies))
    for cpus, top_mhz in policies:
        trees.policy(trees.root(), cpus, [200, top_mhz])
    assert may_have_clusters() == is_guarded


SPY = """#include <stdio.h>
#include <linux/prctl.h>
int prctl(int option, long pid) { return option == PR_SET_PTRACER ? puts(pid > 0 ? "mapper" : "own") : 0; }
"""


def test_the_mapper_is_never_named_as_the_program_s_tracer(workshop, tmp_path):
    trees.two_clusters(trees.root())
    (tmp_path / "spy.c").write_text(SPY)
    spy = workshop.compile("spy.so", [tmp_path / "spy.c"], "-shared", "-fvisibility=default")
    alone = ["env", f"LD_PRELOAD={spy}"]
    assert guest(workshop, [*ON_LITTLE, *alone], "tracer add read").output.split() == ["own", "1"]
