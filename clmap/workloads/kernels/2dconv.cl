// A 3x3 weighted stencil over the inner cells of a square.

__kernel void conv2d(__global const float *a, __global float *b, int n)
{
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i > 0 && i < n - 1 && j > 0 && j < n - 1) {
        int at = i * n + j;
        b[at] = 0.15f * a[at - n - 1] - 0.35f * a[at - n] + 0.25f * a[at - n + 1]
              + 0.45f * a[at - 1]     + 0.85f * a[at]     - 0.55f * a[at + 1]
              - 0.65f * a[at + n - 1] + 0.05f * a[at + n] + 0.75f * a[at + n + 1];
    }
}
