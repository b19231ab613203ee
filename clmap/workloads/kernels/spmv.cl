// z = B (A x), for A in compressed rows of uneven length and B in padded columns (ELLPACK).

__kernel void spmv_csr(__global const int *starts, __global const int *columns, __global const float *values,
                       __global const float *x, __global float *y, int n)
{
    int row = get_global_id(0);
    if (row < n) {
        float sum = 0.0f;
        for (int entry = starts[row]; entry < starts[row + 1]; entry++)
            sum += values[entry] * x[columns[entry]];
        y[row] = sum;
    }
}

__kernel void spmv_ell(__global const int *columns, __global const float *values, __global const float *x,
                       __global float *y, int width, int n)
{
    int row = get_global_id(0);
    if (row < n) {
        float sum = 0.0f;
        for (int k = 0; k < width; k++)
            sum += values[k * n + row] * x[columns[k * n + row]];
        y[row] = sum;
    }
}
