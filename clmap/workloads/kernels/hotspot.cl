// One time step of the heat in a chip whose side is a multiple of the tile. The edges are insulated.

#define TILE 8

__kernel void hotspot_step(__global const float *heat, __global const float *power, __global float *next,
                           float spread, float cooling, int n)
{
    __local float tile[TILE + 2][TILE + 2];
    int j = get_global_id(0), x = get_local_id(0) + 1;
    int i = get_global_id(1), y = get_local_id(1) + 1;
    tile[y][x] = heat[i * n + j];
    if (x == 1)
        tile[y][0] = heat[i * n + max(j - 1, 0)];
    if (x == TILE)
        tile[y][TILE + 1] = heat[i * n + min(j + 1, n - 1)];
    if (y == 1)
        tile[0][x] = heat[max(i - 1, 0) * n + j];
    if (y == TILE)
        tile[TILE + 1][x] = heat[min(i + 1, n - 1) * n + j];
    barrier(CLK_LOCAL_MEM_FENCE);
    float here = tile[y][x];
    float inflow = tile[y - 1][x] + tile[y + 1][x] + tile[y][x - 1] + tile[y][x + 1] - 4.0f * here;
    next[i * n + j] = here + power[i * n + j] + spread * inflow - cooling * here;
}
