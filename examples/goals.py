"""One kernel gets different configurations for different goals and sizes, on a simulated Odroid-XU3.

python examples/goals.py
"""

import os
import warnings

import numpy as np

import clmap as cl

SOURCE = """
__kernel void potential(__global const float2 *points, __global float *out, int count) {
    float2 here = points[get_global_id(0)];
    float sum = 0.0f;
    for (int j = 0; j < count; j++) {
        float2 gap = points[j] - here;
        sum += rsqrt(dot(gap, gap) + 0.01f);
    }
    out[get_global_id(0)] = sum;
}
"""


def potential(queue, kernel, points):
    flags = cl.mem_flags
    result = np.empty(len(points), np.float32)
    given = cl.Buffer(queue.context, flags.READ_ONLY | flags.COPY_HOST_PTR, hostbuf=points)
    out = cl.Buffer(queue.context, flags.WRITE_ONLY, result.nbytes)
    kernel(queue, result.shape, None, given, out, np.int32(len(points)))
    cl.enqueue_copy(queue, result, out)
    return result


def potential_with_numpy(points):
    return [np.sum((((points - here) ** 2).sum(axis=1) + 0.01) ** -0.5) for here in points.astype(float)]


def main():
    cl.configure(platform="odroid-xu3")
    # Intel's driver comments on every build.
    warnings.simplefilter("ignore", cl.CompilerWarning)
    # Oclgrind, a slow simulator, lists itself first.
    device = min((x for driver in cl.get_platforms() for x in driver.get_devices()), key=is_slow)
    context = (
        cl.create_some_context(interactive=False) if "PYOPENCL_CTX" in os.environ else cl.Context([device])
    )
    queue = cl.CommandQueue(context)
    kernel = cl.Program(context, SOURCE).build().potential

    print(f"{'points':>6}  {'goal':8} {'configuration':24} simulated time and energy")
    for count in (16, 512 if is_slow(queue.device) else 4096):
        points = np.random.default_rng(0).random((count, 2), np.float32)
        expected = potential_with_numpy(points)
        for goal in ("runtime", "energy", "edp"):
            with cl.goal(goal):
                np.testing.assert_allclose(potential(queue, kernel, points), expected, rtol=1e-4)
            last = cl.decisions()[-1]
            cost = f"{1e3 * last.time_s:8.3f} ms {1e3 * last.energy_j:8.3f} mJ"
            print(f"{count:6}  {goal:8} {last.config:24} {cost}")
    print("Every result matches NumPy.")


def is_slow(device):
    return "Oclgrind" in device.name


if __name__ == "__main__":
    main()
