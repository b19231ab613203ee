// The covariances of n columns, not divided by the number of rows. Rows are n + 1 floats long.

__kernel void covar_mean(__global const float *data, __global float *mean, int n)
{
    int j = get_global_id(0);
    if (j < n) {
        mean[j] = 0.0f;
        for (int i = 0; i < n; i++)
            mean[j] += data[i * (n + 1) + j];
        mean[j] /= n;
    }
}

__kernel void covar_centre(__global float *data, __global const float *mean, int n)
{
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i < n && j < n)
        data[i * (n + 1) + j] -= mean[j];
}

__kernel void covar_products(__global const float *data, __global float *products, int n)
{
    int p = get_global_id(0);
    if (p < n) {
        for (int q = p; q < n; q++) {
            products[p * (n + 1) + q] = 0.0f;
            for (int i = 0; i < n; i++)
                products[p * (n + 1) + q] += data[i * (n + 1) + p] * data[i * (n + 1) + q];
            products[q * (n + 1) + p] = products[p * (n + 1) + q];
        }
    }
}
