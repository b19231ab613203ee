// Floyd-Warshall: shortens every path that gains by going through one node.

__kernel void floyd_relax(__global int *distance, int through, int n)
{
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i < n && j < n) {
        int detour = distance[i * n + through] + distance[through * n + j];
        if (detour < distance[i * n + j])
            distance[i * n + j] = detour;
    }
}
