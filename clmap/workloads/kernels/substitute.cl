// Forward substitution with a lower triangle, for n right-hand sides. Each work-item owns one column.

__kernel void substitute_forward(__global const float *lower, __global float *sides, int n)
{
    int j = get_global_id(0);
    if (j >= n)
        return;
    for (int i = 0; i < n; i++) {
        float rest = sides[i * n + j];
        for (int k = 0; k < i; k++)
            rest -= lower[i * n + k] * sides[k * n + j];
        sides[i * n + j] = rest / lower[i * n + i];
    }
}
