// The four loops of a memory-bandwidth test, from one float to eight per work-item.

__kernel void stream_copy(__global const float *a, __global float *c)
{
    int i = get_global_id(0);
    c[i] = a[i];
}

__kernel void stream_scale(__global const float4 *c, __global float4 *b, float factor)
{
    int i = get_global_id(0);
    b[i] = factor * c[i];
}

__kernel void stream_add(__global const float *a, __global const float *b, __global float *c)
{
    int i = get_global_id(0);
    c[i] = a[i] + b[i];
}

__kernel void stream_triad(__global const float *b, __global const float *c, __global float *a, float factor)
{
    int i = get_global_id(0);
    vstore8(vload8(i, b) + factor * vload8(i, c), i, a);
}
