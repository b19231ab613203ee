// An 11-point weighted stencil over one inner plane of a cube.

__kernel void conv3d(__global const float *a, __global float *b, int plane, int n)
{
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i > 0 && i < n - 1 && j > 0 && j < n - 1) {
        int at = (plane * n + i) * n + j;
        int below = at - n * n;
        int above = at + n * n;
        b[at] = 0.15f * a[below - n - 1] - 0.35f * a[below - n + 1]
              + 0.25f * a[below + n - 1] + 0.45f * a[below + n + 1]
              - 0.55f * a[at - n] + 0.85f * a[at] + 0.65f * a[at + n]
              + 0.05f * a[above - n - 1] + 0.75f * a[above - n + 1]
              - 0.95f * a[above + n - 1] + 0.30f * a[above + n + 1];
    }
}
