"""Whether equal bits in one launch speak for all of a kernel's sums.

A launch may hide how a sum is fused, by a gain of 1 or a branch that it does not take. So the evidence of the
others counts only if the two compilers treat all alike. They do for `a * b + c` within one expression.
"""

import ctypes
import os
from collections.abc import Iterable

from clmap.analysis.build import negates_a_product
from clmap.analysis.compile.options import split_options
from clmap.analysis.summary import AnalysisError
from clmap.mapper.program import opencl
from clmap.mapper.program.binaries import Code
from clmap.mapper.program.driver_jobs import built
from clmap.mapper.program.opencl import DriverError, OpenDevice
from clmap.mapper.rehearsal.nudging import unfused

_COPY_HOST_PTR = 1 << 5
_PROBE = b"""kernel void clmap_probe(global float *clmap_a) {
    float clmap_product = clmap_a[0] * clmap_a[1];
    clmap_a[0] = clmap_product + clmap_a[2];
}"""
_OPERANDS = 1 + 2**-12, 1 + 2**-12, -1 - 2**-11
"""These give 0 unless they are fused."""


def fuses_by_one_rule(devices: Iterable[OpenDevice], code: Code, kernel: str) -> bool:
    try:
        if any(fuses_across_statements(device, code.options) for device in devices):
            return False
        return not negates_a_product(unfused(code.source), split_options(os.fsdecode(code.options)), kernel)
    except (AnalysisError, DriverError):
        return False


def fuses_across_statements(device: OpenDevice, options: bytes) -> bool:
    """Such a compiler's choice depends on the code around each sum."""
    floats = ctypes.c_float * len(_OPERANDS)
    given, size = floats(*_OPERANDS), ctypes.sizeof(floats)
    buffer = device.buffer(size, opencl.READ_WRITE | _COPY_HOST_PTR, ctypes.cast(given, ctypes.c_void_p))
    device.run(built(device, Code(_PROBE, options)), b"clmap_probe", buffer)
    return any(ctypes.string_at(device.map(buffer, size), ctypes.sizeof(ctypes.c_float)))
