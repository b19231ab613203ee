// The power spectrum of a windowed signal, by Stockham's radix-2 FFT with one launch per stage.

__kernel void fft_window(__global const float *signal, __global float2 *values, int n)
{
    int i = get_global_id(0);
    values[i] = (float2)(signal[i] * (0.5f - 0.5f * cospi(2.0f * i / n)), 0.0f);
}

// Joins pairs of transforms of length `span`.
__kernel void fft_stage(__global const float2 *from, __global float2 *to, int span, int pairs)
{
    int i = get_global_id(0);
    int k = i & (span - 1);
    float angle = -M_PI_F * k / span;
    float c = cos(angle), s = sin(angle);
    float2 even = from[i], odd = from[i + pairs];
    float2 turned = (float2)(c * odd.x - s * odd.y, c * odd.y + s * odd.x);
    to[2 * i - k] = even + turned;
    to[2 * i - k + span] = even - turned;
}

__kernel void fft_power(__global const float2 *values, __global float *power)
{
    int i = get_global_id(0);
    power[i] = dot(values[i], values[i]);
}
