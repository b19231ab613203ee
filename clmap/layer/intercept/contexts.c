#include "intercept/contexts.h"

#include "base/devices.h"
#include "base/driver.h"
#include "base/process.h"
#include "base/surroundings.h"
#include "ipc/waking.h"
#include "sync/queues.h"

RECORD_HOOKS(context, cl_context, Context)
RECORD_HOOKS(queue, cl_command_queue, CommandQueue)

cl_context context_adopt(cl_context handle, const struct dispatch *loader) {
    if (!handle)
        return NULL;
    cl_device_id devices[MAX_DEVICES];
    size_t size = 0;
    if (driver.clGetContextInfo(handle, CL_CONTEXT_DEVICES, sizeof devices, devices, &size))
        return handle;
    give_back_division_handler(devices[0]);
    if (!process_is_fork() && !waking_is_asleep())
        devices_discover(loader);
    lock();
    context_add(handle, device_mask(size / sizeof(cl_device_id), devices, loader));
    unlock();
    waking_note_context();
    return handle;
}

// The queue's commands run on, and a later copy of a buffer may have to follow them.
static cl_int release_queue(cl_command_queue handle) {
    struct queue *queue = record_find(&queue_kind, handle);
    if (!queue)
        return queue_release(handle);
    // In one step, or two threads that release it at once would each leave the marker to the other.
    lock();
    struct milestones unused = {0};
    if (queue->record.references == 1)
        queue_mark(queue, &unused);
    milestones_clear(&unused);
    bool tells_driver = record_release(&queue_kind, handle);
    unlock();
    return tells_driver ? driver.clReleaseCommandQueue(handle) : CL_SUCCESS;
}

static cl_command_queue queue_adopt(cl_command_queue handle, cl_context context_handle, cl_device_id device) {
    struct context *context = record_find(&context_kind, context_handle);
    cl_bitfield properties = 0;
    if (!handle || !context ||
        driver.clGetCommandQueueInfo(handle, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL))
        return handle;
    unsigned number = device_number(device, &driver);
    lock();
    if (number < MAX_DEVICES)
        queue_add(handle, context, number, properties);
    unlock();
    return handle;
}

static cl_command_queue create_queue(cl_context context, cl_device_id device, cl_bitfield properties,
                                     cl_int *error) {
    return queue_adopt(driver.clCreateCommandQueue(context, device, properties, error), context, device);
}

static cl_command_queue create_queue_with_properties(cl_context context, cl_device_id device,
                                                     const cl_ulong *properties, cl_int *error) {
    return queue_adopt(driver.clCreateCommandQueueWithProperties(context, device, properties, error), context,
                       device);
}

void hook_contexts(struct dispatch *table) {
    table->clRetainContext = context_retain;
    table->clReleaseContext = context_release;
    table->clCreateCommandQueue = create_queue;
    table->clCreateCommandQueueWithProperties = create_queue_with_properties;
    table->clRetainCommandQueue = queue_retain;
    table->clReleaseCommandQueue = release_queue;
}
