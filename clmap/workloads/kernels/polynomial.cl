// A Chebyshev series by Clenshaw's recurrence: little but multiply-adds, on scalars and on vectors of four.

__kernel void polynomial_scalar(__global const float *xs, __constant float *terms, __global float *ys, int count)
{
    int i = get_global_id(0);
    float x = xs[i], last = 0.0f, before_last = 0.0f;
    for (int k = count - 1; k > 0; k--) {
        float now = terms[k] + 2.0f * x * last - before_last;
        before_last = last;
        last = now;
    }
    ys[i] = terms[0] + x * last - before_last;
}

__kernel void polynomial_vector(__global const float4 *xs, __constant float *terms, __global float4 *ys,
                                int count)
{
    int i = get_global_id(0);
    float4 x = xs[i], last = 0.0f, before_last = 0.0f;
    for (int k = count - 1; k > 0; k--) {
        float4 now = terms[k] + 2.0f * x * last - before_last;
        before_last = last;
        last = now;
    }
    ys[i] = terms[0] + x * last - before_last;
}
