// Gravity between all pairs of bodies, a tile at a time. A body is (x, y, z, mass).

__kernel void nbody_accelerate(__global const float4 *bodies, __global float4 *velocities, __local float4 *tile,
                               float softening, float dt, int n)
{
    int i = get_global_id(0);
    int lanes = get_local_size(0);
    float3 here = bodies[i].xyz;
    float3 pull = 0.0f;
    for (int start = 0; start < n; start += lanes) {
        tile[get_local_id(0)] = bodies[start + get_local_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < lanes; k++) {
            float3 gap = tile[k].xyz - here;
            float closeness = rsqrt(dot(gap, gap) + softening);
            pull += tile[k].w * closeness * closeness * closeness * gap;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    velocities[i] += (float4)(dt * pull, 0.0f);
}

__kernel void nbody_move(__global float4 *bodies, __global const float4 *velocities, float dt)
{
    int i = get_global_id(0);
    bodies[i] += dt * velocities[i];
}
