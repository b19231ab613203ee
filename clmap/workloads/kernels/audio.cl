// Filters each channel of a block of sound: a short FIR, then a resonator, which is serial in time.

// Each channel of `samples` begins with taps - 1 samples of history.
__kernel void audio_fir(__global const float *samples, __constant float *weights, __global float *filtered,
                        int taps, int length)
{
    int time = get_global_id(0);
    int channel = get_global_id(1);
    float sum = 0.0f;
    for (int tap = 0; tap < taps; tap++)
        sum += weights[tap] * samples[channel * (length + taps - 1) + time + tap];
    filtered[channel * length + time] = sum;
}

__kernel void audio_resonate(__global float *filtered, int length)
{
    __global float *channel = filtered + get_global_id(0) * length;
    float last = 0.0f, before_last = 0.0f;
    for (int time = 0; time < length; time++) {
        float now = channel[time] + 1.25f * last - 0.625f * before_last;
        channel[time] = now;
        before_last = last;
        last = now;
    }
}
