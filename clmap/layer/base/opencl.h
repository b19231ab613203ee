// The part of OpenCL's host interface that the layer uses. No wheel ships the real headers, so it is declared
// here, and a test compares it with them.
#pragma once
#include <stddef.h>
#include <stdint.h>

#ifndef __OPENCL_CL_H
typedef int32_t cl_int;
typedef uint32_t cl_uint, cl_bool;
typedef uint64_t cl_ulong, cl_bitfield;
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_sampler *cl_sampler;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;

typedef struct {
    cl_uint image_channel_order, image_channel_data_type;
} cl_image_format;

typedef struct {
    cl_uint image_type;
    size_t image_width, image_height, image_depth, image_array_size, image_row_pitch, image_slice_pitch;
    cl_uint num_mip_levels, num_samples;
    cl_mem buffer;
} cl_image_desc;

typedef struct {
    size_t origin, size;
} cl_buffer_region;

enum {
    CL_SUCCESS = 0,
    CL_OUT_OF_RESOURCES = -5,
    CL_OUT_OF_HOST_MEMORY = -6,
    CL_PROFILING_INFO_NOT_AVAILABLE = -7,
    CL_BUILD_PROGRAM_FAILURE = -11,
    CL_COMPILE_PROGRAM_FAILURE = -15,
    CL_INVALID_VALUE = -30,
    CL_INVALID_EVENT = -58,
    CL_INVALID_OPERATION = -59,

    CL_FALSE = 0,
    CL_TRUE = 1,
    CL_COMPLETE = 0,
    CL_RUNNING = 1,
    CL_QUEUED = 3,

    CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE = 1 << 0,
    CL_QUEUE_PROFILING_ENABLE = 1 << 1,
    CL_DEVICE_TYPE_CPU = 1 << 1,
    CL_MEM_READ_WRITE = 1 << 0,
    CL_MEM_USE_HOST_PTR = 1 << 3,
    CL_MEM_COPY_HOST_PTR = 1 << 5,
    CL_MEM_HOST_WRITE_ONLY = 1 << 7,
    CL_MEM_HOST_READ_ONLY = 1 << 8,
    CL_MEM_HOST_NO_ACCESS = 1 << 9,
    CL_MAP_READ = 1 << 0,
    CL_MAP_WRITE = 1 << 1,
    CL_MAP_WRITE_INVALIDATE_REGION = 1 << 2,

    CL_PLATFORM_VERSION = 0x0901,
    CL_PLATFORM_NAME = 0x0902,
    CL_PLATFORM_VENDOR = 0x0903,
    CL_PLATFORM_EXTENSIONS = 0x0904,
    CL_PLATFORM_ICD_SUFFIX_KHR = 0x0920,
    CL_DEVICE_TYPE = 0x1000,
    CL_DEVICE_NAME = 0x102B,
    CL_DEVICE_VENDOR = 0x102C,
    CL_DEVICE_VERSION = 0x102F,
    CL_DEVICE_PLATFORM = 0x1031,
    CL_CONTEXT_DEVICES = 0x1081,
    CL_CONTEXT_PLATFORM = 0x1084,
    CL_QUEUE_DEVICE = 0x1091,
    CL_QUEUE_PROPERTIES = 0x1093,
    CL_MEM_OBJECT_IMAGE2D = 0x10F1,
    CL_MEM_OBJECT_IMAGE3D = 0x10F2,
    CL_MEM_OBJECT_IMAGE2D_ARRAY = 0x10F3,
    CL_MEM_OBJECT_IMAGE1D = 0x10F4,
    CL_MEM_OBJECT_IMAGE1D_BUFFER = 0x10F6,
    CL_MEM_HOST_PTR = 0x1103,
    CL_MEM_MAP_COUNT = 0x1104,
    CL_IMAGE_ELEMENT_SIZE = 0x1111,
    CL_IMAGE_ROW_PITCH = 0x1112,
    CL_SAMPLER_NORMALIZED_COORDS = 0x1152,
    CL_SAMPLER_ADDRESSING_MODE = 0x1153,
    CL_SAMPLER_FILTER_MODE = 0x1154,
    CL_PROGRAM_SOURCE = 0x1164,
    CL_PROGRAM_BINARY_SIZES = 0x1165,
    CL_PROGRAM_BINARIES = 0x1166,
    CL_KERNEL_FUNCTION_NAME = 0x1190,
    CL_KERNEL_NUM_ARGS = 0x1191,
    CL_KERNEL_WORK_GROUP_SIZE = 0x11B0,
    CL_KERNEL_LOCAL_MEM_SIZE = 0x11B2,
    CL_EVENT_COMMAND_QUEUE = 0x11D0,
    CL_EVENT_COMMAND_TYPE = 0x11D1,
    CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11D3,
    CL_EVENT_CONTEXT = 0x11D4,
    CL_COMMAND_NDRANGE_KERNEL = 0x11F0,
    CL_COMMAND_TASK = 0x11F1,
    CL_COMMAND_READ_BUFFER = 0x11F3,
    CL_COMMAND_WRITE_BUFFER = 0x11F4,
    CL_COMMAND_COPY_BUFFER = 0x11F5,
    CL_COMMAND_FILL_BUFFER = 0x1207,
    CL_BUFFER_CREATE_TYPE_REGION = 0x1220,
    CL_PROFILING_COMMAND_QUEUED = 0x1280,
    CL_PROFILING_COMMAND_START = 0x1282,
    CL_PROFILING_COMMAND_END = 0x1283,
    CL_PROFILING_COMMAND_COMPLETE = 0x1284,

    CL_LAYER_API_VERSION = 0x4240,
    CL_LAYER_NAME = 0x4241,
    CL_LAYER_API_VERSION_100 = 100,
};
#define CL_DEVICE_TYPE_ALL 0xFFFFFFFF
#endif

typedef void (*context_callback)(const char *, const void *, size_t, void *);
typedef void (*program_callback)(cl_program, void *);
typedef void (*event_callback)(cl_event, cl_int, void *);
typedef void (*memory_callback)(cl_mem, void *);
typedef void (*svm_callback)(cl_command_queue, cl_uint, void **, void *);
typedef void (*native_kernel)(void *);

#define SIZES const size_t *
#define INFO cl_uint, size_t, void *, size_t *
#define WAITS cl_uint, const cl_event *, cl_event *

struct dispatch {
// NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration's parts cannot have them.
#define USED(name, result, parameters) result(*name) parameters;
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define OTHER(name) void (*name)(void);
#include "base/functions.h"
#undef USED
#undef OTHER
};

enum { DISPATCH_ENTRIES = sizeof(struct dispatch) / sizeof(void *) };

#define EXPORTED __attribute__((visibility("default")))
