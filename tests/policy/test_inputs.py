import pytest

from clmap.analysis.program import analyse
from clmap.analysis.summary import LaunchShape
from clmap.policy.models.inputs import INPUTS, launch_inputs, mean_inputs
from clmap.policy.models.work_features import WORK_FEATURES, effort_of, work_features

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


def test_combined_features_by_hand():
    inputs = {"ops_float": 4e9, "vector_width": 4, "ops_transcendental": 1e9 / 8, "host_us": 1e5}
    features = work_features(effort_of(inputs | {"group_share": 0.5, "item_share": 1 / 64}))
    # Serial: 1e9 + 64 / 8 x 1e9, on half of the cores. Lockstep: 2e9, on an eighth of the lanes.
    expected = dict.fromkeys(WORK_FEATURES, 0) | {
        "serial_share": 18 / (18 + 16),
        "kernel_effort": 16e9 / 1e5,
        "kernel_per_host": 10 * 16,
        "slow_op_share": 8 / 9,
        "serial_idleness": 2,
        "lockstep_idleness": 8,
    }
    assert features == pytest.approx(expected, rel=1e-3)


def test_walking_rows_suits_serial_order_and_columns_lockstep():
    rows, columns = (work_features(effort_of(inputs_for(name, 4096))) for name in ("by_rows", "by_columns"))
    assert rows["serial_share"] < 0.3 < 0.7 < columns["serial_share"]


def test_a_wait_on_one_side_counts_against_it_and_a_shared_one_is_the_hosts():
    effort = effort_of({"ops_float": 1e9}).after_waiting(on_host_s=0.3, off_host_s=0.1)
    assert (effort.serial_with_idling, effort.lockstep_with_idling, effort.host) == pytest.approx(
        (3e9, 1e9, 1e9)
    )
