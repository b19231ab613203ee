// Halves a picture level by level, then sums each row of the smallest.

__constant sampler_t edge = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;

__kernel void pyramid_halve(__read_only image2d_t fine, __write_only image2d_t coarse)
{
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    uint4 sum = 0;
    for (int y = -1; y < 3; y++)
        for (int x = -1; x < 3; x++)
            sum += read_imageui(fine, edge, 2 * at + (int2)(x, y));
    write_imageui(coarse, at, sum >> 4);
}

__kernel void pyramid_rows(__read_only image2d_t level, __global uint4 *sums)
{
    int y = get_global_id(0);
    uint4 sum = 0;
    for (int x = 0; x < get_image_width(level); x++)
        sum += read_imageui(level, edge, (int2)(x, y));
    sums[y] = sum;
}
