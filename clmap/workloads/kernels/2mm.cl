// (A B) C, as two naive products. The results start as zeros.

__kernel void mm2_first(__global const float *a, __global const float *b, __global float *ab, int n)
{
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i < n && j < n)
        for (int k = 0; k < n; k++)
            ab[i * n + j] += a[i * n + k] * b[k * n + j];
}

__kernel void mm2_second(__global const float *ab, __global const float *c, __global float *abc, int n)
{
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i < n && j < n)
        for (int k = 0; k < n; k++)
            abc[i * n + j] += ab[i * n + k] * c[k * n + j];
}
