// The path of a launch: find a grant or ask for one, then run it at home or move it, and report it.
#include "launch.h"

#include "batch.h"
#include "grants.h"
#include "home.h"
#include "move.h"
#include "orders.h"
#include "python.h"
#include "timing.h"

struct ring_entry launch_entry(const struct launch *launch, const struct terms *terms) {
    struct shared *shared = ring_memory();
    bool is_stamped = shared && (terms->is_timed || PEEK(shared->wants_times));
    struct ring_entry entry = {.ticket = terms->ticket, .first = is_stamped ? now_ns() : 0};
    if (terms->is_timed) {
        entry.timing = timing_new();
        entry.items = 1;
        for (cl_uint axis = 0; axis < launch->dimensions; axis++)
            entry.items *= (float)launch->global[axis];
    }
    return entry;
}

static cl_int enqueue(const struct launch *launch, cl_event *event) {
    if (launch->command_type == CL_COMMAND_TASK)
        return driver.clEnqueueTask(launch->queue_handle, launch->kernel_handle, launch->wait_count,
                                    launch->waits, event);
    return driver.clEnqueueNDRangeKernel(launch->queue_handle, launch->kernel_handle, launch->dimensions,
                                         launch->offset, launch->global, launch->local, launch->wait_count,
                                         launch->waits, event);
}

static cl_int enqueue_timed(const struct launch *launch, uint32_t timing, bool tells_start) {
    struct stopwatch *watch =
        stopwatch_start(launch->queue, timing, tells_start, launch->wait_count, launch->waits);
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
static cl_int run_at_home(const struct launch *launch, const struct terms *terms, struct ring_entry *entry) {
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
        error = entry->timing ? enqueue_timed(launch, entry->timing, terms->flags & PERMIT_TELLS_START)
                              : enqueue(launch, launch->event);
    if (!error && terms->flags & PERMIT_WAITS_FOR_HOST)
        POKE(launch->queue->waits_for_host, true);
    if (entry->detail != HINDRANCE_FAILED)
        entry->second = command.copied_bytes;
    if (!error && entry->ticket)
        ring_launch(entry, uses, command.use_count);
    home_leave(&command, error);
    return error;
}

cl_int launch_run(struct launch *launch, const struct terms *terms) {
    enum hindrance hindrance = terms->flags & PERMIT_HOLD ? batch_hold(launch) : HINDRANCE_NONE;
    if (terms->flags & PERMIT_HOLD && !hindrance)
        return CL_SUCCESS;
    batch_flush();
    struct ring_entry entry = launch_entry(launch, terms);
    entry.detail = hindrance;
    if (terms->flags & PERMIT_MOVE && move_launch(launch, terms, 0, &entry))
        return CL_SUCCESS;
    if (entry.detail == HINDRANCE_FAILED || entry.detail == HINDRANCE_NO_ROOM)
        grants_forget();
    return run_at_home(launch, terms, &entry);
}

// Returns false for sizes that mean nothing to a grant. The driver says what it makes of those.
static bool measure(struct launch *launch) {
    if (launch->dimensions < 1 || launch->dimensions > 3 || !launch->global)
        return false;
    for (cl_uint axis = 0; axis < launch->dimensions; axis++) {
        if (!launch->global[axis] || (launch->local && !launch->local[axis]))
            return false;
        launch->measures[MEASURE_GLOBAL + axis] = launch->global[axis];
        launch->measures[MEASURE_LOCAL + axis] = launch->local ? launch->local[axis] : 0;
        launch->measures[MEASURE_OFFSET + axis] = launch->offset ? launch->offset[axis] : 0;
    }
    launch->measures[MEASURE_DIMENSIONS] = launch->dimensions;
    launch->measures[MEASURE_BYTES] = launch->kernel->memory_bytes;
    launch->signature = launch->kernel->signature;
    launch->has_exec_info = launch->kernel->has_exec_info;
    return true;
}

static cl_int map_launch(struct launch *launch) {
    launch->queue = record_find(&queue_kind, launch->queue_handle);
    launch->kernel = record_find(&kernel_kind, launch->kernel_handle);
    launch->arguments = launch->kernel ? launch->kernel->arguments : NULL;
    struct terms terms = {0};
    cl_int result = CL_SUCCESS;
    if (launch->queue && launch->kernel && measure(launch)) {
        launch->scope = python_scope();
        if (!grants_take(launch, &terms) && orders_ask(launch, &result))
            return result;
    }
    return launch_run(launch, &terms);
}

static cl_int enqueue_range(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                            const size_t *offset, const size_t *global, const size_t *local,
                            cl_uint wait_count, const cl_event *waits, cl_event *event) {
    return map_launch(&(struct launch){.queue_handle = queue,
                                       .kernel_handle = kernel,
                                       .command_type = CL_COMMAND_NDRANGE_KERNEL,
                                       .dimensions = dimensions,
                                       .offset = offset,
                                       .global = global,
                                       .local = local,
                                       .wait_count = wait_count,
                                       .waits = waits,
                                       .event = event});
}

static cl_int enqueue_task(cl_command_queue queue, cl_kernel kernel, cl_uint wait_count,
                           const cl_event *waits, cl_event *event) {
    static const size_t one = 1;
    return map_launch(&(struct launch){.queue_handle = queue,
                                       .kernel_handle = kernel,
                                       .command_type = CL_COMMAND_TASK,
                                       .dimensions = 1,
                                       .global = &one,
                                       .local = &one,
                                       .wait_count = wait_count,
                                       .waits = waits,
                                       .event = event});
}

void hook_launches(struct dispatch *table) {
    table->clEnqueueNDRangeKernel = enqueue_range;
    table->clEnqueueTask = enqueue_task;
}
