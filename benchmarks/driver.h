// What the C programs here share.
#pragma once
#include <CL/cl.h>
#include <string.h>

// The device of the driver whose name holds that text, or NULL.
static cl_device_id find_device(const char *driver) {
    cl_platform_id platforms[16];
    cl_uint count = 0;
    cl_device_id device = NULL;
    clGetPlatformIDs(16, platforms, &count);
    for (cl_uint at = 0; at < count; at++) {
        char name[256];
        clGetPlatformInfo(platforms[at], CL_PLATFORM_NAME, sizeof name, name, NULL);
        if (strstr(name, driver))
            clGetDeviceIDs(platforms[at], CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    }
    return device;
}
