"""When equal bits in one launch may speak for all of a kernel's sums."""

import pyopencl as cl
import pytest

from clmap.analysis.build import negates_a_product
from clmap.mapper.program.devices import name_of
from clmap.mapper.program.opencl import devices_by_loader
from clmap.mapper.rehearsal.fusing import fuses_across_statements
from clmap.mapper.rehearsal.nudging import unfused
from tests import drivers

SOURCE = b"""
#define SQUARE(x) ((x) * (x))
float bell(float x) { return -SQUARE(x) + 1; }
kernel void plain(global float *a) { float p = -(a[3] * a[4]); a[0] = a[1] - a[0] * a[2] + -a[1] * a[3] + p; }
kernel void vectors(global float4 *a) { a[0] = a[1] - -(a[0] * a[2]); }
kernel void helped(global float *a) { a[0] = bell(a[0]); }
"""


@pytest.mark.parametrize(("kernel", "expected"), [("plain", False), ("vectors", True), ("helped", True)])
def test_a_negated_product_is_found_where_it_is_added_to(kernel, expected):
    assert negates_a_product(unfused(SOURCE), [], kernel) == expected


def test_a_compiler_that_fuses_across_statements_is_found():
    if not drivers.pocl().single_fp_config & cl.device_fp_config.FMA:
        pytest.skip("this CPU cannot fuse")
    device = next(d for d in devices_by_loader()[0] if name_of(d.facts).platform == drivers.POCL)
    assert [fuses_across_statements(device, flag) for flag in (b"", b"-cl-fast-relaxed-math")] == [
        False,
        True,
    ]
