// The program's contexts and queues, and markers that stand for all that it has enqueued on them.
#include "channel.h"
#include "sites.h"
#include "steps.h"

static struct context *contexts;

static void context_clear(struct record *record) {
    struct context *context = (struct context *)record;
    struct context **link = &contexts;
    while (*link != context)
        link = &(*link)->next_context;
    *link = context->next_context;
    steps_clear(&context->orphans);
    steps_clear(&context->waiting_for_host);
    site_close(&context->site);
}

RECORD_KIND(context, cl_context, Context)

cl_context context_adopt(cl_context handle, const struct dispatch *loader) {
    if (!handle)
        return NULL;
    cl_device_id devices[MAX_DEVICES];
    size_t size = 0;
    if (driver.clGetContextInfo(handle, CL_CONTEXT_DEVICES, sizeof devices, devices, &size))
        return handle;
    if (!process_is_fork())
        devices_discover(loader);
    lock();
    struct context *context = record_new(&context_kind);
    if (context) {
        context->site.context = handle;
        context->site.devices = device_mask(size / sizeof(cl_device_id), devices, loader);
        context->next_context = contexts;
        contexts = context;
        record_publish(&context->record, handle);
    }
    unlock();
    channel_greet();
    return handle;
}

static struct step *new_marker(const struct queue *queue) {
    cl_command_queue handle = PEEK(queue->record.handle);
    cl_event marker;
    if (process_is_fork() || driver.clEnqueueMarkerWithWaitList(handle, 0, NULL, &marker))
        return NULL;
    driver.clFlush(handle);
    return step_new(marker, queue->context->site.context, NULL);
}

void queue_mark(struct queue *queue, struct steps *steps) {
    if (PEEK(queue->activity) != QUEUE_IDLE && atomic_exchange(&queue->activity, QUEUE_IDLE) != QUEUE_IDLE) {
        step_drop(queue->marker);
        queue->marker = new_marker(queue);
        if (!queue->marker && !process_is_fork())
            driver.clFinish(PEEK(queue->record.handle));
    }
    steps_add(steps, queue->marker);
}

void context_mark(struct context *context, struct steps *steps) {
    for (struct queue *queue = context->queues; queue; queue = queue->next_queue)
        queue_mark(queue, steps);
    steps_pending(&context->orphans);
    steps_add_all(steps, &context->orphans);
}

void mark_everything(struct steps *steps) {
    for (struct context *context = contexts; context; context = context->next_context) {
        context_mark(context, steps);
        site_mark(&context->site, steps);
    }
}

bool kernels_wait_for_host(void) {
    for (struct context *context = contexts; context; context = context->next_context) {
        if (steps_pending(&context->waiting_for_host))
            return true;
        for (struct queue *queue = context->queues; queue; queue = queue->next_queue) {
            if (PEEK(queue->waits_for_host) && atomic_exchange(&queue->waits_for_host, false)) {
                step_drop(queue->host_marker);
                queue->host_marker = new_marker(queue);
            }
            if (step_status(queue->host_marker) != CL_COMPLETE)
                return true;
        }
    }
    return false;
}

static void queue_clear(struct record *record) {
    struct queue *queue = (struct queue *)record;
    struct queue **link = &queue->context->queues;
    while (*link != queue)
        link = &(*link)->next_queue;
    *link = queue->next_queue;
    steps_pending(&queue->context->orphans);
    if (step_status(queue->marker) != CL_COMPLETE)
        steps_add(&queue->context->orphans, queue->marker);
    steps_pending(&queue->context->waiting_for_host);
    if (PEEK(queue->waits_for_host) || step_status(queue->host_marker) != CL_COMPLETE)
        steps_add(&queue->context->waiting_for_host, queue->marker);
    step_drop(queue->marker);
    step_drop(queue->host_marker);
    steps_clear(&queue->moved);
    steps_clear(&queue->sent);
    steps_clear(&queue->before_batch);
    record_drop(&queue->context->record);
}

RECORD_KIND(queue, cl_command_queue, CommandQueue)

// The queue's commands run on, and a later copy of a buffer may have to follow them.
static cl_int release_queue(cl_command_queue handle) {
    struct queue *queue = record_find(&queue_kind, handle);
    if (!queue)
        return queue_release(handle);
    // In one step, or two threads that release it at once would each leave the marker to the other.
    lock();
    struct steps unused = {0};
    if (queue->record.references == 1)
        queue_mark(queue, &unused);
    steps_clear(&unused);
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
    struct queue *queue = number < MAX_DEVICES ? record_new(&queue_kind) : NULL;
    if (queue) {
        record_hold(&context->record);
        queue->context = context;
        queue->device = number;
        queue->in_order = !(properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
        queue->profiles = properties & CL_QUEUE_PROFILING_ENABLE;
        queue->needs_finish = queue->in_order && works_in_finish(device);
        queue->next_queue = context->queues;
        context->queues = queue;
        record_publish(&queue->record, handle);
    }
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
