// Turns a square picture about its centre. The sine and cosine are in 256ths, so every driver picks the same pixel.

__constant sampler_t edge = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;

__kernel void rotate_picture(__read_only image2d_t picture, __write_only image2d_t turned, int cosine, int sine, int n)
{
    int x = get_global_id(0), y = get_global_id(1);
    if (x < n && y < n) {
        int across = x - n / 2, down = y - n / 2;
        int2 from = (int2)((cosine * across + sine * down) >> 8, (cosine * down - sine * across) >> 8);
        write_imageui(turned, (int2)(x, y), read_imageui(picture, edge, from + n / 2));
    }
}
