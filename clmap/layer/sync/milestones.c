#include "sync/milestones.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/process.h"
#include "base/records.h"
#include "ipc/ring.h"

enum { SHORTEST_NAP_NS = 20000, LONGEST_NAP_NS = 1000000, ENOUGH_CAUSES = 4 };

// For the outcome of one of the layer's own commands. The mapper is told of the first that has failed.
static cl_int watched(cl_int status) {
    static _Atomic bool has_failed;
    if (status < 0 && !atomic_exchange(&has_failed, true))
        ring_time(&(struct ring_entry){.kind = ENTRY_KIND_FAILED});
    return status;
}

// Whenever memory for the bookkeeping runs out, waiting on the spot keeps the order right.
struct milestone *milestone_new(cl_event event, cl_context context, const struct stream *stream) {
    struct milestone *milestone = malloc(sizeof *milestone);
    if (milestone) {
        *milestone =
            (struct milestone){.event = event, .context = context, .stream = stream, .references = 1};
    } else {
        driver.clWaitForEvents(1, &event);
        driver.clReleaseEvent(event);
    }
    return milestone;
}

struct milestone *stream_milestone(const struct stream *stream, cl_event event) {
    driver.clFlush(stream->queue);
    return milestone_new(event, stream->context, stream);
}

struct milestone *milestone_marker(cl_command_queue queue, cl_context context, const struct stream *stream) {
    cl_event marker;
    if (process_is_fork() || driver.clEnqueueMarkerWithWaitList(queue, 0, NULL, &marker))
        return NULL;
    driver.clFlush(queue);
    return milestone_new(marker, context, stream);
}

struct milestone *stream_mark(const struct stream *stream, struct milestones *after) {
    return after && stream_follow(stream, after) ? NULL
                                                 : milestone_marker(stream->queue, stream->context, stream);
}

struct milestone *milestone_keep(struct milestone *milestone) {
    if (milestone)
        milestone->references++;
    return milestone;
}

static void destroy(struct milestone *milestone) {
    if (!process_is_fork())
        driver.clReleaseEvent(milestone->event);
    free(milestone->causes.items);
    free(milestone);
}

void milestone_drop(struct milestone *milestone) {
    if (!milestone || --milestone->references)
        return;
    for (size_t at = 0; at < milestone->causes.count; at++)
        if (--milestone->causes.items[at]->references == 0)
            destroy(milestone->causes.items[at]);
    destroy(milestone);
}

void milestone_replace(struct milestone **slot, struct milestone *milestone) {
    struct milestone *old = *slot;
    *slot = milestone_keep(milestone);
    milestone_drop(old);
}

static cl_int own_status(const struct milestone *milestone) {
    cl_int status = CL_OUT_OF_RESOURCES;
    driver.clGetEventInfo(milestone->event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
    return status;
}

cl_int milestone_status(struct milestone *milestone) {
    // A forked child has none of the driver's threads, so nothing that is pending would ever end.
    if (!milestone || milestone->done || process_is_fork())
        return CL_COMPLETE;
    cl_int status = own_status(milestone);
    for (size_t at = 0; status == CL_COMPLETE && at < milestone->causes.count; at++)
        status = own_status(milestone->causes.items[at]) < 0 ? CL_OUT_OF_RESOURCES : CL_COMPLETE;
    // The failure of one of the program's commands is its own affair.
    milestone->done = status == CL_COMPLETE || (status < 0 && !milestone->stream);
    return milestone->done ? CL_COMPLETE : watched(status);
}

bool milestones_have(const struct milestones *milestones, const struct milestone *milestone) {
    for (size_t at = 0; at < milestones->count; at++)
        if (milestones->items[at] == milestone)
            return true;
    return false;
}

void milestones_add(struct milestones *milestones, struct milestone *milestone) {
    if (!milestone || milestone->done || milestones_have(milestones, milestone))
        return;
    if (milestones->count == milestones->room) {
        size_t room = milestones->room ? 2 * milestones->room : 4;
        struct milestone **items = realloc(milestones->items, room * sizeof(struct milestone *));
        if (!items) {
            driver.clWaitForEvents(1, &milestone->event);
            return;
        }
        milestones->items = items;
        milestones->room = room;
    }
    milestones->items[milestones->count++] = milestone_keep(milestone);
}

void milestones_add_all(struct milestones *milestones, const struct milestones *more) {
    for (size_t at = 0; at < more->count; at++)
        milestones_add(milestones, more->items[at]);
}

void milestones_add_latest(struct milestones *milestones, struct milestone *milestone) {
    for (size_t at = 0; milestone && at < milestones->count; at++) {
        if (milestones->items[at]->stream == milestone->stream) {
            milestone_replace(&milestones->items[at], milestone);
            return;
        }
    }
    milestones_add(milestones, milestone);
}

bool milestones_add_causes(struct milestones *causes, const struct milestones *waits,
                           const struct stream *stream) {
    for (size_t at = 0; at < waits->count; at++) {
        struct milestone *milestone = waits->items[at];
        cl_int status = milestone->stream == stream ? milestone_status(milestone) : CL_COMPLETE;
        if (status < 0)
            return false;
        if (status != CL_COMPLETE && !milestone->is_transfer)
            milestones_add(causes, milestone);
    }
    // The latest come first. All would be too many in a loop that is enqueued far ahead.
    for (size_t at = 0; at < waits->count; at++) {
        const struct milestone *earlier = waits->items[at];
        size_t count = earlier->stream == stream && !earlier->done ? earlier->causes.count : 0;
        for (size_t cause = 0; cause < count && causes->count < ENOUGH_CAUSES; cause++)
            milestones_add(causes, earlier->causes.items[cause]);
    }
    return true;
}

bool milestones_pending(struct milestones *milestones) {
    for (size_t at = milestones->count; at--;) {
        if (milestone_status(milestones->items[at]) == CL_COMPLETE) {
            milestone_drop(milestones->items[at]);
            milestones->items[at] = milestones->items[--milestones->count];
        }
    }
    return milestones->count;
}

void milestones_clear(struct milestones *milestones) {
    for (size_t at = 0; at < milestones->count; at++)
        milestone_drop(milestones->items[at]);
    free(milestones->items);
    *milestones = (struct milestones){0};
}

// These two run on a driver's thread, so they take no lock.
static void pass_on_status(cl_event event, cl_int status, void *user_event) {
    (void)event;
    driver.clSetUserEventStatus(user_event, watched(status) < 0 ? status : CL_COMPLETE);
    driver.clReleaseEvent(user_event);
}

static void pass_on_end(cl_event event, cl_int status, void *user_event) {
    (void)status;
    pass_on_status(event, CL_COMPLETE, user_event);
}

void milestone_then_complete(struct milestone *milestone, cl_event user_event) {
    driver.clRetainEvent(user_event);
    event_callback callback = milestone && milestone->stream ? pass_on_status : pass_on_end;
    cl_int status = milestone_status(milestone);
    if (status <= CL_COMPLETE)
        callback(NULL, status, user_event);
    else if (driver.clSetEventCallback(milestone->event, CL_COMPLETE, callback, user_event))
        callback(NULL, driver.clWaitForEvents(1, &milestone->event), user_event);
}

// On an out-of-order queue, PoCL 3.1 lets a barrier with a wait list pass the barrier before it, and later
// commands follow only the newest. A marker does follow the earlier barrier, so the new one waits for that.
static cl_int enqueue_barrier(cl_command_queue queue, bool is_programs, cl_uint count,
                              const cl_event *waits) {
    cl_bitfield properties = 0;
    if (is_programs)
        driver.clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL);
    if (!(properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE))
        return driver.clEnqueueBarrierWithWaitList(queue, count, waits, NULL);
    cl_event marker;
    cl_int error = driver.clEnqueueMarkerWithWaitList(queue, count, waits, &marker);
    if (error)
        return error;
    error = driver.clEnqueueBarrierWithWaitList(queue, 1, &marker, NULL);
    driver.clReleaseEvent(marker);
    return error;
}

cl_int fence(cl_command_queue queue, cl_context context, const struct stream *stream,
             struct milestones *milestones) {
    cl_event waits[milestones->count + 1];
    struct milestone *bridged[milestones->count + 1];
    cl_uint count = 0;
    cl_int error = CL_SUCCESS;
    for (size_t at = 0; at < milestones->count && !error; at++) {
        struct milestone *milestone = milestones->items[at];
        cl_int status = stream && milestone->stream == stream ? CL_COMPLETE : milestone_status(milestone);
        if (status < 0) {
            error = CL_OUT_OF_RESOURCES;
        } else if (status != CL_COMPLETE && !count && runs_in_the_call(queue)) {
            error = driver.clWaitForEvents(1, &milestone->event) && milestone->stream ? CL_OUT_OF_RESOURCES
                                                                                      : CL_SUCCESS;
        } else if (status != CL_COMPLETE) {
            // A driver must never see another context's event: PoCL hangs on one.
            bridged[count] = milestone->context == context ? NULL : milestone;
            waits[count] = bridged[count] ? driver.clCreateUserEvent(context, &error) : milestone->event;
            count += !error;
        }
    }
    if (count && !error)
        error = enqueue_barrier(queue, !stream, count, waits);
    for (cl_uint at = 0; at < count; at++) {
        if (bridged[at]) {
            milestone_then_complete(bridged[at], waits[at]);
            driver.clReleaseEvent(waits[at]);
        }
    }
    return error;
}

cl_int stream_follow(const struct stream *stream, struct milestones *milestones) {
    return fence(stream->queue, stream->context, stream, milestones);
}

static cl_int wait_for(const struct milestone *milestone) {
    const struct stream *stream = milestone->stream;
    if (stream && stream->needs_finish) {
        lock();
        bool is_last = stream->last_command == milestone;
        unlock();
        if (is_last)
            driver.clFinish(stream->queue);
    }
    cl_int error = driver.clWaitForEvents(1, &milestone->event);
    for (size_t at = 0; !error && at < milestone->causes.count; at++)
        error = driver.clWaitForEvents(1, &milestone->causes.items[at]->event);
    return stream ? watched(error) : error;
}

cl_int milestones_wait(struct milestones *milestones) {
    if (!milestones->items)
        return CL_SUCCESS;
    cl_int error = CL_SUCCESS;
    size_t ended = 0;
    while (ended < milestones->count && !process_is_fork() && !(error = wait_for(milestones->items[ended])))
        ended++;
    lock();
    while (ended--)
        milestones->items[ended]->done = true;
    milestones_clear(milestones);
    unlock();
    return error;
}

static bool any_is_running(struct milestones *milestones) {
    lock();
    bool running = false;
    for (size_t at = 0; at < milestones->count && !running; at++)
        running = milestone_status(milestones->items[at]) > CL_COMPLETE;
    unlock();
    return running;
}

bool milestones_wait_at_most(struct milestones *milestones, int64_t patience_ms) {
    int64_t started_ns = now_ns();
    struct timespec nap = {0, SHORTEST_NAP_NS};
    bool running;
    while ((running = any_is_running(milestones)) && (now_ns() - started_ns) / 1000000 < patience_ms) {
        nanosleep(&nap, NULL);
        nap.tv_nsec = nap.tv_nsec < LONGEST_NAP_NS ? nap.tv_nsec * 5 / 4 : LONGEST_NAP_NS;
    }
    lock();
    milestones_clear(milestones);
    unlock();
    return !running;
}
