// C = beta C + alpha (A B' + B A'), one work-item per element.

__kernel void syr2k(__global const float *a, __global const float *b, __global float *c,
                    float alpha, float beta, int n)
{
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i < n && j < n) {
        c[i * n + j] *= beta;
        for (int k = 0; k < n; k++)
            c[i * n + j] += alpha * a[i * n + k] * b[j * n + k] + alpha * b[i * n + k] * a[j * n + k];
    }
}
