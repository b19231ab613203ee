import pytest

from clmap.analysis.program import analyse
from clmap.analysis.summary import LaunchShape
from clmap.policy.models.inputs import INPUTS, launch_inputs, mean_inputs

SOURCE = """
kernel void by_rows(global const float *a, global float *out, int n) {
    int i = get_global_id(0);
    float sum = 0;
    for (int k = 0; k < n; k++) sum += a[i * n + k];
    out[i] = sum;
}
kernel void by_columns(global const float *a, global float *out, int n) {
    int i = get_global_id(0);
    float sum = 0;
    for (int k = 0; k < n; k++) sum += a[k * n + i];
    out[i] = sum;
}
kernel void nothing(void) {}
"""


def inputs_for(name, n, **host):
    sizes = {0: 4 * n * n, 1: 4 * n}
    shape = LaunchShape((n,), (64,), {2: n}, sizes, sum(sizes.values()))
    return launch_inputs(analyse(SOURCE).kernels[name], shape, **host)


def test_counts_by_hand():
    inputs = inputs_for("by_rows", 1600, host_s=0.002, copy_bytes=5000)
    assert tuple(inputs) == INPUTS
    assert (inputs["ops_float"], inputs["accesses"]) == (1600 * 1600, 1600 * 1601)
    assert (inputs["group_share"], inputs["item_share"]) == (64 / 1600, 1 / 1600)
    assert inputs["across_far"] == inputs["along_near"] == pytest.approx(1600 / 1601)
    assert inputs["host_us"] == 2005


def test_the_order_of_a_walk_decides_how_far_apart_a_lines_uses_lie():
    n = 1040
    rows, columns = inputs_for("by_rows", n), inputs_for("by_columns", n)
    lines = n * n / 16
    # Along a row a CPU uses each line 16 times in a row, and a GPU's group does the same down columns.
    assert rows["serial_steps_beyond_4k"] == pytest.approx(lines, rel=0.01)
    assert columns["lockstep_steps_beyond_4k"] == pytest.approx(lines, rel=0.01)
    assert rows["serial_jumps_beyond_4k"] == columns["lockstep_jumps_beyond_4k"] == 0
    # Down a column a CPU comes back to a line after n others: 65 KiB.
    assert columns["serial_jumps_beyond_16k"] == pytest.approx(n * n)
    assert columns["serial_jumps_beyond_256k"] == pytest.approx(lines)


def test_a_power_of_two_stride_crowds_a_cache():
    assert inputs_for("by_columns", 1024)["serial_jumps_beyond_1024k"] == pytest.approx(1024 * 1024)


def test_an_empty_launch_of_an_empty_kernel():
    inputs = launch_inputs(analyse(SOURCE).kernels["nothing"], LaunchShape((0,)))
    assert all(0 <= value < 10 for value in inputs.values())


def test_the_mean_is_weighted_by_launches():
    assert mean_inputs([({"a": 1.0}, 3), ({"a": 5.0}, 1)]) == {"a": 2.0}
