// (A B) (C D), as three naive products. The results start as zeros.

__kernel void mm3_left(__global const float *a, __global const float *b, __global float *ab, int n)
{
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i < n && j < n)
        for (int k = 0; k < n; k++)
            ab[i * n + j] += a[i * n + k] * b[k * n + j];
}

__kernel void mm3_right(__global const float *c, __global const float *d, __global float *cd, int n)
{
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i < n && j < n)
        for (int k = 0; k < n; k++)
            cd[i * n + j] += c[i * n + k] * d[k * n + j];
}

__kernel void mm3_join(__global const float *ab, __global const float *cd, __global float *abcd, int n)
{
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i < n && j < n)
        for (int k = 0; k < n; k++)
            abcd[i * n + j] += ab[i * n + k] * cd[k * n + j];
}
