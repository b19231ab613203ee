// For test programs that use OpenCL as any program does, through Khronos' headers and the system's loader.
#pragma once
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>

#include "check.h"

static inline void succeed(cl_int error, const char *file, int line) {
    if (error) {
        fprintf(stderr, "%s:%d: OpenCL error %d\n", file, line, error);
        _exit(1);
    }
}

#define OK(call) succeed(call, __FILE__, __LINE__)

// Calls a function whose last parameter receives the error.
#define MADE(function, ...)                                                                                  \
    ({                                                                                                       \
        cl_int made_error = CL_SUCCESS;                                                                      \
        __auto_type made = function(__VA_ARGS__, &made_error);                                               \
        OK(made_error);                                                                                      \
        made;                                                                                                \
    })

static inline cl_device_id device_of(const char *driver) {
    cl_platform_id platforms[16];
    cl_uint count = 0;
    cl_device_id device = NULL;
    OK(clGetPlatformIDs(COUNT(platforms), platforms, &count));
    for (cl_uint at = 0; at < count && !device; at++) {
        char name[256];
        OK(clGetPlatformInfo(platforms[at], CL_PLATFORM_NAME, sizeof name, name, NULL));
        if (strstr(name, driver))
            OK(clGetDeviceIDs(platforms[at], CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    }
    CHECK(device);
    return device;
}

static inline cl_program built(cl_context context, const char *source) {
    cl_program program = MADE(clCreateProgramWithSource, context, 1, &source, NULL);
    OK(clBuildProgram(program, 0, NULL, "", NULL, NULL));
    return program;
}
