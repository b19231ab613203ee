// For benchmarks/auto.py: `algorithms DRIVER NAME SIZE` solves one problem on square matrices, as a small C
// program would. It enqueues its launches, reads the answer and ends. In `feedback` the host also writes
// before each launch, and reads after it.
#define CL_TARGET_OPENCL_VERSION 120
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

static const char *SOURCE =
    "#define KERNEL(name) kernel void name(global float *out, global float *a, global float *b, int n, int step)\n"
    "#define X get_global_id(0)\n"
    "#define Y get_global_id(1)\n"
    "KERNEL(multiply) {"
    "    float sum = 0;"
    "    for (int k = 0; k < n; k++) sum += a[Y * n + k] * b[k * n + X];"
    "    out[Y * n + X] = sum / n; }"
    "KERNEL(average) {"
    "    float sum = 0;"
    "    for (int k = 0; k < n; k++) sum += a[k * n + X];"
    "    out[X] = sum / n; }"
    "KERNEL(centre) { out[Y * n + X] -= a[X]; }"
    "KERNEL(pair_up) {"
    "    for (int other = X; other < n; other++) {"
    "        float sum = 0;"
    "        for (int k = 0; k < n; k++) sum += a[k * n + X] * a[k * n + other];"
    "        out[X * n + other] = out[other * n + X] = sum; } }"
    "KERNEL(measure) {"
    "    float sum = 1;"
    "    for (int k = 0; k < n; k++) sum += a[k * n + step] * a[k * n + step];"
    "    if (X == 0) out[0] = sum; }"
    "KERNEL(project) {"
    "    if (X <= step) return;"
    "    float sum = 0;"
    "    for (int k = 0; k < n; k++) sum += out[k * n + step] * out[k * n + X];"
    "    for (int k = 0; k < n; k++) out[k * n + X] -= out[k * n + step] * sum / a[0]; }"
    "KERNEL(spread) {"
    "    int at = Y * n + X;"
    "    if (X > 0 && Y > 0 && X < n - 1 && Y < n - 1)"
    "        out[at] = 0.2f * (a[at] + a[at - 1] + a[at + 1] + a[at - n] + a[at + n]); }"
    "KERNEL(eliminate) {"
    "    int column = X + step + 1, row = Y + step + 1;"
    "    if (column < n && row < n)"
    "        out[row * n + column] -= out[row * n + step] * out[step * n + column] / out[step * n + step]; }"
    "KERNEL(damp) {"
    "    float residue = 0;"
    "    for (int k = 0; k < n; k++) residue += a[k * n + X] * exp(-b[k] * b[k]);"
    "    out[X] = residue / n; }";

static cl_command_queue queue;
static cl_program program;
static cl_mem a, b, c;
static int n;
static cl_int error;

// Over that many columns and rows, rounded up to whole groups.
static void launch(cl_kernel kernel, cl_mem out, cl_mem first, cl_mem second, int step, int columns, int rows) {
    size_t group[] = {32, rows > 1 ? 8 : 1}, items[] = {(size_t)columns, (size_t)rows};
    cl_mem buffers[] = {out, first, second};
    for (cl_uint at = 0; at < 3; at++)
        error |= clSetKernelArg(kernel, at, sizeof(cl_mem), &buffers[at]);
    error |= clSetKernelArg(kernel, 3, sizeof n, &n) | clSetKernelArg(kernel, 4, sizeof step, &step);
    for (int at = 0; at < 2; at++)
        items[at] = (items[at] + group[at] - 1) / group[at] * group[at];
    error |= clEnqueueNDRangeKernel(queue, kernel, 2, NULL, items, group, 0, NULL, NULL);
}

static cl_kernel named(const char *name) { return clCreateKernel(program, name, NULL); }

// Returns the buffer that holds the answer, or NULL for a name that it does not know.
static cl_mem solve(const char *name) {
    if (!strcmp(name, "product")) {
        launch(named("multiply"), c, a, b, 0, n, n);
        return c;
    }
    if (!strcmp(name, "covariance")) {
        launch(named("average"), b, a, NULL, 0, n, 1);
        launch(named("centre"), a, b, NULL, 0, n, n);
        launch(named("pair_up"), c, a, NULL, 0, n, 1);
        return c;
    }
    if (!strcmp(name, "orthogonal")) {
        cl_kernel measure = named("measure"), project = named("project");
        for (int step = 0; step < n; step++) {
            launch(measure, b, a, NULL, step, 1, 1);
            launch(project, a, b, NULL, step, n, 1);
        }
        return a;
    }
    if (!strcmp(name, "heat")) {
        cl_kernel spread = named("spread");
        for (int step = 0; step < n / 4; step++)
            launch(spread, step % 2 ? a : b, step % 2 ? b : a, NULL, 0, n, n);
        return a;
    }
    if (!strcmp(name, "barriers")) {
        cl_kernel damp = named("damp");
        for (int step = 0; step < 4000; step++) {
            launch(damp, step % 2 ? b : c, a, step % 2 ? c : b, 0, n, 1);
            error |= clEnqueueBarrierWithWaitList(queue, 0, NULL, NULL);
        }
        return b;
    }
    if (!strcmp(name, "elimination")) {
        cl_kernel eliminate = named("eliminate");
        for (int step = 0; step < n - 1; step++)
            launch(eliminate, a, NULL, NULL, step, n - step - 1, n - step);
        return a;
    }
    if (!strcmp(name, "feedback")) {
        cl_kernel damp = named("damp");
        float *state = calloc((size_t)n, sizeof *state);
        for (int step = 0; step < 4000; step++) {
            error |= clEnqueueWriteBuffer(queue, b, CL_TRUE, 0, n * sizeof *state, state, 0, NULL, NULL);
            launch(damp, c, a, b, 0, n, 1);
            error |= clEnqueueReadBuffer(queue, c, CL_TRUE, 0, n * sizeof *state, state, 0, NULL, NULL);
        }
        free(state);
        return c;
    }
    return NULL;
}

int main(int count, char **words) {
    cl_device_id device = count == 4 ? find_device(words[1]) : NULL;
    if (!device || (n = (int)strtol(words[3], NULL, 10) / 32 * 32) <= 0)
        return 2;
    size_t cells = (size_t)n * (size_t)n, bytes = cells * sizeof(float);
    float *values = malloc(bytes);
    for (size_t at = 0; at < cells; at++)
        values[at] = (float)(at * 7919 % 1009) / 1009 + (float)(at % (size_t)(n + 1) ? 0 : n);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queue = clCreateCommandQueue(context, device, 0, NULL);
    program = clCreateProgramWithSource(context, 1, &SOURCE, NULL, NULL);
    error = clBuildProgram(program, 1, &device, "", NULL, NULL);
    cl_mem *buffers[] = {&a, &b, &c};
    for (int at = 0; at < 3; at++)
        *buffers[at] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, bytes, values, NULL);
    cl_mem answer = solve(words[2]);
    error |= clEnqueueReadBuffer(queue, answer, CL_TRUE, 0, bytes, values, 0, NULL, NULL);
    printf("%g\n", values[cells - 1]);
    free(values);
    return error != CL_SUCCESS;
}
