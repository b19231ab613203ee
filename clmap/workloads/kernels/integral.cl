// A summed-area table: running sums along each row, then down each column. Then the sum of every 8x8 box.

__kernel void integral_rows(__global const uchar *grey, __global uint *sums, int n)
{
    int y = get_global_id(0);
    uint sum = 0;
    for (int x = 0; x < n; x++)
        sums[y * n + x] = sum += grey[y * n + x];
}

__kernel void integral_columns(__global uint *sums, int n)
{
    int x = get_global_id(0);
    uint sum = 0;
    for (int y = 0; y < n; y++)
        sums[y * n + x] = sum += sums[y * n + x];
}

__kernel void integral_boxes(__global const uint *sums, __global ushort *boxes, int n)
{
    int x = get_global_id(0), y = get_global_id(1);
    if (x < n - 8 && y < n - 8) {
        int at = y * n + x;
        boxes[at] = sums[at + 8 * n + 8] - sums[at + 8 * n] - sums[at + 8] + sums[at];
    }
}
