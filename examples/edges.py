"""Finds the edges in a picture. This is plain pyopencl, and knows nothing of clmap.

clmap run --platform odroid-xu3 --goal energy --summary examples/edges.py
"""

import os
import warnings

import numpy as np
import pyopencl as cl

SOURCE = """
__kernel void grey(__global const uchar4 *colour, __global float *out) {
    size_t i = get_global_id(0);
    out[i] = dot(convert_float4(colour[i]), (float4)(0.299f, 0.587f, 0.114f, 0.0f)) / 255.0f;
}

// Smooths noise and keeps edges: a neighbour counts for less the more that it differs.
__kernel void denoise(__global const float *in, __global float *out, int side, int radius) {
    int x = get_global_id(0), y = get_global_id(1);
    float centre = in[y * side + x], sum = 0.0f, weights = 0.0f;
    for (int dy = -radius; dy <= radius; dy++)
        for (int dx = -radius; dx <= radius; dx++) {
            float value = in[clamp(y + dy, 0, side - 1) * side + clamp(x + dx, 0, side - 1)];
            float weight = exp(-20.0f * (value - centre) * (value - centre));
            sum += weight * value;
            weights += weight;
        }
    out[y * side + x] = sum / weights;
}

__kernel void gradient(__global const float *in, __global float *out, int side) {
    int x = get_global_id(0), y = get_global_id(1);
    float across = in[y * side + min(x + 1, side - 1)] - in[y * side + max(x - 1, 0)];
    float down = in[min(y + 1, side - 1) * side + x] - in[max(y - 1, 0) * side + x];
    out[y * side + x] = sqrt(across * across + down * down);
}

__kernel void row_peaks(__global const float *in, __global float *peaks, int side) {
    int y = get_global_id(0);
    float peak = 0.0f;
    for (int x = 0; x < side; x++)
        peak = fmax(peak, in[y * side + x]);
    peaks[y] = peak;
}
"""
RADIUS = 3


def choose_device():
    if "PYOPENCL_CTX" in os.environ:
        return cl.create_some_context(interactive=False).devices[0]
    # Oclgrind, a slow simulator, lists itself first.
    devices = [device for driver in cl.get_platforms() for device in driver.get_devices()]
    return min(devices, key=lambda device: "Oclgrind" in device.name)


def find_edges(queue, picture):
    side = len(picture)
    program = cl.Program(queue.context, SOURCE).build()
    flags = cl.mem_flags
    colour = cl.Buffer(queue.context, flags.READ_ONLY | flags.COPY_HOST_PTR, hostbuf=picture)
    first, second = (cl.Buffer(queue.context, flags.READ_WRITE, 4 * side * side) for _ in range(2))
    peaks = cl.Buffer(queue.context, flags.WRITE_ONLY, 4 * side)

    program.grey(queue, (side * side,), None, colour, first)
    program.denoise(queue, (side, side), None, first, second, np.int32(side), np.int32(RADIUS))
    program.gradient(queue, (side, side), None, second, first, np.int32(side))
    program.row_peaks(queue, (side,), None, first, peaks, np.int32(side))

    result = np.empty(side, np.float32)
    cl.enqueue_copy(queue, result, peaks)
    return result


def find_edges_with_numpy(picture):
    side = len(picture)
    grey = picture[..., :3] @ [0.299, 0.587, 0.114] / 255
    padded = np.pad(grey, RADIUS, mode="edge")
    total, weights = np.zeros_like(grey), np.zeros_like(grey)
    for y, x in np.ndindex(2 * RADIUS + 1, 2 * RADIUS + 1):
        value = padded[y : y + side, x : x + side]
        weight = np.exp(-20 * (value - grey) ** 2)
        total += weight * value
        weights += weight
    smooth = np.pad(total / weights, 1, mode="edge")
    return np.hypot(smooth[1:-1, 2:] - smooth[1:-1, :-2], smooth[2:, 1:-1] - smooth[:-2, 1:-1]).max(axis=1)


def main():
    # Intel's driver comments on every build.
    warnings.simplefilter("ignore", cl.CompilerWarning)
    device = choose_device()
    side = 64 if "Oclgrind" in device.name else 768
    picture = np.random.default_rng(0).integers(0, 40, (side, side, 4), np.uint8)
    picture[side // 4 : -side // 4, side // 4 : -side // 4] += 180

    context = cl.Context([device])
    peaks = find_edges(cl.CommandQueue(context), picture)
    np.testing.assert_allclose(peaks, find_edges_with_numpy(picture), atol=1e-4)
    print(f"{np.sum(peaks > 0.3)} of {side} rows have an edge, and the result matches NumPy.")


if __name__ == "__main__":
    main()
