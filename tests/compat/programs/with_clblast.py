"""pyopencl's kernels take turns with those of CLBlast, a C library that is given raw handles."""

import sys
from ctypes import CDLL, byref, c_float, c_size_t, c_void_p
from ctypes.util import find_library

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

N = 1000
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
# It brings the system's loader, and never asks that for the drivers.
clblast = CDLL(find_library("clblast"))


def axpy(alpha, x, y):
    def vector(array):
        return c_void_p(array.data.int_ptr), c_size_t(0), c_size_t(1)

    handle = c_void_p(queue.int_ptr)
    assert clblast.CLBlastSaxpy(c_size_t(N), c_float(alpha), *vector(x), *vector(y), byref(handle), None) == 0


expected = np.arange(N, dtype=np.float32)
total = cla.to_device(queue, expected)
for turn in range(4):
    total = total + 1
    step = total * 2
    axpy(3, step, total)
    total += turn
    expected = (expected + 1) * 7 + turn

np.testing.assert_array_equal(total.get(), expected)
np.savez(sys.argv[1], total=total.get())
