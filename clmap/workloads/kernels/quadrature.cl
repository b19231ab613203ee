// The area under 1 / (1 + c x^2) from 0 to 1 for many values of c, by the midpoint rule in double precision.

#pragma OPENCL EXTENSION cl_khr_fp64 : enable

__kernel void quadrature_midpoint(__global const double *curvatures, __global double *areas, int strips)
{
    int i = get_global_id(0);
    double curvature = curvatures[i], width = 1.0 / strips, sum = 0.0;
    for (int strip = 0; strip < strips; strip++) {
        double x = (strip + 0.5) * width;
        sum += 1.0 / (1.0 + curvature * x * x);
    }
    areas[i] = sum * width;
}
