// The electric potential on one plane of a grid. An atom is (x, y, z, charge).

__kernel void coulomb_potential(__constant float4 *atoms, __global float *potential, float spacing,
                                int atom_count, int n)
{
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i >= n || j >= n)
        return;
    float sum = 0.0f;
    for (int k = 0; k < atom_count; k++) {
        float4 atom = atoms[k];
        float dx = atom.x - j * spacing;
        float dy = atom.y - i * spacing;
        sum += atom.w * rsqrt(dx * dx + dy * dy + atom.z * atom.z);
    }
    potential[i * n + j] = sum;
}
