// y = A' (A x). Both results start as zeros.

__kernel void atax_rows(__global const float *a, __global const float *x, __global float *ax, int n)
{
    int i = get_global_id(0);
    if (i < n)
        for (int j = 0; j < n; j++)
            ax[i] += a[i * n + j] * x[j];
}

__kernel void atax_columns(__global const float *a, __global const float *ax, __global float *y, int n)
{
    int j = get_global_id(0);
    if (j < n)
        for (int i = 0; i < n; i++)
            y[j] += a[i * n + j] * ax[i];
}
