// Two tuned ways to multiply matrices whose side is a multiple of the tile.

#define TILE 8

__kernel void product_tiles(__global const float *a, __global const float *b, __global float *c, int n)
{
    __local float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int j = get_global_id(0), x = get_local_id(0);
    int i = get_global_id(1), y = get_local_id(1);
    float sum = 0.0f;
    for (int start = 0; start < n; start += TILE) {
        a_tile[y][x] = a[i * n + start + x];
        b_tile[y][x] = b[(start + y) * n + j];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++)
            sum += a_tile[y][k] * b_tile[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[i * n + j] = sum;
}

// Each work-item makes four neighbouring elements.
__kernel void product_vectors(__global const float4 *a, __global const float4 *b, __global float4 *c, int quads)
{
    int j = get_global_id(0);
    int i = get_global_id(1);
    float4 sum = 0.0f;
    for (int k = 0; k < quads; k++) {
        float4 row = a[i * quads + k];
        sum += row.x * b[4 * k * quads + j] + row.y * b[(4 * k + 1) * quads + j]
             + row.z * b[(4 * k + 2) * quads + j] + row.w * b[(4 * k + 3) * quads + j];
    }
    c[i * quads + j] = sum;
}
