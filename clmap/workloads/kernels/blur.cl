// A separable blur of an RGBA frame, in fixed point. The weights add up to 256.

#define RADIUS 4

__constant uint WEIGHTS[2 * RADIUS + 1] = {1, 8, 28, 56, 70, 56, 28, 8, 1};

__kernel void blur_rows(__global const uchar4 *frame, __global ushort4 *partly, int width, int height)
{
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x >= width || y >= height)
        return;
    uint4 sum = 0;
    for (int k = -RADIUS; k <= RADIUS; k++)
        sum += WEIGHTS[k + RADIUS] * convert_uint4(frame[y * width + clamp(x + k, 0, width - 1)]);
    partly[y * width + x] = convert_ushort4(sum);
}

__kernel void blur_columns(__global const ushort4 *partly, __global uchar4 *blurred, int width, int height)
{
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x >= width || y >= height)
        return;
    uint4 sum = 32768;
    for (int k = -RADIUS; k <= RADIUS; k++)
        sum += WEIGHTS[k + RADIUS] * convert_uint4(partly[clamp(y + k, 0, height - 1) * width + x]);
    blurred[y * width + x] = convert_uchar4(sum >> 16);
}
