// Many knapsacks, each filled by one work-item in its own row of a table. They share the weights of the goods.

__kernel void knapsack_fill(__global const int *worth, __global int *best, int goods, int capacity, int n)
{
    int sack = get_global_id(0);
    if (sack >= n)
        return;
    __global int *row = best + sack * capacity;
    for (int good = 0; good < goods; good++) {
        int weight = 1 + good % 7, gain = worth[sack * goods + good];
        for (int room = capacity - 1; room >= weight; room--)
            row[room] = max(row[room], row[room - weight] + gain);
    }
}
