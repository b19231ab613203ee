// Inclusive prefix sums: within each group, then over the groups' totals, then both together.

__kernel void scan_groups(__global const int *values, __global int *sums, __global int *totals,
                          __local int *running)
{
    int lane = get_local_id(0);
    int lanes = get_local_size(0);
    running[lane] = values[get_global_id(0)];
    for (int reach = 1; reach < lanes; reach *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        int earlier = lane >= reach ? running[lane - reach] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        running[lane] += earlier;
    }
    sums[get_global_id(0)] = running[lane];
    if (lane == lanes - 1)
        totals[get_group_id(0)] = running[lane];
}

// One work-item: replaces each total by the sum of those before it.
__kernel void scan_totals(__global int *totals, int count)
{
    int before = 0;
    for (int i = 0; i < count; i++) {
        int total = totals[i];
        totals[i] = before;
        before += total;
    }
}

__kernel void scan_offset(__global int *sums, __global const int *totals)
{
    sums[get_global_id(0)] += totals[get_group_id(0)];
}
