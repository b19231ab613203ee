#include "sync/steps.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/process.h"
#include "base/records.h"
#include "ipc/ring.h"

enum { SHORTEST_NAP_NS = 20000, LONGEST_NAP_NS = 1000000 };

// For the outcome of one of the layer's own commands. The mapper is told of the first that has failed.
static cl_int watched(cl_int status) {
    static _Atomic bool has_failed;
    if (status < 0 && !atomic_exchange(&has_failed, true))
        ring_time(&(struct ring_entry){.kind = ENTRY_KIND_FAILED});
    return status;
}

// Whenever memory for the bookkeeping runs out, waiting on the spot keeps the order right.
struct step *step_new(cl_event event, cl_context context, const struct stream *stream) {
    struct step *step = malloc(sizeof *step);
    if (step) {
        *step = (struct step){.event = event, .context = context, .stream = stream, .references = 1};
    } else {
        driver.clWaitForEvents(1, &event);
        driver.clReleaseEvent(event);
    }
    return step;
}

struct step *stream_step(const struct stream *stream, cl_event event) {
    driver.clFlush(stream->queue);
    return step_new(event, stream->context, stream);
}

struct step *step_marker(cl_command_queue queue, cl_context context, const struct stream *stream) {
    cl_event marker;
    if (process_is_fork() || driver.clEnqueueMarkerWithWaitList(queue, 0, NULL, &marker))
        return NULL;
    driver.clFlush(queue);
    return step_new(marker, context, stream);
}

struct step *stream_mark(const struct stream *stream, struct steps *after) {
    return after && stream_follow(stream, after) ? NULL : step_marker(stream->queue, stream->context, stream);
}

struct step *step_keep(struct step *step) {
    if (step)
        step->references++;
    return step;
}

void step_drop(struct step *step) {
    if (step && --step->references == 0) {
        if (!process_is_fork())
            driver.clReleaseEvent(step->event);
        free(step);
    }
}

void step_replace(struct step **slot, struct step *step) {
    struct step *old = *slot;
    *slot = step_keep(step);
    step_drop(old);
}

cl_int step_status(struct step *step) {
    // A forked child has none of the driver's threads, so nothing that is pending would ever end.
    if (!step || step->done || process_is_fork())
        return CL_COMPLETE;
    cl_int status = CL_OUT_OF_RESOURCES;
    driver.clGetEventInfo(step->event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
    // The failure of one of the program's commands is its own affair.
    step->done = status == CL_COMPLETE || (status < 0 && !step->stream);
    return step->done ? CL_COMPLETE : watched(status);
}

void steps_add(struct steps *steps, struct step *step) {
    if (!step || step->done)
        return;
    for (size_t at = 0; at < steps->count; at++)
        if (steps->items[at] == step)
            return;
    if (steps->count == steps->room) {
        size_t room = steps->room ? 2 * steps->room : 4;
        struct step **items = realloc(steps->items, room * sizeof(struct step *));
        if (!items) {
            driver.clWaitForEvents(1, &step->event);
            return;
        }
        steps->items = items;
        steps->room = room;
    }
    steps->items[steps->count++] = step_keep(step);
}

void steps_add_all(struct steps *steps, const struct steps *more) {
    for (size_t at = 0; at < more->count; at++)
        steps_add(steps, more->items[at]);
}

void steps_add_latest(struct steps *steps, struct step *step) {
    for (size_t at = 0; step && at < steps->count; at++) {
        if (steps->items[at]->stream == step->stream) {
            step_replace(&steps->items[at], step);
            return;
        }
    }
    steps_add(steps, step);
}

bool steps_pending(struct steps *steps) {
    for (size_t at = steps->count; at--;) {
        if (step_status(steps->items[at]) == CL_COMPLETE) {
            step_drop(steps->items[at]);
            steps->items[at] = steps->items[--steps->count];
        }
    }
    return steps->count;
}

void steps_clear(struct steps *steps) {
    for (size_t at = 0; at < steps->count; at++)
        step_drop(steps->items[at]);
    free(steps->items);
    *steps = (struct steps){0};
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

void step_then_complete(struct step *step, cl_event user_event) {
    driver.clRetainEvent(user_event);
    event_callback callback = step && step->stream ? pass_on_status : pass_on_end;
    cl_int status = step_status(step);
    if (status <= CL_COMPLETE)
        callback(NULL, status, user_event);
    else if (driver.clSetEventCallback(step->event, CL_COMPLETE, callback, user_event))
        callback(NULL, driver.clWaitForEvents(1, &step->event), user_event);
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

cl_int fence(cl_command_queue queue, cl_context context, const struct stream *stream, struct steps *steps) {
    cl_event waits[steps->count + 1];
    struct step *bridged[steps->count + 1];
    cl_uint count = 0;
    cl_int error = CL_SUCCESS;
    for (size_t at = 0; at < steps->count && !error; at++) {
        struct step *step = steps->items[at];
        cl_int status = stream && step->stream == stream ? CL_COMPLETE : step_status(step);
        if (status < 0) {
            error = CL_OUT_OF_RESOURCES;
        } else if (status != CL_COMPLETE && !count && runs_in_the_call(queue)) {
            error =
                driver.clWaitForEvents(1, &step->event) && step->stream ? CL_OUT_OF_RESOURCES : CL_SUCCESS;
        } else if (status != CL_COMPLETE) {
            // A driver must never see another context's event: PoCL hangs on one.
            bridged[count] = step->context == context ? NULL : step;
            waits[count] = bridged[count] ? driver.clCreateUserEvent(context, &error) : step->event;
            count += !error;
        }
    }
    if (count && !error)
        error = enqueue_barrier(queue, !stream, count, waits);
    for (cl_uint at = 0; at < count; at++) {
        if (bridged[at]) {
            step_then_complete(bridged[at], waits[at]);
            driver.clReleaseEvent(waits[at]);
        }
    }
    return error;
}

cl_int stream_follow(const struct stream *stream, struct steps *steps) {
    return fence(stream->queue, stream->context, stream, steps);
}

static cl_int wait_for(const struct step *step) {
    const struct stream *stream = step->stream;
    if (stream && stream->needs_finish) {
        lock();
        bool is_last = stream->last_launch == step;
        unlock();
        if (is_last)
            driver.clFinish(stream->queue);
    }
    cl_int error = driver.clWaitForEvents(1, &step->event);
    return stream ? watched(error) : error;
}

cl_int steps_wait(struct steps *steps) {
    if (!steps->items)
        return CL_SUCCESS;
    cl_int error = CL_SUCCESS;
    size_t ended = 0;
    while (ended < steps->count && !process_is_fork() && !(error = wait_for(steps->items[ended])))
        ended++;
    lock();
    while (ended--)
        steps->items[ended]->done = true;
    steps_clear(steps);
    unlock();
    return error;
}

static bool any_is_running(struct steps *steps) {
    lock();
    bool running = false;
    for (size_t at = 0; at < steps->count && !running; at++)
        running = step_status(steps->items[at]) > CL_COMPLETE;
    unlock();
    return running;
}

bool steps_wait_at_most(struct steps *steps, int64_t patience_ms) {
    int64_t started_ns = now_ns();
    struct timespec nap = {0, SHORTEST_NAP_NS};
    bool running;
    while ((running = any_is_running(steps)) && (now_ns() - started_ns) / 1000000 < patience_ms) {
        nanosleep(&nap, NULL);
        nap.tv_nsec = nap.tv_nsec < LONGEST_NAP_NS ? nap.tv_nsec * 5 / 4 : LONGEST_NAP_NS;
    }
    lock();
    steps_clear(steps);
    unlock();
    return !running;
}
