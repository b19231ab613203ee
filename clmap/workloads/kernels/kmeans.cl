// One round of k-means: label each point, total the labels' points by chunk, and move the centres.

#define DIMENSIONS 8

__kernel void kmeans_assign(__global const float *points, __global const float *centres, __global int *labels,
                            int clusters, int n)
{
    int point = get_global_id(0);
    if (point >= n)
        return;
    float nearest = INFINITY;
    int label = 0;
    for (int cluster = 0; cluster < clusters; cluster++) {
        float squared = 0.0f;
        for (int d = 0; d < DIMENSIONS; d++) {
            float gap = points[point * DIMENSIONS + d] - centres[cluster * DIMENSIONS + d];
            squared += gap * gap;
        }
        if (squared < nearest) {
            nearest = squared;
            label = cluster;
        }
    }
    labels[point] = label;
}

// Work-item (d, chunk) owns one column of that chunk's totals. The column after the last counts the points.
__kernel void kmeans_total(__global const float *points, __global const int *labels, __global float *totals,
                           int clusters, int chunk_points)
{
    int d = get_global_id(0);
    int chunk = get_global_id(1);
    __global float *column = totals + chunk * clusters * (DIMENSIONS + 1) + d;
    for (int cluster = 0; cluster < clusters; cluster++)
        column[cluster * (DIMENSIONS + 1)] = 0.0f;
    for (int point = chunk * chunk_points; point < (chunk + 1) * chunk_points; point++)
        column[labels[point] * (DIMENSIONS + 1)] += d < DIMENSIONS ? points[point * DIMENSIONS + d] : 1.0f;
}

__kernel void kmeans_move(__global const float *totals, __global float *centres, int clusters, int chunks)
{
    int d = get_global_id(0);
    int cluster = get_global_id(1);
    float sum = 0.0f, members = 0.0f;
    for (int chunk = 0; chunk < chunks; chunk++) {
        int row = (chunk * clusters + cluster) * (DIMENSIONS + 1);
        sum += totals[row + d];
        members += totals[row + DIMENSIONS];
    }
    centres[cluster * DIMENSIONS + d] = sum / members;
}
