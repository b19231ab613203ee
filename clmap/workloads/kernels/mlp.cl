// Inference in a two-layer network, over a batch of rows.

__kernel void mlp_dense(__global const float *rows, __global const float *weights, __global const float *bias,
                        __global float *results, int inputs, int outputs)
{
    int unit = get_global_id(0);
    int row = get_global_id(1);
    float sum = bias[unit];
    for (int k = 0; k < inputs; k++)
        sum += rows[row * inputs + k] * weights[k * outputs + unit];
    results[row * outputs + unit] = sum;
}

__kernel void mlp_activate(__global float *values)
{
    int i = get_global_id(0);
    values[i] = tanh(values[i]);
}

__kernel void mlp_softmax(__global float *scores, int classes)
{
    __global float *row = scores + get_global_id(0) * classes;
    float highest = -INFINITY, total = 0.0f;
    for (int k = 0; k < classes; k++)
        highest = fmax(highest, row[k]);
    for (int k = 0; k < classes; k++) {
        row[k] = exp(row[k] - highest);
        total += row[k];
    }
    for (int k = 0; k < classes; k++)
        row[k] /= total;
}
