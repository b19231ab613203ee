#include "launch/move.h"

#include "base/process.h"
#include "base/surroundings.h"
#include "memory/coherence.h"
#include "memory/samplers.h"
#include "memory/transfer.h"
#include "memory/views.h"
#include "sync/division.h"
#include "sync/events.h"
#include "sync/timing.h"

struct move {
    struct launch *launch;
    uint64_t batch;
    struct use *uses;
    size_t use_count;
    struct visit visit;
    struct milestone *kernel_milestone,
        *milestone; // The second is later if images have to be copied back to their buffers.
};

enum hindrance move_hindrance(const struct launch *launch) {
    const struct context *context = launch->queue->context;
    enum hindrance hindrance = process_hindrance();
    if (hindrance || (hindrance = events_hindrance(launch->queue, launch->wait_count, launch->waits)))
        return hindrance;
    if (traps_floats())
        return HINDRANCE_TRAPS;
    if (launch->kernel->routine->build->program->context != context)
        return HINDRANCE_FOREIGN;
    for (cl_uint axis = 0; launch->local && axis < launch->dimensions; axis++)
        if (launch->global[axis] % launch->local[axis])
            return HINDRANCE_UNEVEN;
    for (cl_uint at = 0; at < launch->kernel->argument_count; at++) {
        const struct argument *argument = &launch->arguments[at];
        const struct memory *memory = argument_memory(argument);
        if (argument->object && !argument_object(argument))
            return HINDRANCE_RELEASED;
        if (memory ? memory->context != context
                   : argument->object && ((struct sampler *)argument->object)->context != context)
            return HINDRANCE_FOREIGN;
        if (memory && (PEEK(memory->root->tied) || memory->kind == ARGUMENT_KIND_OTHER_MEMORY))
            return HINDRANCE_TIED;
        if (memory && !launch->proxy && PEEK(memory->root->state) & STATE_USERS)
            return HINDRANCE_IN_USE;
    }
    return may_wait() ? HINDRANCE_NONE : HINDRANCE_WAITS_FOR_HOST;
}

static cl_int bind(const struct move *move, cl_kernel kernel, cl_uint index) {
    const struct argument *argument = &move->launch->arguments[index];
    if (argument->kind == ARGUMENT_KIND_VALUE || argument->kind == ARGUMENT_KIND_SIZE_ONLY)
        return driver.clSetKernelArg(kernel, index, argument->size, argument_value(argument));
    void *object = argument_object(argument), *handle = NULL;
    cl_int error = CL_INVALID_VALUE;
    if (object && argument->kind == ARGUMENT_KIND_SAMPLER)
        handle = sampler_at(object, move->visit.site, &error);
    else if (object)
        handle = view_at(object, &move->visit, &error);
    return handle ? driver.clSetKernelArg(kernel, index, sizeof handle, &handle) : error;
}

static bool is_overwritten(const struct launch *launch, uint64_t overwritten, const struct memory *root) {
    bool is_filled = false;
    for (cl_uint at = 0; overwritten && at < launch->kernel->argument_count; at++) {
        const struct memory *memory = argument_memory(&launch->arguments[at]);
        if (memory && memory->root == root && (at >= 64 || !(overwritten >> at & 1) || memory != root))
            return false;
        is_filled |= memory == root;
    }
    return is_filled;
}

static cl_int bring(struct move *move, const struct terms *terms, const struct use *use) {
    move->visit.overwrites = use->writes && is_overwritten(move->launch, terms->overwritten, use->root);
    return coherence_bring(use->root, use->writes, &move->visit);
}

static bool is_written(cl_uint index, uint64_t read_only) { return index >= 64 || !(read_only >> index & 1); }

// A staged image is copied back whole, over whatever the kernel has written there through another argument.
static bool staging_would_clash(const struct launch *launch, uint64_t read_only) {
    for (cl_uint at = 0; at < launch->kernel->argument_count; at++) {
        const struct memory *image = argument_memory(&launch->arguments[at]);
        if (!image || !view_is_staged(image) || !is_written(at, read_only))
            continue;
        for (cl_uint other = 0; other < launch->kernel->argument_count; other++) {
            const struct memory *memory = argument_memory(&launch->arguments[other]);
            if (other != at && memory && memory->root == image->root && is_written(other, read_only) &&
                memory->offset < image->offset + image->size && image->offset < memory->offset + memory->size)
                return true;
        }
    }
    return false;
}

// PoCL compiles for each local size, which it derives from the global one if none is given, and apart for
// small launches and for those with offsets.
static uint64_t shape_of(const struct launch *launch) {
    uint64_t shape = launch->kernel->routine->id;
    for (cl_uint axis = 0; axis < launch->dimensions; axis++) {
        shape = shape * 1000003 + (launch->local ? launch->local[axis] : launch->global[axis]);
        shape = shape * 4 + (launch->global[axis] >= UINT16_MAX ? 2 : 0) +
                (launch->offset && launch->offset[axis]);
    }
    return shape;
}

static cl_int enqueue(struct move *move, cl_kernel kernel, uint64_t read_only) {
    const struct launch *launch = move->launch;
    const struct memory *memory;
    cl_uint count = launch->kernel->argument_count;
    cl_int error = CL_SUCCESS;
    for (cl_uint at = 0; at < count && !error; at++)
        error = bind(move, kernel, at);
    error = error ? error : stream_follow(move->visit.stream, &move->visit.waits);
    for (cl_uint at = 0; at < count && !error; at++)
        if ((memory = argument_memory(&launch->arguments[at])))
            error = view_fill(memory, &move->visit);
    if (error)
        return error;
    division_guard_raise(move->visit.stream);
    cl_event event = NULL;
    struct stopwatch *watch =
        move->visit.timing ? stopwatch_for_launch(move->visit.stream, move->visit.timing) : NULL;
    error = driver.clEnqueueNDRangeKernel(move->visit.stream->queue, kernel, launch->dimensions,
                                          launch->offset, launch->global, launch->local, 0, NULL, &event);
    stopwatch_stop(watch, error ? NULL : event);
    if (error)
        return error;
    move->milestone = milestone_keep(move->kernel_milestone = stream_milestone(move->visit.stream, event));
    for (cl_uint at = 0; at < count; at++)
        if ((memory = argument_memory(&launch->arguments[at])))
            view_used(memory, is_written(at, read_only), &move->visit, &move->milestone);
    milestone_replace(&move->visit.stream->last_command, move->milestone);
    stream_note_shape(move->visit.stream, shape_of(launch));
    return CL_SUCCESS;
}

// Every root is settled afterwards, whatever this returns. `error` is the driver's, for HINDRANCE_FAILED.
static enum hindrance start(struct move *move, const struct terms *terms, cl_int *error) {
    const struct launch *launch = move->launch;
    struct site *site = move->visit.site = site_find(&launch->queue->context->site, terms->site);
    cl_kernel kernel = twin_find(launch->kernel->routine->twins, terms->site, terms->device);
    move->visit.room_bytes = terms->room_bytes;
    move->visit.lend_bytes = terms->lend_bytes;
    *error = CL_OUT_OF_RESOURCES;
    if (!site || !kernel || !(move->visit.stream = site_stream(site, terms->device)))
        return HINDRANCE_FAILED;
    if (launch->event && launch->queue->profiles && !move->visit.stream->profiles)
        return HINDRANCE_NO_PROFILING;
    if (move->visit.stream->compiles_late && watches_children())
        return HINDRANCE_CHILDREN;
    if (site->index && staging_would_clash(launch, terms->read_only))
        return HINDRANCE_OVERLAP;
    bool is_free = true;
    for (size_t at = 0; at < move->use_count; at++)
        is_free &= coherence_claim(move->uses[at].root);
    // In the program's own context nothing is copied, so other users are no concern.
    if (!is_free && site->index)
        return HINDRANCE_IN_USE;
    // A buffer that may have been written comes home whole, even if the kernel never does write it.
    for (size_t at = 0; site->index && at < move->use_count; at++)
        if (move->uses[at].writes && transfer_is_protected(move->uses[at].root))
            return HINDRANCE_WRITE_PROTECTED;

    queue_mark_for_move(launch->queue, move->batch, &move->visit.waits);
    events_as_milestones(launch->queue, launch->wait_count, launch->waits, &move->visit.waits);
    for (size_t at = 0; at < move->use_count; at++)
        if ((*error = bring(move, terms, &move->uses[at])))
            return *error == NO_ROOM ? HINDRANCE_NO_ROOM : HINDRANCE_FAILED;
    if ((*error = enqueue(move, kernel, terms->read_only)))
        return HINDRANCE_FAILED;
    for (size_t at = 0; at < move->use_count; at++)
        coherence_used(move->uses[at].root, move->uses[at].writes, &move->visit, move->milestone);
    return HINDRANCE_NONE;
}

static void end(struct move *move, struct ring_entry *entry, cl_int error) {
    for (size_t at = 0; at < move->use_count; at++)
        coherence_settle(move->uses[at].root);
    milestones_clear(&move->visit.waits);
    milestone_drop(move->kernel_milestone);
    milestone_drop(move->milestone);
    entry->second = entry->detail == HINDRANCE_FAILED ? error : move->visit.copied_bytes;
}

// On a CPU driver, programs read and write a buffer's host memory without mapping it. So such a buffer comes
// home as a part of each launch. Returns the milestone with which the launch is over.
static struct milestone *return_host_memory(struct move *move) {
    struct visit back = {.timing = move->visit.timing};
    for (size_t at = 0; move->visit.site->index && at < move->use_count; at++)
        if (move->uses[at].root->flags & CL_MEM_USE_HOST_PTR)
            coherence_at_home(move->uses[at].root, true, &back);
    move->visit.copied_bytes += back.copied_bytes;
    struct milestone *marker = back.waits.count ? stream_mark(move->visit.stream, &back.waits) : NULL;
    milestones_clear(&back.waits);
    return marker ? marker : milestone_keep(move->milestone);
}

static void hand_over(struct move *move, cl_event proxy) {
    struct milestone *last = return_host_memory(move);
    queue_note_move(move->launch->queue, move->batch, last);
    proxy_start(proxy, move->kernel_milestone, last, CL_SUCCESS);
    milestone_drop(last);
}

static bool waits_in_the_call(const struct launch *launch, const struct terms *terms) {
    struct site *site = process_hindrance() ? NULL : site_find(&launch->queue->context->site, terms->site);
    const struct stream *launches = site ? site_stream(site, terms->device) : NULL;
    const struct stream *transfers = launches && site->index ? site_transfers(site) : NULL;
    return (launches && launches->runs_in_the_call) || (transfers && transfers->runs_in_the_call);
}

// A stream that runs in the call would wait for earlier commands under the lock, which the program's
// callbacks on those commands may need. So they are waited for first, without it.
static void lock_for_move(const struct launch *launch, const struct terms *terms) {
    lock();
    if (waits_in_the_call(launch, terms) && !move_hindrance(launch)) {
        struct milestones waits = {0};
        context_mark(launch->queue->context, &waits);
        milestones_add_all(&waits, &launch->queue->moved);
        unlock();
        milestones_wait(&waits);
        lock();
    }
}

APART bool move_launch(struct launch *launch, const struct terms *terms, uint64_t batch,
                       struct ring_entry *entry) {
    struct use uses[launch->kernel->argument_count + 1];
    struct move move = {launch, batch, uses, .visit = {launch->queue, .timing = entry->timing}};
    cl_int error = CL_OUT_OF_HOST_MEMORY;
    lock_for_move(launch, terms);
    move.use_count = launch_uses(launch, terms->read_only, uses);
    // `batch_hold` has checked a held launch for hindrances. Its call has returned, so in the program's own
    // context it must run, whatever has changed since.
    entry->detail = launch->proxy && terms->site == 0 ? HINDRANCE_NONE : move_hindrance(launch);
    cl_event proxy = launch->proxy;
    if (!entry->detail && launch->event && !(proxy = proxy_new(launch->queue, launch->command_type)))
        entry->detail = HINDRANCE_FAILED;
    if (!entry->detail)
        entry->detail = start(&move, terms, &error);
    if (!entry->detail) {
        hand_over(&move, proxy);
        if (launch->event)
            *launch->event = proxy;
    } else if (proxy != launch->proxy) {
        proxy_cancel(proxy);
    }
    end(&move, entry, error);
    if (!entry->detail && entry->ticket)
        report_launch(entry, launch->queue, uses, move.use_count);
    unlock();
    return !entry->detail;
}
