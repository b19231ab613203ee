// Block matching for a video encoder. The earlier frame is wider and taller by SHIFTS - 1 pixels.

#define BLOCK 8
#define SHIFTS 4

// The sum of absolute differences of one block at one shift.
__kernel void motion_compare(__global const uchar *frame, __global const uchar *earlier, __global uint *errors,
                             int blocks)
{
    int shift = get_global_id(0);
    int column = get_global_id(1);
    int row = get_global_id(2);
    int width = blocks * BLOCK;
    uint error = 0;
    for (int y = row * BLOCK; y < (row + 1) * BLOCK; y++) {
        int moved = (y + shift / SHIFTS) * (width + SHIFTS - 1) + shift % SHIFTS;
        for (int x = column * BLOCK; x < (column + 1) * BLOCK; x++)
            error += abs_diff(frame[y * width + x], earlier[moved + x]);
    }
    errors[(row * blocks + column) * SHIFTS * SHIFTS + shift] = error;
}

__kernel void motion_choose(__global const uint *errors, __global uchar *shifts)
{
    int block = get_global_id(0);
    uint least = UINT_MAX;
    uchar best = 0;
    for (int shift = 0; shift < SHIFTS * SHIFTS; shift++) {
        uint error = errors[block * SHIFTS * SHIFTS + shift];
        if (error < least) {
            least = error;
            best = shift;
        }
    }
    shifts[block] = best;
}
