// A layer between clmap's and the drivers, which makes them act as drivers that we lack. Its variables:
//
//   BELOW_PROGRAM   the name of the program to act in; it stands aside in the mapper's workers
//   BELOW_TARGET    a part of the name of the driver that launches move to
//   BELOW_LAZY      if set, no queue of any driver starts a command before it is flushed, as on a Mali
//   BELOW_FAIL      a function that fails on the target, at every BELOW_EVERY-th call
//                   or `running`, for kernels that the target accepts and then fails, as a GPU can
//   BELOW_LATE      if set, such a kernel fails only after later commands have been enqueued
//   BELOW_REPORT    a file for three counts: kernels run at home, kernels run on the target, calls failed
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "program.h"

#include <CL/cl_layer.h>

static cl_icd_dispatch next, table;
static const char *failing;
static unsigned every = 1;
static bool is_lazy;
static _Atomic unsigned kernels[2], failures;

// Each object starts with its driver's dispatch table.
static bool is_target(const void *object) {
    static _Atomic(void *) target;
    cl_platform_id platforms[16];
    cl_uint count = 0;
    if (!target)
        OK(next.clGetPlatformIDs(COUNT(platforms), platforms, &count));
    for (cl_uint at = 0; at < count; at++) {
        char name[256];
        OK(next.clGetPlatformInfo(platforms[at], CL_PLATFORM_NAME, sizeof name, name, NULL));
        if (strstr(name, getenv("BELOW_TARGET")))
            target = *(void **)platforms[at];
    }
    return object && *(void *const *)object == target;
}

static bool fails(const char *function, const void *object) {
    static _Atomic unsigned calls;
    if (!failing || strcmp(function, failing) != 0 || !is_target(object) || ++calls % every)
        return false;
    failures++;
    return true;
}

// A queue with commands that have not been flushed has a barrier ahead of them, which waits for `gate`.
static struct lazy_queue {
    cl_command_queue handle;
    cl_event gate;
    int waiters;
} queues[4096];
static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static struct lazy_queue *lock_queue(cl_command_queue handle) {
    pthread_mutex_lock(&mutex);
    struct lazy_queue *queue = queues;
    while (queue->handle && queue->handle != handle)
        CHECK(++queue < queues + COUNT(queues));
    queue->handle = handle;
    return queue;
}

static void hold_back(cl_command_queue handle) {
    if (!is_lazy || !handle)
        return;
    struct lazy_queue *queue = lock_queue(handle);
    if (!queue->gate && !queue->waiters) {
        cl_context context;
        OK(next.clGetCommandQueueInfo(handle, CL_QUEUE_CONTEXT, sizeof context, &context, NULL));
        queue->gate = MADE(next.clCreateUserEvent, context);
        OK(next.clEnqueueBarrierWithWaitList(handle, 1, &queue->gate, NULL));
    }
    pthread_mutex_unlock(&mutex);
}

// While a call blocks on a queue, nothing more is held back there.
static void submit(cl_command_queue handle, int more_waiters) {
    if (!is_lazy || !handle)
        return;
    struct lazy_queue *queue = lock_queue(handle);
    cl_event gate = queue->gate;
    queue->gate = NULL;
    queue->waiters += more_waiters;
    pthread_mutex_unlock(&mutex);
    if (gate) {
        OK(next.clSetUserEventStatus(gate, CL_COMPLETE));
        OK(next.clReleaseEvent(gate));
    }
}

// All parameters are integers or pointers, so one signature passes on the calls of any function.
typedef intptr_t word;
#define WORDS                                                                                                \
    word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k, word l, word m
#define PASS_ON(name) ((word(*)(WORDS))(void (*)(void))next.name)(a, b, c, d, e, f, g, h, i, j, k, l, m)

// `refusal` is what a failing call returns. Only clmap calls the target, and it always asks for the error.
#define COMMAND(name, blocks, refusal)                                                                       \
    static word below_##name(WORDS) {                                                                        \
        cl_command_queue queue = (cl_command_queue)a;                                                        \
        if (fails(#name, queue))                                                                             \
            return refusal;                                                                                  \
        (blocks) ? submit(queue, 1) : hold_back(queue);                                                      \
        word result = PASS_ON(name);                                                                         \
        if (blocks)                                                                                          \
            submit(queue, -1);                                                                               \
        if (!strcmp(#name, "clEnqueueNDRangeKernel") && !(cl_int)result)                                     \
            kernels[is_target(queue)]++;                                                                     \
        return result;                                                                                       \
    }

#define OBJECT_CALL(name, object, refusal)                                                                   \
    static word below_##name(WORDS) { return fails(#name, (void *)(object)) ? (refusal) : PASS_ON(name); }

static word no_object(word error) {
    if (error)
        *(cl_int *)error = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    return 0;
}

_Static_assert(sizeof(word) == sizeof(cl_bitfield), "the places of parameters below are those of 64 bits");

#define COMMANDS(X)                                                                                          \
    X(clEnqueueReadBuffer, (cl_bool)c, CL_OUT_OF_RESOURCES)                                                  \
    X(clEnqueueWriteBuffer, (cl_bool)c, CL_OUT_OF_RESOURCES)                                                 \
    X(clEnqueueReadImage, (cl_bool)c, CL_OUT_OF_RESOURCES)                                                   \
    X(clEnqueueWriteImage, (cl_bool)c, CL_OUT_OF_RESOURCES)                                                  \
    X(clEnqueueMapBuffer, (cl_bool)c, no_object(j))                                                          \
    X(clEnqueueMapImage, (cl_bool)c, no_object(l))                                                           \
    X(clFinish, true, CL_OUT_OF_RESOURCES)                                                                   \
    X(clEnqueueUnmapMemObject, false, CL_OUT_OF_RESOURCES)                                                   \
    X(clEnqueueCopyBuffer, false, CL_OUT_OF_RESOURCES)                                                       \
    X(clEnqueueCopyImage, false, CL_OUT_OF_RESOURCES)                                                        \
    X(clEnqueueCopyBufferToImage, false, CL_OUT_OF_RESOURCES)                                                \
    X(clEnqueueCopyImageToBuffer, false, CL_OUT_OF_RESOURCES)                                                \
    X(clEnqueueFillBuffer, false, CL_OUT_OF_RESOURCES)                                                       \
    X(clEnqueueMarkerWithWaitList, false, CL_OUT_OF_RESOURCES)                                               \
    X(clEnqueueBarrierWithWaitList, false, CL_OUT_OF_RESOURCES)                                              \
    X(clEnqueueNDRangeKernel, false, CL_OUT_OF_RESOURCES)

#define OBJECT_CALLS(X)                                                                                      \
    X(clCreateContext, *(cl_device_id *)c, no_object(f))                                                     \
    X(clCreateCommandQueue, a, no_object(d))                                                                 \
    X(clCreateBuffer, a, no_object(e))                                                                       \
    X(clCreateSubBuffer, a, no_object(e))                                                                    \
    X(clCreateImage, a, no_object(f))                                                                        \
    X(clCreateSampler, a, no_object(e))                                                                      \
    X(clCreateUserEvent, a, no_object(b))                                                                    \
    X(clCreateKernel, a, no_object(c))                                                                       \
    X(clBuildProgram, a, CL_BUILD_PROGRAM_FAILURE)                                                           \
    X(clSetKernelArg, a, CL_OUT_OF_RESOURCES)

COMMANDS(COMMAND)
OBJECT_CALLS(OBJECT_CALL)

static void *fail_late(void *event) {
    usleep(300000);
    OK(next.clSetUserEventStatus(event, CL_OUT_OF_RESOURCES));
    OK(next.clReleaseEvent(event));
    return NULL;
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t *offset,
                     const size_t *global, const size_t *local, cl_uint count, const cl_event *waits,
                     cl_event *event) {
    if (!fails("running", queue))
        return next.clEnqueueNDRangeKernel(queue, kernel, rank, offset, global, local, count, waits, event);
    cl_context context;
    OK(next.clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof context, &context, NULL));
    *event = MADE(next.clCreateUserEvent, context);
    if (!getenv("BELOW_LATE"))
        return next.clSetUserEventStatus(*event, CL_OUT_OF_RESOURCES);
    OK(next.clRetainEvent(*event));
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, fail_late, *event) && !pthread_detach(thread));
    return CL_SUCCESS;
}

static cl_int flush(cl_command_queue queue) {
    submit(queue, 0);
    return next.clFlush(queue);
}

static cl_int release_queue(cl_command_queue queue) {
    submit(queue, 0);
    return next.clReleaseCommandQueue(queue);
}

static cl_int wait_for_events(cl_uint count, const cl_event *events) {
    for (cl_uint at = 0; is_lazy && at < count; at++) {
        cl_command_queue queue = NULL;
        next.clGetEventInfo(events[at], CL_EVENT_COMMAND_QUEUE, sizeof queue, &queue, NULL);
        submit(queue, 0);
    }
    return next.clWaitForEvents(count, events);
}

static void report(void) {
    FILE *file = fopen(getenv("BELOW_REPORT"), "w");
    CHECK(file);
    fprintf(file, "%u %u %u\n", kernels[0], kernels[1], failures);
    fclose(file);
}

cl_int clInitLayer(cl_uint entries, const cl_icd_dispatch *target, cl_uint *entries_found,
                   const cl_icd_dispatch **table_found) {
    *entries_found = entries < sizeof next / sizeof(void *) ? entries : sizeof next / sizeof(void *);
    memcpy(&next, target, *entries_found * sizeof(void *));
    table = next;
    *table_found = &table;
    if (strcmp(program_invocation_short_name, getenv("BELOW_PROGRAM")) != 0)
        return CL_SUCCESS;
    is_lazy = getenv("BELOW_LAZY");
    failing = getenv("BELOW_FAIL");
    every = getenv("BELOW_EVERY") ? atoi(getenv("BELOW_EVERY")) : 1;
#define HOOK(name, ...) *(void (**)(void))(void *)&table.name = (void (*)(void))below_##name;
    COMMANDS(HOOK)
    OBJECT_CALLS(HOOK)
    if (failing && !strcmp(failing, "running"))
        table.clEnqueueNDRangeKernel = launch;
    table.clFlush = flush;
    table.clReleaseCommandQueue = release_queue;
    table.clWaitForEvents = wait_for_events;
    atexit(report);
    return CL_SUCCESS;
}

cl_int clGetLayerInfo(cl_layer_info query, size_t room, void *value, size_t *size_found) {
    if (query != CL_LAYER_API_VERSION || (value && room < sizeof(cl_layer_api_version)))
        return CL_INVALID_VALUE;
    if (value)
        *(cl_layer_api_version *)value = CL_LAYER_API_VERSION_100;
    if (size_found)
        *size_found = sizeof(cl_layer_api_version);
    return CL_SUCCESS;
}
