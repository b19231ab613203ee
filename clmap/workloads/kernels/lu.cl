// LU factorisation in place, without pivoting. The launches shrink with the part that is left.

__kernel void lu_column(__global float *a, int k, int n)
{
    int i = k + 1 + get_global_id(0);
    if (i < n)
        a[i * n + k] /= a[k * n + k];
}

__kernel void lu_update(__global float *a, int k, int n)
{
    int j = k + 1 + get_global_id(0);
    int i = k + 1 + get_global_id(1);
    if (i < n && j < n)
        a[i * n + j] -= a[i * n + k] * a[k * n + j];
}
