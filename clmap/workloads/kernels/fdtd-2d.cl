// One time step of Maxwell's equations on a square grid, driven along its first row.
// The constants are doubles, as in the measured program, so each update is done in double precision.

#pragma OPENCL EXTENSION cl_khr_fp64 : enable

__kernel void fdtd_ey(__global const float *source, __global float *ey, __global const float *hz,
                      int step, int n)
{
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i < n && j < n) {
        if (i == 0)
            ey[j] = source[step];
        else
            ey[i * n + j] -= 0.5 * (hz[i * n + j] - hz[(i - 1) * n + j]);
    }
}

__kernel void fdtd_ex(__global float *ex, __global const float *hz, int n)
{
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i < n && j > 0 && j < n)
        ex[i * n + j] -= 0.5 * (hz[i * n + j] - hz[i * n + j - 1]);
}

__kernel void fdtd_hz(__global const float *ex, __global const float *ey, __global float *hz, int n)
{
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i < n - 1 && j < n - 1)
        hz[i * n + j] -= 0.7 * (ex[i * n + j + 1] - ex[i * n + j] + ey[(i + 1) * n + j] - ey[i * n + j]);
}
