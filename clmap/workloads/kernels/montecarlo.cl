// Random walks of a price, each with its own generator. The result is the walk's mean price.

float next_uniform(uint *state)
{
    *state = *state * 1664525u + 1013904223u;
    return ((*state >> 9) + 0.5f) / 8388608.0f;
}

__kernel void montecarlo_walk(__global const uint *seeds, __global float *means, float volatility, int steps)
{
    int i = get_global_id(0);
    uint state = seeds[i];
    float log_price = 0.0f, total = 0.0f;
    for (int step = 0; step < steps; step++) {
        float radius = sqrt(-2.0f * log(next_uniform(&state)));
        log_price += volatility * radius * cos(2.0f * M_PI_F * next_uniform(&state));
        total += exp(log_price);
    }
    means[i] = total / steps;
}
