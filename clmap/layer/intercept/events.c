#include "intercept/events.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/driver.h"
#include "launch/batch.h"
#include "launch/home.h"
#include "launch/stay_home.h"
#include "sync/events.h"
#include "sync/queues.h"

enum { CLOCK_PATIENCE_MS = 1000 };

RECORD_HOOKS(event, cl_event, Event)

static cl_event create_user_event(cl_context context, cl_int *error) {
    cl_event handle = driver.clCreateUserEvent(context, error);
    lock();
    bool is_unseen = handle && !event_add(handle, NULL);
    unlock();
    if (is_unseen)
        stay_home_for_good();
    return handle;
}

static cl_int set_status(cl_event handle, cl_int status) {
    struct event *event = event_find(handle);
    if (!event)
        return driver.clSetUserEventStatus(handle, status);
    if (event->queue)
        return CL_INVALID_EVENT;
    // Held, since what the driver now runs may release it.
    lock();
    record_hold(&event->record);
    unlock();
    cl_int error = driver.clSetUserEventStatus(handle, status);
    lock();
    if (!error)
        event_note_set(event);
    record_drop(&event->record);
    unlock();
    return error;
}

static cl_int wait_for_all(cl_uint count, const cl_event *events) {
    batch_flush();
    struct milestones moved = {0};
    cl_uint proxies = 0;
    const struct context *context = NULL;
    for (cl_uint at = 0; events && at < count; at++) {
        struct event *proxy = proxy_find(events[at]);
        if (!proxy)
            continue;
        lock();
        milestones_add(&moved, proxy->end);
        context = context ? context : proxy->queue->context;
        proxies += !proxy->error && proxy->queue->context == context;
        unlock();
    }
    if (!milestones_wait(&moved) && proxies && proxies == count)
        return CL_SUCCESS;
    for (cl_uint at = 0; context && at < count; at++)
        if (proxy_find(events[at]))
            events_note_waits(1, &events[at]);
    return driver.clWaitForEvents(count, events);
}

static cl_int wait_for_events(cl_uint count, const cl_event *events) {
    cl_int error = wait_for_all(count, events);
    if (!error)
        home_note_waited();
    return error;
}

// Programs often release an event at once, and ask about it in its callback. So the callback holds the proxy.
struct listener {
    struct event *proxy;
    cl_int status;
    event_callback callback;
    void *data;
};

static void listener_free(struct listener *listener) {
    lock();
    record_drop(&listener->proxy->record);
    unlock();
    free(listener);
}

static void call_back(cl_event handle, cl_int status, void *data) {
    lock(); // Not every driver orders memory between the thread that sets a callback and its own.
    struct listener listener = *(struct listener *)data;
    unlock();
    listener.callback(handle, status < 0 ? status : listener.status, listener.data);
    listener_free(data);
}

static cl_int set_callback(cl_event handle, cl_int status, event_callback callback, void *data) {
    struct event *proxy = callback ? proxy_find(handle) : NULL;
    if (!proxy)
        return driver.clSetEventCallback(handle, status, callback, data);
    batch_flush();
    struct listener *listener = malloc(sizeof *listener);
    if (!listener)
        return CL_OUT_OF_HOST_MEMORY;
    lock();
    *listener = (struct listener){proxy, status, callback, data};
    record_hold(&proxy->record);
    proxy_pass_on(proxy);
    unlock();
    // A user event never runs, and PoCL calls back only for the states that an event does pass through.
    cl_int error =
        driver.clSetEventCallback(handle, status == CL_RUNNING ? CL_COMPLETE : status, call_back, listener);
    if (error)
        listener_free(listener);
    return error;
}

static cl_int status_of(struct event *proxy) {
    // A callback may ask, and a driver's thread must not wait for a batch that does not concern it.
    lock();
    bool is_held = !proxy->is_started;
    unlock();
    if (is_held)
        batch_flush();
    lock();
    cl_int status = proxy->error        ? proxy->error
                    : proxy->is_started ? milestone_status(proxy->end)
                                        : CL_QUEUED;
    unlock();
    return status;
}

// The driver checks the call, and then the answer is put right.
static cl_int get_info(cl_event handle, cl_uint query, size_t size, void *value, size_t *size_found) {
    cl_int error = driver.clGetEventInfo(handle, query, size, value, size_found);
    struct event *proxy = error || !value ? NULL : proxy_find(handle);
    if (proxy && query == CL_EVENT_COMMAND_QUEUE)
        *(cl_command_queue *)value = PEEK(proxy->queue->record.handle);
    else if (proxy && query == CL_EVENT_COMMAND_TYPE)
        *(cl_uint *)value = proxy->command_type;
    else if (proxy && query == CL_EVENT_COMMAND_EXECUTION_STATUS)
        *(cl_int *)value = status_of(proxy);
    return error;
}

static int64_t queued_ns(cl_event event) {
    cl_ulong time_ns = 0;
    driver.clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_QUEUED, sizeof time_ns, &time_ns, NULL);
    return (int64_t)time_ns;
}

// What to add to the host's clock to get the profiling clock of the queue's device.
static int64_t clock_offset_ns(const struct queue *queue) {
    struct milestones waits = {0};
    lock();
    struct stream *stream = site_stream(&queue->context->site, queue->device);
    int64_t offset_ns = stream ? stream->clock_offset_ns : 0, asked_ns = now_ns();
    struct milestone *marker = stream && !offset_ns ? stream_mark(stream, NULL) : NULL;
    milestones_add(&waits, marker);
    unlock();
    if (!marker)
        return offset_ns;
    int64_t marked_ns = milestones_wait_at_most(&waits, CLOCK_PATIENCE_MS) ? queued_ns(marker->event) : 0;
    lock();
    if (marked_ns && !stream->clock_offset_ns)
        stream->clock_offset_ns = (marked_ns - asked_ns) | 1;
    offset_ns = stream->clock_offset_ns;
    milestone_drop(marker);
    unlock();
    return offset_ns;
}

// The launch's real times, moved onto the clock of the program's own device.
static cl_int get_times(cl_event handle, cl_uint query, size_t size, void *value, size_t *size_found) {
    struct event *proxy = proxy_find(handle);
    if (!proxy)
        return driver.clGetEventProfilingInfo(handle, query, size, value, size_found);
    if (!proxy->queue->profiles || status_of(proxy) != CL_COMPLETE || !proxy->launch)
        return CL_PROFILING_INFO_NOT_AVAILABLE;
    cl_event real = proxy->launch->event;
    // An older driver lacks this one, which is the same as the end where a kernel enqueues none itself.
    query = query == CL_PROFILING_COMMAND_COMPLETE ? CL_PROFILING_COMMAND_END : query;
    cl_int error = driver.clGetEventProfilingInfo(real, query, size, value, size_found);
    if (error || !value)
        return error;
    int64_t home_offset_ns = clock_offset_ns(proxy->queue);
    lock();
    struct stream *stream = (struct stream *)proxy->launch->stream;
    if (!stream->clock_offset_ns)
        stream->clock_offset_ns = (queued_ns(real) - proxy->enqueued_ns) | 1;
    if (!proxy->shift_ns)
        proxy->shift_ns = (home_offset_ns - stream->clock_offset_ns) | 1;
    *(cl_ulong *)value += proxy->shift_ns;
    unlock();
    return CL_SUCCESS;
}

void hook_events(struct dispatch *table) {
    table->clCreateUserEvent = create_user_event;
    table->clSetUserEventStatus = set_status;
    table->clWaitForEvents = wait_for_events;
    table->clSetEventCallback = set_callback;
    table->clGetEventInfo = get_info;
    table->clGetEventProfilingInfo = get_times;
    table->clRetainEvent = event_retain;
    table->clReleaseEvent = event_release;
}
