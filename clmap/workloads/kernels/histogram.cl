// Histograms of 12-bit samples. The fine one is too large for local memory; the coarse one is made there.

#define COARSE_BINS 256

__kernel void histogram_fine(__global const ushort *samples, __global uint *bins, int n)
{
    int i = get_global_id(0);
    if (i < n)
        atomic_inc(&bins[samples[i]]);
}

__kernel void histogram_coarse(__global const ushort *samples, __global uint *bins, int n)
{
    __local uint counts[COARSE_BINS];
    for (int bin = get_local_id(0); bin < COARSE_BINS; bin += get_local_size(0))
        counts[bin] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = get_global_id(0); i < n; i += get_global_size(0))
        atomic_inc(&counts[samples[i] >> 4]);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int bin = get_local_id(0); bin < COARSE_BINS; bin += get_local_size(0))
        atomic_add(&bins[bin], counts[bin]);
}
