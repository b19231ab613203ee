// Two ways to transpose a square whose side is a multiple of the tile, and a gather of its elements.

#define TILE 16

__kernel void transpose_direct(__global const float *from, __global float *to, int n)
{
    int j = get_global_id(0);
    int i = get_global_id(1);
    to[j * n + i] = from[i * n + j];
}

__kernel void transpose_tiles(__global const float *from, __global float *to, int n)
{
    __local float tile[TILE][TILE + 1]; // the spare column keeps a tile's columns in different banks
    int x = get_local_id(0), left = get_group_id(0) * TILE;
    int y = get_local_id(1), top = get_group_id(1) * TILE;
    tile[y][x] = from[(top + y) * n + left + x];
    barrier(CLK_LOCAL_MEM_FENCE);
    to[(left + y) * n + top + x] = tile[x][y];
}

__kernel void transpose_gather(__global const float *from, __global const int *picks, __global float *to)
{
    int i = get_global_id(0);
    to[i] = from[picks[i]];
}
