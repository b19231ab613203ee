// Develops a photograph: a bilateral filter, which smooths noise but not edges, then a tone curve.

__kernel void photo_denoise(__global const float *raw, __global float *clean, float sharpness, int radius, int n)
{
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x < radius || x >= n - radius || y < radius || y >= n - radius)
        return;
    float here = raw[y * n + x], sum = 0.0f, total_weight = 0.0f;
    for (int dy = -radius; dy <= radius; dy++) {
        for (int dx = -radius; dx <= radius; dx++) {
            float there = raw[(y + dy) * n + x + dx];
            float weight = exp(-0.25f * (dx * dx + dy * dy) - sharpness * (there - here) * (there - here));
            sum += weight * there;
            total_weight += weight;
        }
    }
    clean[y * n + x] = sum / total_weight;
}

__kernel void photo_tone(__global float *clean, float exposure, float gamma)
{
    int i = get_global_id(0);
    clean[i] = pow(log(1.0f + exposure * clean[i]) / log(1.0f + exposure), gamma);
}
