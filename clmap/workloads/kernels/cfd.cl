// Euler's equations in 2-D on an unstructured mesh, with Rusanov fluxes.
// A cell holds density, two momenta and energy; each of the four is an array of n.

#define FACES 4
#define GAMMA 1.4f

float4 cell_at(__global const float *cells, int i, int n)
{
    return (float4)(cells[i], cells[n + i], cells[2 * n + i], cells[3 * n + i]);
}

float pressure_of(float4 cell)
{
    return (GAMMA - 1.0f) * (cell.w - 0.5f * (cell.y * cell.y + cell.z * cell.z) / cell.x);
}

float wave_speed(float4 cell)
{
    return sqrt(cell.y * cell.y + cell.z * cell.z) / cell.x + sqrt(GAMMA * pressure_of(cell) / cell.x);
}

float4 flux_across(float4 cell, float2 normal)
{
    float speed = dot(cell.yz, normal) / cell.x;
    return speed * cell + pressure_of(cell) * (float4)(0.0f, normal, speed);
}

__kernel void cfd_time_step(__global const float *cells, __global float *time_steps, float courant, int n)
{
    int i = get_global_id(0);
    if (i < n)
        time_steps[i] = courant / wave_speed(cell_at(cells, i, n));
}

__kernel void cfd_flux(__global const float *cells, __global const int *neighbours,
                       __global const float2 *normals, __global float *outflow, int n)
{
    int i = get_global_id(0);
    if (i >= n)
        return;
    float4 here = cell_at(cells, i, n);
    float4 total = 0.0f;
    for (int face = 0; face < FACES; face++) {
        float2 normal = normals[face * n + i];
        int other = neighbours[face * n + i];
        if (other < 0) {
            total.yz += pressure_of(here) * normal; // a wall
        } else {
            float4 there = cell_at(cells, other, n);
            float damping = fmax(wave_speed(here), wave_speed(there)) * length(normal);
            total += 0.5f * (flux_across(here, normal) + flux_across(there, normal) - damping * (there - here));
        }
    }
    outflow[i] = total.x;
    outflow[n + i] = total.y;
    outflow[2 * n + i] = total.z;
    outflow[3 * n + i] = total.w;
}

__kernel void cfd_advance(__global float *cells, __global const float *outflow,
                          __global const float *time_steps, int n)
{
    int i = get_global_id(0);
    if (i < n)
        for (int part = 0; part < 4; part++)
            cells[part * n + i] -= time_steps[i] * outflow[part * n + i];
}
