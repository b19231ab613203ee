// Needleman-Wunsch alignment of two sequences of n letters, one launch per anti-diagonal.

#define GAP 3

__kernel void align_borders(__global int *score, int n)
{
    int i = get_global_id(0);
    if (i <= n) {
        score[i] = -GAP * i;
        score[i * (n + 1)] = -GAP * i;
    }
}

__kernel void align_diagonal(__global const uchar *first, __global const uchar *second, __global int *score,
                             int diagonal, int top_row, int cells, int n)
{
    int cell = get_global_id(0);
    if (cell < cells) {
        int i = top_row + cell;
        int j = diagonal - i;
        int at = i * (n + 1) + j;
        int paired = score[at - n - 2] + (first[i - 1] == second[j - 1] ? 4 : -2);
        score[at] = max(paired, max(score[at - 1], score[at - n - 1]) - GAP);
    }
}
