// Conjugate gradients on a tridiagonal system. Its scalars stay on the device, in `state`.

#define RESIDUAL 0
#define STEP 1
#define TURN 2

__kernel void cg_apply(__global const float *p, __global float *ap, int n)
{
    int i = get_global_id(0);
    if (i < n)
        ap[i] = 2.25f * p[i] - (i > 0 ? p[i - 1] : 0.0f) - (i < n - 1 ? p[i + 1] : 0.0f);
}

__kernel void cg_dot(__global const float *a, __global const float *b, __global float *parts,
                     __local float *sums, int n)
{
    int lane = get_local_id(0);
    float sum = 0.0f;
    for (int i = get_global_id(0); i < n; i += get_global_size(0))
        sum += a[i] * b[i];
    sums[lane] = sum;
    for (int stride = get_local_size(0) / 2; stride > 0; stride /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < stride)
            sums[lane] += sums[lane + stride];
    }
    if (lane == 0)
        parts[get_group_id(0)] = sums[0];
}

// One work-item: finishes a dot product, and derives the scalar in `slot` from it.
__kernel void cg_scalar(__global const float *parts, __global float *state, int slot, int count)
{
    float total = 0.0f;
    for (int i = 0; i < count; i++)
        total += parts[i];
    if (slot == STEP) {
        state[STEP] = state[RESIDUAL] / total;
    } else {
        state[TURN] = slot == TURN ? total / state[RESIDUAL] : 0.0f;
        state[RESIDUAL] = total;
    }
}

__kernel void cg_turn(__global float *p, __global const float *r, __global const float *state, int n)
{
    int i = get_global_id(0);
    if (i < n)
        p[i] = r[i] + state[TURN] * p[i];
}

__kernel void cg_step(__global float *x, __global float *r, __global const float *p, __global const float *ap,
                      __global const float *state, int n)
{
    int i = get_global_id(0);
    if (i < n) {
        x[i] += state[STEP] * p[i];
        r[i] -= state[STEP] * ap[i];
    }
}
