// A = Q R by modified Gram-Schmidt, three launches for each column k. A is used up.

__kernel void gramschm_norm(__global const float *a, __global const float *q, __global float *r, int k, int n)
{
    if (get_global_id(0) == 0) {
        r[k * n + k] = 0.0f;
        for (int i = 0; i < n; i++)
            r[k * n + k] += a[i * n + k] * a[i * n + k];
        r[k * n + k] = sqrt(r[k * n + k]);
    }
}

__kernel void gramschm_scale(__global const float *a, __global float *q, __global const float *r, int k, int n)
{
    int i = get_global_id(0);
    if (i < n)
        q[i * n + k] = a[i * n + k] / r[k * n + k];
}

__kernel void gramschm_project(__global float *a, __global const float *q, __global float *r, int k, int n)
{
    int j = get_global_id(0);
    if (j > k && j < n) {
        r[k * n + j] = 0.0f;
        for (int i = 0; i < n; i++)
            r[k * n + j] += q[i * n + k] * a[i * n + j];
        for (int i = 0; i < n; i++)
            a[i * n + j] -= q[i * n + k] * r[k * n + j];
    }
}
