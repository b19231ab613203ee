"""Heat diffusion with a tiled stencil, a product through local memory, and a histogram with atomics."""

import sys

import loopy as lp
import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from loopy.version import LOOPY_USE_LANGUAGE_VERSION_2018_2  # noqa: F401

N = 48
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
random = np.random.default_rng(1)


def tiled(kernel):
    kernel = lp.split_iname(kernel, "i", 8, outer_tag="g.1", inner_tag="l.1")
    return lp.split_iname(kernel, "j", 8, outer_tag="g.0", inner_tag="l.0")


def diffuse(plate):
    step = lp.make_kernel(
        "{[i, j]: 1 <= i, j < n - 1}",
        "new[i, j] = (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1]) / 4",
        [lp.GlobalArg("old, new", np.float32, shape="n, n"), ...],
        name="diffuse",
    )
    run = tiled(step).executor(context)
    # The kernel leaves the edges alone, so each buffer must keep them through every move.
    old, new = cla.to_device(queue, plate), cla.to_device(queue, plate)
    for _ in range(9):
        run(queue, old=old, new=new)
        old, new = new, old
    return old.get()


def cube(matrix):
    product = lp.make_kernel(
        "{[i, j, k]: 0 <= i, j, k < n}", "c[i, j] = sum(k, a[i, k] * b[k, j])", name="product"
    )
    product = lp.split_iname(tiled(lp.fix_parameters(product, n=N)), "k", 8)
    product = lp.add_prefetch(product, "a", ["i_inner", "k_inner"], default_tag="l.auto")
    product = lp.add_inames_for_unused_hw_axes(product)
    run = product.executor(context)
    on_device = cla.to_device(queue, matrix)
    _, (square,) = run(queue, a=on_device, b=on_device)
    _, (result,) = run(queue, a=square, b=on_device)
    return result.get()


def histogram(values):
    count = lp.make_kernel(
        "{[i]: 0 <= i < n}",
        "bins[values[i]] = bins[values[i]] + 1 {atomic}",
        [lp.GlobalArg("bins", np.int32, shape=10, for_atomic=True), ...],
        name="count",
    )
    run = lp.split_iname(count, "i", 16, outer_tag="g.0", inner_tag="l.0").executor(context)
    bins = cla.to_device(queue, np.zeros(10, np.int32))
    for row in values:
        run(queue, bins=bins, values=cla.to_device(queue, row))
    return bins.get()


plate, matrix = random.random((N, N), np.float32), random.integers(0, 10, (N, N), np.int32)
results = {"plate": diffuse(plate), "cube": cube(matrix), "bins": histogram(matrix)}
np.testing.assert_array_equal(results["cube"], matrix @ matrix @ matrix)
np.testing.assert_array_equal(results["bins"], np.bincount(matrix.ravel()))
np.savez(sys.argv[1], **results)
