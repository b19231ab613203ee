// The kernels that an array library makes for `x = a x + b sin(x) y`: one per operator, in which a fixed
// number of work-items stride over the data.

#define FOR_EACH(i, n) for (int i = get_global_id(0); i < (n); i += get_global_size(0))

__kernel void arrays_sine(__global const float *x, __global float *result, int n)
{
    FOR_EACH(i, n)
        result[i] = sin(x[i]);
}

__kernel void arrays_multiply(__global const float *x, __global const float *y, __global float *result, int n)
{
    FOR_EACH(i, n)
        result[i] = x[i] * y[i];
}

__kernel void arrays_blend(__global float *x, __global const float *y, float a, float b, int n)
{
    FOR_EACH(i, n)
        x[i] = a * x[i] + b * y[i];
}
