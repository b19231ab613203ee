// Escape times of the Mandelbrot set. Neighbouring work-items can take very different numbers of turns.

// The iteration is chaotic: a fused multiply-add would change which turn a point escapes on.
#pragma OPENCL FP_CONTRACT OFF

__kernel void mandelbrot_escape(__global int *turns, float spacing, int limit, int n)
{
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i >= n || j >= n)
        return;
    float cx = j * spacing - 2.125f, cy = i * spacing - 1.5f;
    float x = 0.0f, y = 0.0f;
    int turn = 0;
    while (turn < limit && x * x + y * y < 4.0f) {
        float next_x = x * x - y * y + cx;
        y = 2.0f * x * y + cy;
        x = next_x;
        turn++;
    }
    turns[i * n + j] = turn;
}
