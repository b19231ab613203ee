// A few driven, damped pendulums in double precision: long dependent chains, and almost no memory.

#pragma OPENCL EXTENSION cl_khr_fp64 : enable

__kernel void pendulum_swing(__global double *angles, __global double *speeds, int steps)
{
    const double dt = 0.001;
    int i = get_global_id(0);
    double angle = angles[i], speed = speeds[i];
    for (int step = 0; step < steps; step++) {
        speed += dt * (0.25 - 0.5 * speed - 9.0 * sin(angle));
        angle += dt * speed;
    }
    angles[i] = angle;
    speeds[i] = speed;
}
