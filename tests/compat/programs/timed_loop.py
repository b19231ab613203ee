"""Launches a kernel in a loop. Prints the seconds and CPU seconds that it took, after two launches more.

timed_loop.py LAUNCHES [profile] [ahead]: with a profiling queue; without waiting between launches.
"""

import sys
import time

import numpy as np
import pyopencl as cl

SOURCE = """
kernel void churn(global uint *a, int turns) {
    uint x = a[get_global_id(0)];
    for (int t = 0; t < turns; t++) x = (x ^ x >> 7) * 5 + 1;
    a[get_global_id(0)] = x;
}
"""
ITEMS = 16384

context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(
    context, properties=cl.command_queue_properties.PROFILING_ENABLE if "profile" in sys.argv else 0
)
kernel = cl.Kernel(cl.Program(context, SOURCE).build(), "churn")
values = np.arange(ITEMS, dtype=np.uint32)
buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)


def loop(launches):
    started_s, used_s = time.perf_counter(), time.process_time()
    for _ in range(launches):
        kernel(queue, (ITEMS,), None, buffer, np.int32(4000))
        if "ahead" not in sys.argv:
            cl.enqueue_copy(queue, values, buffer)
    cl.enqueue_copy(queue, values, buffer)
    return time.perf_counter() - started_s, time.process_time() - used_s


# The first launches include building the kernel.
loop(2)
print(*loop(int(sys.argv[1])))
