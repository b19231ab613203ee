// The Q matrix of MRI reconstruction from samples off a grid: a Fourier sum at every voxel.

__kernel void mriq_strength(__global const float2 *phi, __global float *strengths)
{
    int k = get_global_id(0);
    strengths[k] = phi[k].x * phi[k].x + phi[k].y * phi[k].y;
}

// `waves` holds three frequencies per sample; `voxels` holds all x, then all y, then all z.
__kernel void mriq_sum(__constant float *waves, __global const float *strengths, __global const float *voxels,
                       __global float *real, __global float *imaginary, int samples, int n)
{
    int i = get_global_id(0);
    if (i >= n)
        return;
    float x = voxels[i], y = voxels[n + i], z = voxels[2 * n + i];
    float re = 0.0f, im = 0.0f;
    for (int k = 0; k < samples; k++) {
        float phase = 2.0f * M_PI_F * (waves[3 * k] * x + waves[3 * k + 1] * y + waves[3 * k + 2] * z);
        re += strengths[k] * cos(phase);
        im += strengths[k] * sin(phase);
    }
    real[i] = re;
    imaginary[i] = im;
}
