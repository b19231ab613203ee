"""An unmodified pyopencl program, whose launches are in the released logs and history."""

import numpy as np
import pyopencl as cl

SOURCE = """
kernel void spin(global uint *x, int turns) {
    uint value = x[get_global_id(0)];
    for (int i = 0; i < turns; i++) value = value * 5 + (value >> 3);
    x[get_global_id(0)] = value;
}
"""

context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
spin = cl.Program(context, SOURCE).build().spin
values = np.arange(1 << 16, dtype=np.uint32)
buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
for _ in range(8):
    spin(queue, values.shape, None, buffer, np.int32(300)).wait()
cl.enqueue_copy(queue, values, buffer)
print(values.sum())
