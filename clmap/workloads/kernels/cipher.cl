// Encrypts 64-bit blocks with XTEA, then takes the CRC-32 of each packet of the result. Integers only.

__kernel void cipher_encrypt(__global uint2 *blocks, __constant uint *key, int rounds)
{
    int i = get_global_id(0);
    uint left = blocks[i].x, right = blocks[i].y, sum = 0;
    for (int turn = 0; turn < rounds; turn++) {
        left += (((right << 4) ^ (right >> 5)) + right) ^ (sum + key[sum & 3]);
        sum += 0x9e3779b9u;
        right += (((left << 4) ^ (left >> 5)) + left) ^ (sum + key[(sum >> 11) & 3]);
    }
    blocks[i] = (uint2)(left, right);
}

__kernel void cipher_crc_table(__global uint *table)
{
    uint entry = get_global_id(0);
    for (int bit = 0; bit < 8; bit++)
        entry = (entry >> 1) ^ (entry & 1 ? 0xedb88320u : 0);
    table[get_global_id(0)] = entry;
}

__kernel void cipher_checksum(__global const uchar *bytes, __global const uint *table,
                              __global uint *checksums, int packet_bytes)
{
    int packet = get_global_id(0);
    uint crc = ~0u;
    for (int k = 0; k < packet_bytes; k++)
        crc = (crc >> 8) ^ table[(crc ^ bytes[packet * packet_bytes + k]) & 255];
    checksums[packet] = ~crc;
}
