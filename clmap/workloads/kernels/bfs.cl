// Breadth-first search over a graph in compressed rows, two launches a round.

__kernel void bfs_expand(__global const int *starts, __global const int *targets, __global uchar *frontier,
                         __global const uchar *seen, __global uchar *reached, int n)
{
    int node = get_global_id(0);
    if (node < n && frontier[node]) {
        frontier[node] = 0;
        for (int edge = starts[node]; edge < starts[node + 1]; edge++) {
            int target = targets[edge];
            if (!seen[target])
                reached[target] = 1;
        }
    }
}

__kernel void bfs_advance(__global uchar *frontier, __global uchar *seen, __global uchar *reached,
                          __global int *depth, __global int *deepest, int level, int n)
{
    int node = get_global_id(0);
    if (node < n && reached[node]) {
        reached[node] = 0;
        frontier[node] = 1;
        seen[node] = 1;
        depth[node] = level;
        deepest[0] = level;
    }
}
