#include "launch/run.h"

#include "ipc/channel.h"
#include "ipc/python.h"
#include "ipc/waking.h"
#include "launch/batch.h"
#include "launch/chains.h"
#include "launch/grants.h"
#include "launch/home.h"
#include "launch/move.h"
#include "launch/orders.h"
#include "sync/timing.h"

static cl_int enqueue(const struct launch *launch, cl_event *event) {
    if (launch->command_type == CL_COMMAND_TASK)
        return driver.clEnqueueTask(launch->queue_handle, launch->kernel_handle, launch->wait_count,
                                    launch->waits, event);
    return driver.clEnqueueNDRangeKernel(launch->queue_handle, launch->kernel_handle, launch->dimensions,
                                         launch->offset, launch->global, launch->local, launch->wait_count,
                                         launch->waits, event);
}

RARE static cl_int enqueue_timed(const struct launch *launch, uint32_t timing) {
    struct stopwatch *watch = stopwatch_at_home(launch->queue, timing, launch->wait_count, launch->waits);
    cl_event own = NULL, *event = launch->event ? launch->event : &own;
    cl_int error = enqueue(launch, event);
    stopwatch_stop(watch, error ? NULL : *event);
    if (!error)
        driver.clFlush(launch->queue_handle);
    if (!error && own)
        driver.clReleaseEvent(own);
    return error;
}

// With a ticket of 0, the launch is not reported.
HOT static cl_int run_at_home(const struct launch *launch, const struct terms *terms,
                              struct ring_entry *entry) {
    struct use uses[launch->kernel ? launch->kernel->argument_count + 1 : 1];
    struct command command = {
        .queue = launch->queue,
        .uses = uses,
        .use_count = launch->kernel ? launch_uses(launch, terms->read_only_at_home, uses) : 0,
        .wait_count = launch->wait_count,
        .waits = launch->waits,
        .timing = entry->timing,
    };
    for (size_t at = 0; terms->flags & PERMIT_TIE && at < command.use_count; at++)
        POKE(uses[at].root->tied, true);
    cl_int error = home_enter(&command);
    if (!error)
        error = entry->timing ? enqueue_timed(launch, entry->timing) : enqueue(launch, launch->event);
    if (!error && terms->flags & PERMIT_WAITS_FOR_HOST)
        POKE(launch->queue->waits_for_host, true);
    if (entry->detail != HINDRANCE_FAILED)
        entry->second = command.copied_bytes;
    if (!error && entry->ticket)
        report_launch(entry, launch->queue, uses, command.use_count);
    home_leave(&command, error);
    return error;
}

HOT static cl_int run(struct launch *launch, const struct terms *terms) {
    enum hindrance hindrance = terms->flags & PERMIT_HOLD ? batch_hold(launch) : HINDRANCE_NONE;
    if (terms->flags & PERMIT_HOLD && !hindrance)
        return CL_SUCCESS;
    batch_flush();
    struct ring_entry entry = launch_entry(launch, terms);
    entry.detail = hindrance;
    if (terms->flags & PERMIT_MOVE && move_launch(launch, terms, 0, &entry))
        return CL_SUCCESS;
    if (entry.detail == HINDRANCE_FAILED || entry.detail == HINDRANCE_NO_ROOM)
        grants_forget(launch->kernel->routine);
    return run_at_home(launch, terms, &entry);
}

// The guards must learn of the kernel before any launch moves: it may store addresses, or wait for the host.
// Returns false if the mapper has woken meanwhile.
static bool note_unseen(const struct launch *launch, struct terms *terms) {
    struct routine *routine = launch->kernel->routine;
    if (!routine->ran_unseen) {
        lock();
        if (!waking_is_over()) {
            struct packet packet = {0};
            packet_add(&packet, &(struct unseen_message){MESSAGE_UNSEEN, (int64_t)routine->build->id,
                                                         text_bytes(routine->name)});
            waking_tell(&packet);
            routine->ran_unseen = true;
        }
        unlock();
    }
    bool sees_host = launch->has_exec_info;
    for (cl_uint at = 0; at < launch->kernel->argument_count; at++)
        sees_host |= launch->arguments[at].is_host_memory || launch->arguments[at].kind == ARGUMENT_KIND_SVM;
    terms->flags = sees_host ? PERMIT_WAITS_FOR_HOST : 0;
    return routine->ran_unseen;
}

APART static cl_int run_without_grant(struct launch *launch) {
    struct terms terms = {0};
    if ((!waking_may_ask() && note_unseen(launch, &terms)) || !channel_greet())
        return run(launch, &terms);
    if (!(launch->scope & SCOPE_BATCH))
        batch_flush();
    return orders_ask(&(struct question){&launch, 1, run, batch_flush});
}

HOT cl_int launch_run(struct launch *launch) {
    launch->scope = python_scope();
    struct terms terms;
    return chains_hold(launch) && grants_take(launch, &terms) ? run(launch, &terms)
                                                              : run_without_grant(launch);
}

RARE cl_int launch_pass_through(struct launch *launch) { return run(launch, &(struct terms){0}); }
