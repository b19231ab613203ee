#include "sync/events.h"

#include "base/clock.h"
#include "base/process.h"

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
    milestone_drop(event->launch);
    milestone_drop(event->end);
    record_drop(&event->queue->record);
}

RECORD_KIND(event, Event)

struct event *event_find(cl_event handle) {
    return PEEK(event_count) ? record_find(&event_kind, handle) : NULL;
}

struct event *proxy_find(cl_event handle) {
    struct event *event = event_find(handle);
    return event && event->queue ? event : NULL;
}

struct event *event_add(cl_event handle, struct queue *queue) {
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
    struct event *event = event_add(handle, queue);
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
    struct event *event = proxy_find(handle);
    return event ? PEEK(event->record.id) : 0;
}

void proxy_start(cl_event handle, struct milestone *launch, struct milestone *end, cl_int error) {
    struct event *event = proxy_find(handle);
    if (!event)
        return;
    event->launch = milestone_keep(launch);
    event->end = milestone_keep(end);
    event->error = error;
    event->is_started = true;
    event->enqueued_ns = event->queue->profiles ? now_ns() : 0;
}

void proxy_end_with(cl_event handle, struct milestone *end) {
    struct event *event = proxy_find(handle);
    if (event && event->is_started)
        milestone_replace(&event->end, end);
}

void proxy_pass_on(struct event *event) {
    if (event->is_passed_on || !event->is_started)
        return;
    event->is_passed_on = true;
    if (milestone_status(event->end) > CL_COMPLETE && event->queue->runs_in_the_call)
        driver.clWaitForEvents(1, &event->end->event);
    if (event->error)
        driver.clSetUserEventStatus(event->handle, event->error);
    else
        milestone_then_complete(event->end, event->handle);
}

void proxies_pass_on(void) {
    for (struct event *event = live_proxies; event; event = event->next_proxy)
        proxy_pass_on(event);
}

void events_note_waits(cl_uint count, const cl_event *waits) {
    for (cl_uint at = 0; waits && at < count; at++) {
        struct event *event = event_find(waits[at]);
        if (!event)
            continue;
        lock();
        if (event->queue) {
            proxy_pass_on(event);
        } else if (!event->is_set && !event->is_awaited) {
            event->is_awaited = true;
            awaited_count++;
        }
        unlock();
    }
}

void event_note_set(struct event *event) {
    awaited_count -= !event->is_set && event->is_awaited;
    event->is_set = true;
}

bool may_wait(void) { return !awaited_count && !process_is_fork() && !kernels_wait_for_host(); }

enum hindrance events_hindrance(const struct queue *queue, cl_uint count, const cl_event *waits) {
    if (!count != !waits)
        return HINDRANCE_BAD_WAIT_LIST;
    for (cl_uint at = 0; at < count; at++) {
        const struct event *event = event_find(waits[at]);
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

void events_as_milestones(const struct queue *queue, cl_uint count, const cl_event *waits,
                          struct milestones *milestones) {
    for (cl_uint at = 0; at < count; at++) {
        const struct event *proxy = proxy_find(waits[at]);
        if (proxy) {
            milestones_add(milestones, proxy->end);
            continue;
        }
        driver.clRetainEvent(waits[at]);
        struct milestone *milestone = milestone_new(waits[at], queue->context->site.context, NULL);
        cl_command_queue owner = NULL;
        if (milestone_status(milestone) != CL_COMPLETE &&
            !driver.clGetEventInfo(waits[at], CL_EVENT_COMMAND_QUEUE, sizeof(void *), &owner, NULL) &&
            record_find(&queue_kind, owner))
            driver.clFlush(owner);
        milestones_add(milestones, milestone);
        milestone_drop(milestone);
    }
}

void event_keep(cl_event handle) {
    struct event *event = event_find(handle);
    if (event)
        record_hold(&event->record);
    else
        driver.clRetainEvent(handle);
}

void event_drop(cl_event handle) {
    struct event *event = event_find(handle);
    if (event)
        record_drop(&event->record);
    else
        driver.clReleaseEvent(handle);
}

void proxy_cancel(cl_event handle) {
    if (record_release(&event_kind, handle))
        driver.clReleaseEvent(handle);
}
