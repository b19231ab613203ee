"""A board with round constants, so that its costs can be worked out by hand, and launches to run on it."""

from clmap.analysis.work.totals import MemoryAccess, Work
from clmap.hardware.description import load_description

POWER_ONLY = """\
format = "clmap-platform"
version = 1
name = "toy"

[clusters.little]
cpus = [0, 1]
mhz = [500, 1000]
idle_w = 0.1
core_w = 0.2
leakage_share = 0
stalled_power_share = 1

[clusters.big]
cpus = [2, 3]
mhz = [1000, 2000]
volts = [0.6, 1.2]
idle_w = 0.8
core_w = 2
leakage_share = 0
stalled_power_share = 1

[devices.cpu]
kind = "cpu"

[devices.gpu]
kind = "gpu"
cores = 4
idle_w = 0.25
core_w = 0.5
stalled_power_share = 1
"""

_ARITHMETIC = """\
vector_lanes = 4
operation_cycles = 1
float_cycles = 1
item_cycles = 0
double_ratio = 2
division_cycles = 10
transcendental_cycles = 50
atomic_cycles = 20
barrier_cycles = 5
bandwidth_gb_s = 10
"""
_CORE = f"""\
{_ARITHMETIC}l1_kib = 32
l2_kib = 1024
tlb_entries = 512
l2_hit_cycles = 10
page_walk_cycles = 20
l2_miss_cycles = 0
l2_miss_ns = 100
streamed_line_ns = 0
"""
_GPU = f"""\
{_ARITHMETIC}nominal_mhz = 500
launch_s = 1e-3
copy_ns_per_byte = 2
open_s = 0.25
dispatch_s = 0
l2_kib = 128
conflict_bytes = 1024
resident_items = 256
saturating_items = 64
access_cycles = 1
l2_miss_ns = 0
line_cycles = 0
scattered_ratio = 1
"""
WHOLE = (
    POWER_ONLY.replace("[clusters.big]\n", f"host_cycle_ratio = 2\n{_CORE}\n[clusters.big]\n{_CORE}")
    .replace('kind = "cpu"\n', 'kind = "cpu"\nlaunch_s = 1e-8\ncopy_ns_per_byte = 0\nbuild_s = 0.5\n')
    .replace('kind = "gpu"\n', f'kind = "gpu"\n{_GPU}')
    + "\n[host]\nstall_share = 0.5\nclock_switch_s = 0.001\ncluster_switch_s = 0.002\n"
    + "\n[memory]\nline_nj = 10\n"
)


def describe(folder, text=WHOLE, name="toy.toml"):
    (folder / name).write_text(text, encoding="utf-8")
    return load_description(str(folder / name))


def work(items=2**20, accesses=(), *, group=256, active=None, imbalance=1.0, lanes=1.0, **operations):
    touched = sum({access.argument: access.footprint_bytes for access in accesses}.values())
    return Work(items, group, active or items, imbalance, operations, lanes, tuple(accesses), touched, False)


def access(count, footprint, item_strides, loop_stride=0.0, trips=1.0, kind="load", argument=0):
    return MemoryAccess("global", kind, argument, count, 4, item_strides, loop_stride, trips, footprint)


def matrix_walk(rows, row_floats, *, down_columns, columns=None):
    """A work-item for each column, or for each row, loads every element of it."""
    columns = columns or rows
    count, row_bytes = rows * columns, 4 * row_floats
    if down_columns:
        return work(columns, [access(count, 4 * count, (4, 0, 0), row_bytes, rows)])
    return work(rows, [access(count, 4 * count, (row_bytes, 0, 0), 4, columns)])
