// The correlations of n columns. Rows are n + 1 floats long.

__kernel void corr_mean(__global const float *data, __global float *mean, int n)
{
    int j = get_global_id(0);
    if (j < n) {
        mean[j] = 0.0f;
        for (int i = 0; i < n; i++)
            mean[j] += data[i * (n + 1) + j];
        mean[j] /= n;
    }
}

__kernel void corr_spread(__global const float *data, __global const float *mean,
                          __global float *spread, int n)
{
    int j = get_global_id(0);
    if (j < n) {
        spread[j] = 0.0f;
        for (int i = 0; i < n; i++) {
            float offset = data[i * (n + 1) + j] - mean[j];
            spread[j] += offset * offset;
        }
        spread[j] = sqrt(spread[j] / n);
    }
}

__kernel void corr_standardise(__global float *data, __global const float *mean,
                               __global const float *spread, int n)
{
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i < n && j < n) {
        data[i * (n + 1) + j] -= mean[j];
        data[i * (n + 1) + j] /= sqrt((float)n) * spread[j];
    }
}

__kernel void corr_products(__global const float *data, __global float *products, int n)
{
    int p = get_global_id(0);
    if (p < n) {
        products[p * (n + 1) + p] = 1.0f;
        for (int q = p + 1; q < n; q++) {
            products[p * (n + 1) + q] = 0.0f;
            for (int i = 0; i < n; i++)
                products[p * (n + 1) + q] += data[i * (n + 1) + p] * data[i * (n + 1) + q];
            products[q * (n + 1) + p] = products[p * (n + 1) + q];
        }
    }
}
