// Bitonic sort of a power of two of keys. Each work-item orders one pair, `gap` apart.
// Runs of length `run` rise and fall in turn.

int lower_of_pair(int pair, int gap)
{
    return 2 * pair - (pair & (gap - 1));
}

// A gap too wide for one group.
__kernel void sort_far(__global uint *keys, int run, int gap)
{
    int low = lower_of_pair(get_global_id(0), gap);
    uint first = keys[low], second = keys[low + gap];
    bool rising = (low & run) == 0;
    keys[low] = rising ? min(first, second) : max(first, second);
    keys[low + gap] = rising ? max(first, second) : min(first, second);
}

// Every gap from `widest` down, in local memory.
__kernel void sort_near(__global uint *keys, __local uint *block, int run, int widest)
{
    int lane = get_local_id(0);
    int lanes = get_local_size(0);
    int start = 2 * lanes * get_group_id(0);
    block[lane] = keys[start + lane];
    block[lanes + lane] = keys[start + lanes + lane];
    for (int gap = widest; gap > 0; gap /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        int low = lower_of_pair(lane, gap);
        uint first = block[low], second = block[low + gap];
        bool rising = ((start + low) & run) == 0;
        block[low] = rising ? min(first, second) : max(first, second);
        block[low + gap] = rising ? max(first, second) : min(first, second);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    keys[start + lane] = block[lane];
    keys[start + lanes + lane] = block[lanes + lane];
}
