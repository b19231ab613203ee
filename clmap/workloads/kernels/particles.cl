// A particle filter that follows a bright spot in an image. It works in integers, so resampling is exact.

#define RADIUS 2

uint scramble(uint x)
{
    x = (x ^ (x >> 15)) * 0x9e3779b1u;
    x = (x ^ (x >> 13)) * 0x85ebca6bu;
    return x ^ (x >> 16);
}

__kernel void particles_weigh(__global const uchar *image, __global int2 *places, __global uint *weights,
                              int frame, int side, int n)
{
    int i = get_global_id(0);
    if (i >= n)
        return;
    uint noise = scramble(frame * n + i);
    int2 jitter = (int2)(noise % 7, (noise >> 8) % 7) - 3;
    // The bounds are vectors because Oclgrind gets clamp wrong with scalar ones.
    int2 place = clamp(places[i] + jitter, (int2)RADIUS, (int2)(side - 1 - RADIUS));
    uint light = 0;
    for (int dy = -RADIUS; dy <= RADIUS; dy++)
        for (int dx = -RADIUS; dx <= RADIUS; dx++)
            light += image[(place.y + dy) * side + place.x + dx];
    places[i] = place;
    weights[i] = 1 + light / 32;
}

// One work-item.
__kernel void particles_accumulate(__global const uint *weights, __global uint *running, int n)
{
    uint total = 0;
    for (int i = 0; i < n; i++) {
        total += weights[i];
        running[i] = total;
    }
}

__kernel void particles_resample(__global const uint *running, __global const int2 *places,
                                 __global int2 *survivors, int n)
{
    int i = get_global_id(0);
    if (i >= n)
        return;
    uint mark = (ulong)running[n - 1] * i / n;
    int low = 0, high = n - 1;
    while (low < high) {
        int middle = (low + high) / 2;
        if (running[middle] > mark)
            high = middle;
        else
            low = middle + 1;
    }
    survivors[i] = places[low];
}
