// Finds the edges in a camera frame: grey levels, a 3x3 median, then Sobel's gradient. Borders stay zero.

__kernel void edges_grey(__global const uchar *rgb, __global uchar *grey)
{
    int i = get_global_id(0);
    grey[i] = (77 * rgb[3 * i] + 150 * rgb[3 * i + 1] + 29 * rgb[3 * i + 2]) >> 8;
}

uchar middle_of(uchar a, uchar b, uchar c)
{
    return max(min(a, b), min(max(a, b), c));
}

// Of nine values, the median is the middle of: the rows' greatest low, middle middle and least high.
__kernel void edges_median(__global const uchar *grey, __global uchar *smooth, int width, int height)
{
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x < 1 || x >= width - 1 || y < 1 || y >= height - 1)
        return;
    uchar low = 0, high = 255, middles[3];
    for (int row = 0; row < 3; row++) {
        int at = (y + row - 1) * width + x;
        uchar a = grey[at - 1], b = grey[at], c = grey[at + 1];
        low = max(low, min(min(a, b), c));
        high = min(high, max(max(a, b), c));
        middles[row] = middle_of(a, b, c);
    }
    smooth[y * width + x] = middle_of(low, middle_of(middles[0], middles[1], middles[2]), high);
}

__kernel void edges_sobel(__global const uchar *smooth, __global uchar *strength, int width, int height)
{
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x < 1 || x >= width - 1 || y < 1 || y >= height - 1)
        return;
    __global const uchar *row = smooth + y * width + x;
    __global const uchar *above = row - width, *below = row + width;
    int across = above[1] + 2 * row[1] + below[1] - above[-1] - 2 * row[-1] - below[-1];
    int down = below[-1] + 2 * below[0] + below[1] - above[-1] - 2 * above[0] - above[1];
    strength[y * width + x] = convert_uchar_sat(abs(across) + abs(down));
}
