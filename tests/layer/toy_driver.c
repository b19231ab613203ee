// It stops the program at whatever a real driver might crash or hang on, such as another context's object.
#include "toy_driver.h"

#include <stdbool.h>

#include "check.h"

#pragma clang diagnostic ignored "-Wunused-parameter"

struct object {
    int references, maps, polls;
    struct object *context, *parent, *next_pending, *arguments[2];
    unsigned devices;
    unsigned char *data, scalar;
    size_t size;
    bool owns_data, is_user_event;
    cl_int status;
    struct callback {
        event_callback function;
        void *data;
    } callbacks[32];
    int callback_count;
};

static char platforms[2], devices[3];
static struct object *pending;
static int live;

#define OBJECT(handle) ((struct object *)(handle))

cl_device_id toy_device(int number) { return (cl_device_id)&devices[number]; }
static int number_of(cl_device_id device) { return (int)((char *)device - devices); }

static cl_int retain(void *object) {
    OBJECT(object)->references++;
    return CL_SUCCESS;
}

static cl_int release(void *handle) {
    struct object *object = handle;
    if (--object->references)
        return CL_SUCCESS;
    CHECK(!object->maps && !object->callback_count);
    if (object->owns_data)
        free(object->data);
    if (object->parent)
        release(object->parent);
    free(object);
    live--;
    return CL_SUCCESS;
}

static void *create(void *parent, cl_int *error) {
    struct object *object = calloc(1, sizeof *object);
    *object = (struct object){1, .parent = parent, .context = parent ? OBJECT(parent)->context : object};
    if (parent)
        retain(parent);
    if (error)
        *error = CL_SUCCESS;
    live++;
    return object;
}

static cl_int answer(const void *found, size_t size, size_t room, void *value, size_t *size_found) {
    if (value && room < size)
        return CL_INVALID_VALUE;
    if (value)
        memcpy(value, found, size);
    if (size_found)
        *size_found = size;
    return CL_SUCCESS;
}

#define QUERY cl_uint query, size_t room, void *value, size_t *size_found
#define ANSWER(type, ...) answer((type[]){__VA_ARGS__}, sizeof(type[]){__VA_ARGS__}, room, value, size_found)
#define LIST cl_uint count, const cl_event *waits, cl_event *event

static cl_int set_status(cl_event handle, cl_int status) {
    struct object *event = OBJECT(handle);
    CHECK(event->status > CL_COMPLETE);
    retain(event);
    event->status = status;
    while (event->callback_count) {
        struct callback callback = event->callbacks[--event->callback_count];
        callback.function(handle, status, callback.data);
    }
    return release(event);
}

static cl_int finish(cl_command_queue queue) {
    while (pending) {
        struct object *event = pending;
        pending = event->next_pending;
        set_status((cl_event)event, CL_COMPLETE);
        release(event);
    }
    return CL_SUCCESS;
}

int toy_settle(void) {
    finish(NULL);
    return live;
}

static cl_int command(cl_command_queue queue, LIST) {
    for (cl_uint at = 0; at < count; at++)
        CHECK(OBJECT(waits[at])->context == OBJECT(queue)->context);
    struct object *made = create(queue, NULL);
    made->status = CL_QUEUED;
    made->next_pending = pending;
    pending = made;
    if (event)
        retain(*event = (cl_event)made);
    return CL_SUCCESS;
}

static unsigned char *bytes(cl_command_queue queue, void *memory, size_t at, size_t size) {
    CHECK(OBJECT(memory)->context == OBJECT(queue)->context && at + size <= OBJECT(memory)->size);
    return OBJECT(memory)->data + at;
}

static cl_int list_platforms(cl_uint room, cl_platform_id *found, cl_uint *count) {
    for (*count = 0; *count < 2; ++*count)
        found[*count] = (cl_platform_id)&platforms[*count];
    return CL_SUCCESS;
}

static cl_int list_devices(cl_platform_id platform, cl_bitfield type, cl_uint room, cl_device_id *found,
                           cl_uint *count) {
    *count = 0;
    for (int number = 0; number < 3; number++)
        if ((char *)platform == &platforms[number / 2])
            found[(*count)++] = toy_device(number);
    return CL_SUCCESS;
}

static cl_int platform_info(cl_platform_id platform, QUERY) { return CL_INVALID_VALUE; }

static cl_int device_info(cl_device_id device, QUERY) {
    return query == CL_DEVICE_PLATFORM ? ANSWER(void *, &platforms[number_of(device) / 2]) : CL_INVALID_VALUE;
}

static cl_context create_context(const intptr_t *properties, cl_uint count, const cl_device_id *list,
                                 context_callback notify, void *data, cl_int *error) {
    struct object *context = create(NULL, error);
    for (cl_uint at = 0; at < count; at++) {
        CHECK(number_of(list[at]) / 2 == number_of(list[0]) / 2);
        context->devices |= 1U << number_of(list[at]);
    }
    return (cl_context)context;
}

static void check_device(void *object, cl_device_id device) {
    CHECK(OBJECT(object)->context->devices >> number_of(device) & 1);
}

static cl_int context_info(cl_context context, QUERY) {
    CHECK(query == CL_CONTEXT_DEVICES && OBJECT(context)->devices == 3);
    return ANSWER(cl_device_id, toy_device(0), toy_device(1));
}

static cl_command_queue create_queue(cl_context context, cl_device_id device, cl_bitfield bits,
                                     cl_int *error) {
    check_device(context, device);
    return create(context, error);
}

static cl_int queue_info(cl_command_queue queue, QUERY) {
    return ANSWER(cl_bitfield, CL_QUEUE_PROFILING_ENABLE);
}

static cl_mem create_buffer(cl_context context, cl_bitfield flags, size_t size, void *host, cl_int *error) {
    struct object *buffer = create(context, error);
    buffer->size = size;
    buffer->owns_data = !(flags & CL_MEM_USE_HOST_PTR);
    buffer->data = buffer->owns_data ? malloc(size) : host;
    if (flags & CL_MEM_COPY_HOST_PTR)
        memcpy(buffer->data, host, size);
    return (cl_mem)buffer;
}

static cl_int memory_info(cl_mem memory, QUERY) {
    return ANSWER(void *, OBJECT(memory)->owns_data ? NULL : OBJECT(memory)->data);
}

static cl_mem create_part(cl_mem whole, cl_bitfield flags, cl_uint type, const void *info, cl_int *error) {
    struct object *part = create(whole, error);
    part->data = OBJECT(whole)->data + ((const cl_buffer_region *)info)->origin;
    part->size = ((const cl_buffer_region *)info)->size;
    return (cl_mem)part;
}

static cl_program from_source(cl_context context, cl_uint count, const char **texts, SIZES sizes,
                              cl_int *error) {
    struct object *program = create(context, error);
    program->scalar = texts[0][sizes[0] - 1];
    return (cl_program)program;
}

static cl_program from_binary(cl_context context, cl_uint count, const cl_device_id *list, SIZES sizes,
                              const unsigned char **binaries, cl_int *statuses, cl_int *error) {
    check_device(context, *list);
    return from_source(context, count, (const char **)binaries, sizes, error);
}

static cl_int build(cl_program program, cl_uint count, const cl_device_id *list, const char *options,
                    program_callback notify, void *data) {
    if (count)
        check_device(program, *list);
    return OBJECT(program)->scalar == '!' ? CL_BUILD_PROGRAM_FAILURE : CL_SUCCESS;
}

static cl_int program_info(cl_program program, QUERY) {
    if (query != CL_PROGRAM_BINARIES)
        return query == CL_PROGRAM_SOURCE ? ANSWER(char, 'k', 0) : ANSWER(size_t, 1);
    **(char **)value = 'b';
    return CL_SUCCESS;
}

static cl_kernel create_kernel(cl_program program, const char *name, cl_int *error) {
    return create(program, error);
}

static cl_int kernel_info(cl_kernel kernel, QUERY) {
    return query == CL_KERNEL_NUM_ARGS ? ANSWER(cl_uint, 3) : ANSWER(char, 'k', 0);
}

static cl_int group_info(cl_kernel kernel, cl_device_id device, QUERY) {
    check_device(kernel, device);
    return ANSWER(size_t, 64);
}

static cl_int set_argument(cl_kernel kernel, cl_uint index, size_t size, const void *value) {
    memcpy(index < 2 ? (void *)&OBJECT(kernel)->arguments[index] : &OBJECT(kernel)->scalar, value, size);
    return CL_SUCCESS;
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions, SIZES offset, SIZES global,
                     SIZES local, LIST) {
    CHECK(OBJECT(kernel)->context == OBJECT(queue)->context);
    unsigned char *y = bytes(queue, OBJECT(kernel)->arguments[0], 0, *global);
    const unsigned char *x = bytes(queue, OBJECT(kernel)->arguments[1], 0, *global);
    for (size_t at = 0; at < *global; at++)
        y[at] += x[at] + OBJECT(kernel)->scalar;
    return command(queue, count, waits, event);
}

static cl_int read_buffer(cl_command_queue queue, cl_mem from, cl_bool blocks, size_t at, size_t size,
                          void *to, LIST) {
    memmove(to, bytes(queue, from, at, size), size);
    return command(queue, count, waits, event);
}

static cl_int write_buffer(cl_command_queue queue, cl_mem to, cl_bool blocks, size_t at, size_t size,
                           const void *from, LIST) {
    memmove(bytes(queue, to, at, size), from, size);
    return command(queue, count, waits, event);
}

static cl_int copy_buffer(cl_command_queue queue, cl_mem from, cl_mem to, size_t from_at, size_t to_at,
                          size_t size, LIST) {
    return read_buffer(queue, from, CL_FALSE, from_at, size, bytes(queue, to, to_at, size), count, waits,
                       event);
}

static void *map(cl_command_queue queue, cl_mem memory, cl_bool blocks, cl_bitfield flags, size_t at,
                 size_t size, LIST, cl_int *error) {
    OBJECT(memory)->maps++;
    *error = command(queue, count, waits, event);
    return bytes(queue, memory, at, size);
}

static cl_int unmap(cl_command_queue queue, cl_mem memory, void *pointer, LIST) {
    CHECK(OBJECT(memory)->maps-- > 0 && pointer == bytes(queue, memory, 0, 0));
    return command(queue, count, waits, event);
}

static cl_event create_user_event(cl_context context, cl_int *error) {
    struct object *event = create(context, error);
    event->status = CL_QUEUED;
    event->is_user_event = true;
    return (cl_event)event;
}

static cl_int event_info(cl_event handle, QUERY) {
    struct object *event = OBJECT(handle);
    if (query == CL_EVENT_CONTEXT || query == CL_EVENT_COMMAND_QUEUE)
        return ANSWER(void *, query == CL_EVENT_CONTEXT ? event->context : event->parent);
    if (!event->is_user_event && ++event->polls == 4)
        finish(NULL);
    return ANSWER(cl_int, event->status);
}

static cl_int event_times(cl_event event, QUERY) { return ANSWER(cl_ulong, 10 * query); }

static cl_int set_callback(cl_event handle, cl_int status, event_callback function, void *data) {
    struct object *event = OBJECT(handle);
    CHECK(event->callback_count < (int)COUNT(event->callbacks));
    if (event->status > CL_COMPLETE)
        event->callbacks[event->callback_count++] = (struct callback){function, data};
    else
        function(handle, event->status, data);
    return CL_SUCCESS;
}

static cl_int wait_for_events(cl_uint count, const cl_event *events) {
    finish(NULL);
    for (cl_uint at = 0; at < count; at++)
        CHECK(OBJECT(events[at])->status == CL_COMPLETE);
    return CL_SUCCESS;
}

static cl_int flush(cl_command_queue queue) { return CL_SUCCESS; }

#define COUNTED(Object) .clRetain##Object = (void *)retain, .clRelease##Object = (void *)release

const struct dispatch toy_driver = {
    COUNTED(Context),
    COUNTED(CommandQueue),
    COUNTED(MemObject),
    COUNTED(Program),
    COUNTED(Kernel),
    COUNTED(Event),
    .clGetPlatformIDs = list_platforms,
    .clGetPlatformInfo = platform_info,
    .clGetDeviceIDs = list_devices,
    .clGetDeviceInfo = device_info,
    .clCreateContext = create_context,
    .clGetContextInfo = context_info,
    .clCreateCommandQueue = create_queue,
    .clGetCommandQueueInfo = queue_info,
    .clCreateBuffer = create_buffer,
    .clGetMemObjectInfo = memory_info,
    .clCreateSubBuffer = create_part,
    .clCreateProgramWithSource = from_source,
    .clCreateProgramWithBinary = from_binary,
    .clBuildProgram = build,
    .clGetProgramInfo = program_info,
    .clCreateKernel = create_kernel,
    .clGetKernelInfo = kernel_info,
    .clGetKernelWorkGroupInfo = group_info,
    .clSetKernelArg = set_argument,
    .clEnqueueNDRangeKernel = launch,
    .clEnqueueReadBuffer = read_buffer,
    .clEnqueueWriteBuffer = write_buffer,
    .clEnqueueCopyBuffer = copy_buffer,
    .clEnqueueMapBuffer = map,
    .clEnqueueUnmapMemObject = unmap,
    .clEnqueueMarkerWithWaitList = command,
    .clEnqueueBarrierWithWaitList = command,
    .clCreateUserEvent = create_user_event,
    .clSetUserEventStatus = set_status,
    .clGetEventInfo = event_info,
    .clGetEventProfilingInfo = event_times,
    .clSetEventCallback = set_callback,
    .clWaitForEvents = wait_for_events,
    .clFlush = flush,
    .clFinish = finish,
};
