import math

import pytest

from clmap.core.errors import InputError
from clmap.workloads import registry
from clmap.workloads.host import host_shares
from clmap.workloads.profile import profile


@pytest.mark.parametrize("name", registry.names())
def test_a_few_groups_account_for_every_launch(name):
    workload = registry.get(name)
    for size in workload.sizes:
        groups, plan = profile(name, size), workload.plan(size)
        shares = host_shares(plan, workload.host_work)
        assert len(groups) <= 32
        assert sum(x.count for x in groups) == len(plan.launches)
        assert sum(x.count * x.host_s for x in groups) == pytest.approx(sum(x.host_s for x in shares))
        assert sum(x.count * x.copy_bytes for x in groups) == sum(x.copy_bytes for x in shares)
        items = sum(math.prod(launch.global_size) for launch in plan.launches)
        assert sum(x.count * math.prod(x.shape.global_size) for x in groups) == pytest.approx(items, rel=0.1)
        assert all(plan.launches[x.index].kernel == x.kernel.name for x in groups)


@pytest.mark.parametrize("name", registry.names())
def test_arguments_have_the_types_that_the_kernels_declare(name):
    """A driver checks only a scalar's size, so it would take an int for a float."""
    plan = registry.get(name).plan("tiny")
    for group in profile(name, "tiny"):
        passed = [type(value).__name__ for value in plan.launches[group.index].arguments]
        types = {"global": "str", "constant": "str", "image": "str", "local": "LocalMemory"}
        assert passed == [types.get(x.kind, x.element) for x in group.kernel.arguments]


def test_gemm_by_hand():
    (group,) = profile("GEMM", "Study")
    matrix_bytes = 512 * 512 * 4
    assert (group.kernel.name, group.count) == ("gemm", 1)
    assert (group.shape.global_size, group.shape.local_size) == ((512, 512), (32, 8))
    assert group.shape.scalars == {3: 1.5, 4: 0.75, 5: 512}
    assert group.shape.buffer_bytes == {0: matrix_bytes, 1: matrix_bytes, 2: matrix_bytes}
    assert (group.shape.transfer_bytes, group.copy_bytes) == (3 * matrix_bytes, 4 * matrix_bytes)


def test_a_buffer_passed_twice_is_transferred_once():
    first = profile("cg", "tiny")[0]
    assert first.shape.buffer_bytes == {0: 400, 1: 400, 2: 4}
    assert first.shape.transfer_bytes == 404


def test_launches_that_swap_buffers_are_merged():
    assert sorted(group.count for group in profile("hotspot", "large")) == [1, 1, 78]


def test_samples_sum_to_the_work_of_a_shrinking_run():
    n = 2048
    projections = [x for x in profile("gramschm", "study") if x.kernel.name == "gramschm_project"]
    columns = sum(x.count * (n - 1 - x.shape.scalars[3]) for x in projections)
    assert columns == pytest.approx(n * (n - 1) / 2, rel=0.001)

    n = 512
    updates = [x for x in profile("lu", "large") if x.kernel.name == "lu_update"]
    cells = sum(x.count * (n - 1 - x.shape.scalars[1]) ** 2 for x in updates)
    assert cells == pytest.approx((n - 1) * n * (2 * n - 1) / 6, rel=0.01)


def test_a_size_that_the_workload_lacks_is_refused():
    with pytest.raises(InputError, match=r"unknown bfs size 'study'.*tiny, small, medium, large, huge"):
        profile("bfs", "study")
