#include "events.h"

#include <stdlib.h>

#include "batch.h"
#include "ring.h"
#include "sites.h"

enum { CLOCK_PATIENCE_MS = 1000 };

struct event {
    struct record record;
    cl_event handle;
    // A user event of the program's.
    bool is_set, is_awaited;
    // A proxy. `end` is the launch, or a later step if its results have to come home before it counts as
    // over.
    struct queue *queue;
    cl_uint command_type;
    bool is_started, is_passed_on;
    struct step *launch, *end;
    cl_int error;
    struct event *next_proxy, **link_to_proxy;
    int64_t enqueued_ns;
    int64_t shift_ns; // From its device's clock to home's; 0 until it is needed. All its times get the same.
};

static _Atomic unsigned event_count; // While it is 0, the hooks look nothing up.
static unsigned awaited_count;       // User events that are not set, and that a command waits for.

static struct event *live_proxies;

static void event_clear(struct record *record) {
    struct event *event = (struct event *)record;
    atomic_fetch_sub(&event_count, 1);
    if (!event->queue)
        return;
    *event->link_to_proxy = event->next_proxy;
    if (event->next_proxy)
        event->next_proxy->link_to_proxy = event->link_to_proxy;
    // Nothing depends on it, but a driver may keep a user event that has never ended.
    if (!event->is_passed_on && !process_is_fork())
        driver.clSetUserEventStatus(event->handle, CL_COMPLETE);
    step_drop(event->launch);
    step_drop(event->end);
    record_drop(&event->queue->record);
}

RECORD_KIND(event, cl_event, Event)

static struct event *find(cl_event handle) {
    return PEEK(event_count) ? record_find(&event_kind, handle) : NULL;
}

static struct event *find_proxy(cl_event handle) {
    struct event *event = find(handle);
    return event && event->queue ? event : NULL;
}

static struct event *adopt(cl_event handle, struct queue *queue) {
    struct event *event = handle ? record_new(&event_kind) : NULL;
    if (event) {
        event->handle = handle;
        event->queue = queue;
        atomic_fetch_add(&event_count, 1);
        record_publish(&event->record, handle);
    }
    return event;
}

cl_event proxy_new(struct queue *queue, cl_uint command_type) {
    cl_event handle = driver.clCreateUserEvent(queue->context->site.context, NULL);
    struct event *event = adopt(handle, queue);
    if (event) {
        record_hold(&queue->record);
        event->command_type = command_type;
        event->link_to_proxy = &live_proxies;
        if ((event->next_proxy = live_proxies))
            live_proxies->link_to_proxy = &event->next_proxy;
        live_proxies = event;
    } else if (handle) {
        driver.clReleaseEvent(handle);
    }
    return event ? handle : NULL;
}

uint64_t proxy_id(cl_event handle) {
    struct event *event = find_proxy(handle);
    return event ? PEEK(event->record.id) : 0;
}

void proxy_start(cl_event handle, struct step *launch, struct step *end, cl_int error) {
    struct event *event = find_proxy(handle);
    if (!event)
        return;
    event->launch = step_keep(launch);
    event->end = step_keep(end);
    event->error = error;
    event->is_started = true;
    event->enqueued_ns = event->queue->profiles ? now_ns() : 0;
}

void proxy_end_with(cl_event handle, struct step *end) {
    struct event *event = find_proxy(handle);
    if (event && event->is_started)
        step_replace(&event->end, end);
}

// From now on the user event itself follows the launch.
static void pass_on(struct event *event) {
    if (event->is_passed_on || !event->is_started)
        return;
    event->is_passed_on = true;
    if (step_status(event->end) > CL_COMPLETE && runs_in_the_call(PEEK(event->queue->record.handle)))
        driver.clWaitForEvents(1, &event->end->event);
    if (event->error)
        driver.clSetUserEventStatus(event->handle, event->error);
    else
        step_then_complete(event->end, event->handle);
}

void proxies_pass_on(void) {
    for (struct event *event = live_proxies; event; event = event->next_proxy)
        pass_on(event);
}

void events_note_waits(cl_uint count, const cl_event *waits) {
    for (cl_uint at = 0; waits && at < count; at++) {
        struct event *event = find(waits[at]);
        if (!event)
            continue;
        lock();
        if (event->queue) {
            pass_on(event);
        } else if (!event->is_set && !event->is_awaited) {
            event->is_awaited = true;
            awaited_count++;
        }
        unlock();
    }
}

bool may_wait(void) { return !awaited_count && !process_is_fork() && !kernels_wait_for_host(); }

enum hindrance events_hindrance(const struct queue *queue, cl_uint count, const cl_event *waits) {
    if (!count != !waits)
        return HINDRANCE_BAD_WAIT_LIST;
    for (cl_uint at = 0; at < count; at++) {
        const struct event *event = find(waits[at]);
        cl_context context = NULL;
        cl_int status = -1;
        if (!waits[at] ||
            driver.clGetEventInfo(waits[at], CL_EVENT_CONTEXT, sizeof(void *), &context, NULL) ||
            driver.clGetEventInfo(waits[at], CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status,
                                  NULL) ||
            context != queue->context->site.context || status < 0 || (event && event->error))
            return HINDRANCE_BAD_WAIT_LIST;
        if (event && !event->queue && !event->is_set)
            return HINDRANCE_WAITS_FOR_HOST;
    }
    return HINDRANCE_NONE;
}

void events_as_steps(const struct queue *queue, cl_uint count, const cl_event *waits, struct steps *steps) {
    for (cl_uint at = 0; at < count; at++) {
        const struct event *proxy = find_proxy(waits[at]);
        if (proxy) {
            steps_add(steps, proxy->end);
            continue;
        }
        driver.clRetainEvent(waits[at]);
        struct step *step = step_new(waits[at], queue->context->site.context, NULL);
        cl_command_queue owner = NULL;
        if (step_status(step) != CL_COMPLETE &&
            !driver.clGetEventInfo(waits[at], CL_EVENT_COMMAND_QUEUE, sizeof(void *), &owner, NULL) &&
            record_find(&queue_kind, owner))
            driver.clFlush(owner);
        steps_add(steps, step);
        step_drop(step);
    }
}

void event_keep(cl_event handle) {
    struct event *event = find(handle);
    if (event)
        record_hold(&event->record);
    else
        driver.clRetainEvent(handle);
}

void event_drop(cl_event handle) {
    struct event *event = find(handle);
    if (event)
        record_drop(&event->record);
    else
        driver.clReleaseEvent(handle);
}

void proxy_cancel(cl_event handle) { event_release(handle); }

static cl_event create_user_event(cl_context context, cl_int *error) {
    cl_event handle = driver.clCreateUserEvent(context, error);
    lock();
    bool is_unseen = handle && !adopt(handle, NULL);
    unlock();
    if (is_unseen)
        lose_sight();
    return handle;
}

static cl_int set_status(cl_event handle, cl_int status) {
    struct event *event = find(handle);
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
    if (!error && !event->is_set) {
        event->is_set = true;
        awaited_count -= event->is_awaited;
    }
    record_drop(&event->record);
    unlock();
    return error;
}

static cl_int wait_for_all(cl_uint count, const cl_event *events) {
    batch_flush();
    struct steps moved = {0};
    cl_uint proxies = 0;
    const struct context *context = NULL;
    for (cl_uint at = 0; events && at < count; at++) {
        struct event *proxy = find_proxy(events[at]);
        if (!proxy)
            continue;
        lock();
        steps_add(&moved, proxy->end);
        context = context ? context : proxy->queue->context;
        proxies += !proxy->error && proxy->queue->context == context;
        unlock();
    }
    if (!steps_wait(&moved) && proxies && proxies == count)
        return CL_SUCCESS;
    for (cl_uint at = 0; context && at < count; at++)
        if (find_proxy(events[at]))
            events_note_waits(1, &events[at]);
    return driver.clWaitForEvents(count, events);
}

static cl_int wait_for_events(cl_uint count, const cl_event *events) {
    cl_int error = wait_for_all(count, events);
    if (!error)
        ring_mark(MARK_WAITED);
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
    struct event *proxy = callback ? find_proxy(handle) : NULL;
    if (!proxy)
        return driver.clSetEventCallback(handle, status, callback, data);
    batch_flush();
    struct listener *listener = malloc(sizeof *listener);
    if (!listener)
        return CL_OUT_OF_HOST_MEMORY;
    lock();
    *listener = (struct listener){proxy, status, callback, data};
    record_hold(&proxy->record);
    pass_on(proxy);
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
    cl_int status = proxy->error ? proxy->error : proxy->is_started ? step_status(proxy->end) : CL_QUEUED;
    unlock();
    return status;
}

// The driver checks the call, and then the answer is put right.
static cl_int get_info(cl_event handle, cl_uint query, size_t size, void *value, size_t *size_found) {
    cl_int error = driver.clGetEventInfo(handle, query, size, value, size_found);
    struct event *proxy = error || !value ? NULL : find_proxy(handle);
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
    struct steps waits = {0};
    cl_event marker = NULL;
    lock();
    struct stream *stream = site_stream(&queue->context->site, queue->device);
    int64_t offset_ns = stream ? stream->clock_offset_ns : 0, asked_ns = now_ns();
    if (stream && !offset_ns && !driver.clEnqueueMarkerWithWaitList(stream->queue, 0, NULL, &marker)) {
        driver.clRetainEvent(marker);
        struct step *step = stream_step(stream, marker);
        steps_add(&waits, step);
        step_drop(step);
    }
    unlock();
    if (!marker)
        return offset_ns;
    if (steps_wait_at_most(&waits, CLOCK_PATIENCE_MS) && queued_ns(marker)) {
        lock();
        if (!stream->clock_offset_ns)
            stream->clock_offset_ns = (queued_ns(marker) - asked_ns) | 1;
        offset_ns = stream->clock_offset_ns;
        unlock();
    }
    driver.clReleaseEvent(marker);
    return offset_ns;
}

// The launch's real times, moved onto the clock of the program's own device.
static cl_int get_times(cl_event handle, cl_uint query, size_t size, void *value, size_t *size_found) {
    struct event *proxy = find_proxy(handle);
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
