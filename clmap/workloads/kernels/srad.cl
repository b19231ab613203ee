// Speckle-reducing anisotropic diffusion: smooths an ultrasound image, except across its edges.

__kernel void srad_expand(__global float *image)
{
    int i = get_global_id(0);
    image[i] = exp(image[i]);
}

// The slopes are towards north, south, west and east.
__kernel void srad_conductance(__global const float *image, __global float4 *slopes,
                               __global float *conductance, float speckle, int n)
{
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i >= n || j >= n)
        return;
    float here = image[i * n + j];
    float4 slope = (float4)(image[max(i - 1, 0) * n + j], image[min(i + 1, n - 1) * n + j],
                            image[i * n + max(j - 1, 0)], image[i * n + min(j + 1, n - 1)]) - here;
    float gradient = dot(slope, slope) / (here * here);
    float laplacian = (slope.x + slope.y + slope.z + slope.w) / here;
    float level = 1.0f + 0.25f * laplacian;
    float variation = (0.5f * gradient - laplacian * laplacian / 16.0f) / (level * level);
    float resistance = 1.0f + (variation - speckle) / (speckle * (1.0f + speckle));
    slopes[i * n + j] = slope;
    conductance[i * n + j] = fmin(1.0f / resistance, 1.0f);
}

__kernel void srad_diffuse(__global float *image, __global const float4 *slopes,
                           __global const float *conductance, float rate, int n)
{
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i >= n || j >= n)
        return;
    float4 slope = slopes[i * n + j];
    image[i * n + j] += rate * (conductance[i * n + j] * (slope.x + slope.z)
                                + conductance[min(i + 1, n - 1) * n + j] * slope.y
                                + conductance[i * n + min(j + 1, n - 1)] * slope.w);
}
