// The distance from a query to every record, then the least in each group, for the host to finish.

typedef struct {
    float latitude, longitude;
} Place;

__kernel void nearest_distance(__global const Place *places, __global float *distances,
                               float latitude, float longitude, int n)
{
    int i = get_global_id(0);
    if (i < n) {
        float north = places[i].latitude - latitude;
        float east = places[i].longitude - longitude;
        distances[i] = sqrt(north * north + east * east);
    }
}

__kernel void nearest_least(__global const float *distances, __global float *least, __local float *best, int n)
{
    int i = get_global_id(0);
    int lane = get_local_id(0);
    best[lane] = i < n ? distances[i] : INFINITY;
    for (int stride = get_local_size(0) / 2; stride > 0; stride /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < stride)
            best[lane] = fmin(best[lane], best[lane + stride]);
    }
    if (lane == 0)
        least[get_group_id(0)] = best[0];
}
