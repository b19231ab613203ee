"""A context on one real driver, and a few kernels whose results are plain to work out."""

import json
import subprocess
import sys
import textwrap
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import clmap as cl
from clmap.hardware.linux.devices import find_devices
from tests import drivers

N = 1024
READ_WRITE = cl.mem_flags.READ_WRITE
create_image = getattr(cl, "create_image", cl.Image)

SOURCE = """
kernel void add(global int *a, int x) { a[get_global_id(0)] += x; }
kernel void blend(global int *out, global const int *in, int x) {
    int i = get_global_id(0);
    out[i] = out[i] * 3 + in[i] + x;
}
kernel void evens(global int *a) { if (get_global_id(0) % 2 == 0) a[get_global_id(0)] = -1; }
kernel void sneak(global const int *a) { ((global int *)a)[get_global_id(0)] += 100; }
kernel void groups(global int *a) { a[get_global_id(0)] = get_local_size(0); }
kernel void scale(global float *a, float x) { a[get_global_id(0)] *= x; }
kernel void last_bits(global int *a) { a[get_global_id(0)] = as_int(sin(a[get_global_id(0)] * 0.37f)); }
kernel void spin(global uint *a, int turns) {
    uint x = a[get_global_id(0)];
    for (int t = 0; t < turns; t++) x = (x ^ x >> 7) * 5 + 1;
    a[get_global_id(0)] = x;
}
kernel void total(global const int *a, global int *out, local int *part) {
    int l = get_local_id(0);
    part[l] = a[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (l == 0) {
        int sum = 0;
        for (int j = 0; j < get_local_size(0); j++) sum += part[j];
        out[get_group_id(0)] = sum;
    }
}
"""
NO_OTHER_KERNELS = "import tests.engine.rig; tests.engine.rig.SOURCE = 'kernel void none() {}'"
"""For `Rig.child` to run first."""


def spun(values, turns):
    values = values.astype(np.uint32)
    for _ in range(turns):
        values = (values ^ values >> 7) * np.uint32(5) + np.uint32(1)
    return values.astype(np.int32)


@cache
def _built(device):
    context = cl.Context([device])
    return context, cl.Program(context, SOURCE).build()


def device_id(device):
    return next(name for name, found in find_devices().items() if found.handle == device)


def last():
    return cl.decisions()[-1]


def read_log(path, kind="launch"):
    records = [json.loads(line) for line in path.read_text().splitlines()]
    return [record for record in records if record["type"] == kind]


class Rig:
    def __init__(self, home, other):
        self.device, self.other_device = home, other
        self.context, self.program = _built(home)
        self.queue = cl.CommandQueue(self.context)
        self.home = device_id(home)
        if other is None:
            cl.configure(platform="odroid-xu3")
        else:
            self.other = device_id(other)
            self.send_away()

    @property
    def has_doubles(self):
        return all("cl_khr_fp64" in device.extensions for device in (self.device, self.other_device))

    def link(self, sources):
        if self.device.platform.name == "rusticl":
            pytest.skip("pyopencl cannot link on rusticl, even without clmap")
        with warnings.catch_warnings(action="ignore"):
            return cl.link_program(self.context, [cl.Program(self.context, s).compile() for s in sources])

    def send_away(self):
        cl.configure(policy=f"fixed:all:{self.other}")

    def keep_home(self):
        cl.configure(policy="home")

    def kernel(self, name):
        return cl.Kernel(self.program, name)

    def build(self, source, options=None):
        return cl.Program(self.context, source).build(options)

    def buffer(self, values=None, flags=READ_WRITE):
        values = np.arange(N, dtype=np.int32) if values is None else values
        return cl.Buffer(self.context, flags | cl.mem_flags.COPY_HOST_PTR, hostbuf=values)

    def read(self, buffer, dtype=np.int32):
        values = np.empty(buffer.size // np.dtype(dtype).itemsize, dtype)
        cl.enqueue_copy(self.queue, values, buffer)
        return values

    def add(self, buffer, x=1, queue=None, **options):
        size = (buffer.size // 4,)
        return self.kernel("add")(queue or self.queue, size, None, buffer, np.int32(x), **options)

    def last_bits(self):
        """What the home driver itself makes of `arange(N)`. No two drivers' sines agree in every bit."""
        with cl.paused():
            self.kernel("last_bits")(self.queue, (N,), None, buffer := self.buffer())
        return self.read(buffer)

    def stale(self):
        """A buffer that holds `arange(N) + 1` on the other driver only."""
        buffer = self.buffer()
        self.add(buffer)
        assert last()["moved"], last()["reason"]
        return buffer

    def child(self, code, before="", **variables):
        """Runs `code` in a new process, after a preamble that makes `rig` there."""
        home = next(name for name in drivers.PAIR if drivers.named(name) == self.device)
        preamble = (
            "import numpy as np, clmap as cl\n" + textwrap.dedent(before) + "\nfrom tests import drivers\n"
            "from tests.engine.rig import *\n"
            f"rig = Rig(*drivers.pair({home!r}))\n"
        )
        return subprocess.run(
            [sys.executable, "-c", preamble + textwrap.dedent(code)],
            env=drivers.environment(self.device, **variables),
            cwd=Path(__file__).parents[2],
            capture_output=True,
            text=True,
            timeout=300,
        )
