// Implicit heat diffusion, one direction at a time. Each work-item solves one line by Thomas's algorithm.

void solve(__global float *heat, __global float *factors, int first, int step, float rate, int n)
{
    float factor = 0.0f, value = 0.0f;
    for (int k = 0; k < n; k++) {
        float scale = 1.0f / (1.0f + 2.0f * rate - rate * factor);
        factors[first + k * step] = factor = rate * scale;
        heat[first + k * step] = value = (heat[first + k * step] + rate * value) * scale;
    }
    for (int k = n - 2; k >= 0; k--)
        heat[first + k * step] = value = heat[first + k * step] + factors[first + k * step] * value;
}

__kernel void diffusion_rows(__global float *heat, __global float *factors, float rate, int n)
{
    int i = get_global_id(0);
    if (i < n)
        solve(heat, factors, i * n, 1, rate, n);
}

__kernel void diffusion_columns(__global float *heat, __global float *factors, float rate, int n)
{
    int j = get_global_id(0);
    if (j < n)
        solve(heat, factors, j, n, rate, n);
}
