// An ordinary OpenCL program in C, which knows nothing of clmap: y = a x + y, again and again, and then a
// sum.
//
//     cc saxpy.c -o saxpy -ldl && clmap run --platform odroid-xu3 --goal energy --summary ./saxpy
//
// It opens the OpenCL library as it runs, as many programs do, so building it needs no OpenCL headers. Give
// it a part of a driver's name to choose one.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 1 << 16, PARTS = 64, TURNS = 20 };
enum { PLATFORM_NAME = 0x0902, READ_WRITE = 1, COPY_HOST_PTR = 32 };

static const char *SOURCE = "kernel void saxpy(float a, global const float *x, global float *y) {\n"
                            "    size_t i = get_global_id(0);\n"
                            "    y[i] += a * x[i];\n"
                            "}\n"
                            "kernel void sum(global const float *y, int count, global float *sums) {\n"
                            "    float sum = 0;\n"
                            "    for (int i = get_global_id(0); i < count; i += get_global_size(0))\n"
                            "        sum += y[i];\n"
                            "    sums[get_global_id(0)] = sum;\n"
                            "}\n";

typedef void *handle;
static void *library;

// The library's function, with this result and these parameters.
#define CL(name, result, ...) ((result(*)(__VA_ARGS__))dlsym(library, #name))

static void check(int failed, const char *what) {
    if (failed) {
        fprintf(stderr, "saxpy: could not %s\n", what);
        exit(1);
    }
}

static handle find_device(const char *wanted) {
    handle platforms[16], device = NULL;
    uint32_t count = 0;
    CL(clGetPlatformIDs, int, uint32_t, handle *, uint32_t *)(16, platforms, &count);
    for (uint32_t at = 0; at < count && at < 16 && !device; at++) {
        char name[256] = "";
        CL(clGetPlatformInfo, int, handle, uint32_t, size_t, void *, size_t *)
        (platforms[at], PLATFORM_NAME, sizeof name, name, NULL);
        if (strstr(name, wanted))
            CL(clGetDeviceIDs, int, handle, uint64_t, uint32_t, handle *, uint32_t *)
        (platforms[at], 0xFFFFFFFF, 1, &device, NULL);
    }
    check(!device, "find an OpenCL device");
    return device;
}

static handle buffer(handle context, float *values, size_t count) {
    handle made = CL(clCreateBuffer, handle, handle, uint64_t, size_t, void *,
                     int *)(context, READ_WRITE | COPY_HOST_PTR, count * sizeof *values, values, NULL);
    check(!made, "make a buffer");
    return made;
}

static void set(handle kernel, uint32_t index, size_t size, const void *value) {
    check(CL(clSetKernelArg, int, handle, uint32_t, size_t, const void *)(kernel, index, size, value),
          "set an argument");
}

static void launch(handle queue, handle kernel, size_t items) {
    check(CL(clEnqueueNDRangeKernel, int, handle, handle, uint32_t, size_t *, size_t *, size_t *, uint32_t,
             handle *, handle *)(queue, kernel, 1, NULL, &items, NULL, 0, NULL, NULL),
          "launch a kernel");
}

int main(int count, char **words) {
    check(!(library = dlopen("libOpenCL.so.1", RTLD_NOW)), "open libOpenCL.so.1");
    handle device = find_device(count > 1 ? words[1] : "");
    handle context = CL(clCreateContext, handle, void *, uint32_t, handle *, void *, void *,
                        int *)(NULL, 1, &device, NULL, NULL, NULL);
    handle queue =
        CL(clCreateCommandQueue, handle, handle, handle, uint64_t, int *)(context, device, 0, NULL);
    handle program = CL(clCreateProgramWithSource, handle, handle, uint32_t, const char **, size_t *,
                        int *)(context, 1, &SOURCE, NULL, NULL);
    check(CL(clBuildProgram, int, handle, uint32_t, handle *, const char *, void *,
             void *)(program, 1, &device, "", NULL, NULL),
          "build the kernels");
    handle saxpy = CL(clCreateKernel, handle, handle, const char *, int *)(program, "saxpy", NULL);
    handle sum = CL(clCreateKernel, handle, handle, const char *, int *)(program, "sum", NULL);

    static float x[COUNT], y[COUNT], sums[PARTS];
    for (int at = 0; at < COUNT; at++)
        x[at] = (float)(at % 4);
    handle buffers[] = {buffer(context, x, COUNT), buffer(context, y, COUNT), buffer(context, sums, PARTS)};
    set(saxpy, 0, sizeof(float), &(float){0.5F});
    set(saxpy, 1, sizeof(handle), &buffers[0]);
    set(saxpy, 2, sizeof(handle), &buffers[1]);
    for (int turn = 0; turn < TURNS; turn++)
        launch(queue, saxpy, COUNT);
    set(sum, 0, sizeof(handle), &buffers[1]);
    set(sum, 1, sizeof(int), &(int){COUNT});
    set(sum, 2, sizeof(handle), &buffers[2]);
    launch(queue, sum, PARTS);
    check(CL(clEnqueueReadBuffer, int, handle, handle, uint32_t, size_t, size_t, void *, uint32_t, handle *,
             handle *)(queue, buffers[2], 1, 0, sizeof sums, sums, 0, NULL, NULL),
          "read the sums");

    double total = 0, expected = 0.5 * TURNS * 1.5 * COUNT;
    for (int at = 0; at < PARTS; at++)
        total += sums[at];
    printf("The sum is %.0f, which is %s.\n", total, total == expected ? "right" : "WRONG");
    return total != expected;
}
