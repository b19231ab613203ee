// y = alpha A x + beta B x, one work-item per row. Both sums start as zeros.

__kernel void gesummv(__global const float *a, __global const float *b, __global const float *x,
                      __global float *ax, __global float *y, float alpha, float beta, int n)
{
    int i = get_global_id(0);
    if (i < n) {
        for (int j = 0; j < n; j++) {
            ax[i] += a[i * n + j] * x[j];
            y[i] += b[i * n + j] * x[j];
        }
        y[i] = alpha * ax[i] + beta * y[i];
    }
}
