#include "launch/errands.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/devices.h"
#include "base/process.h"
#include "base/surroundings.h"
#include "ipc/ring.h"
#include "memory/coherence.h"
#include "memory/transfer.h"
#include "sync/assisting.h"
#include "sync/events.h"

static cl_program build_on(cl_context context, cl_device_id device, const struct prepare_message *order,
                           bool from_binary, cl_int *error) {
    const void *text = from_binary ? order->binary.data : order->source.data;
    size_t size = from_binary ? order->binary.size : order->source.size;
    char *options = strndup(order->options.data, order->options.size);
    cl_program program = NULL;
    *error = CL_INVALID_VALUE;
    if (size && options && from_binary)
        program = driver.clCreateProgramWithBinary(context, 1, &device, &size, (const unsigned char **)&text,
                                                   NULL, error);
    else if (size && options)
        program = driver.clCreateProgramWithSource(context, 1, (const char **)&text, &size, error);
    if (program && (*error = driver.clBuildProgram(program, 1, &device, options, NULL, NULL))) {
        driver.clReleaseProgram(program);
        program = NULL;
    }
    free(options);
    return program;
}

// The caller frees `data`.
static struct bytes binary_of(cl_program program) {
    size_t sizes[MAX_DEVICES] = {0}, size_found = 0, at = 0;
    void *binaries[MAX_DEVICES] = {0};
    if (driver.clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes, &size_found))
        return (struct bytes){0};
    while (at < MAX_DEVICES - 1 && !sizes[at])
        at++;
    binaries[at] = sizes[at] && sizes[at] < MAX_PACKET_BYTES / 2 ? malloc(sizes[at]) : NULL;
    size_t list_bytes = size_found / sizeof *sizes * sizeof *binaries;
    bool known =
        binaries[at] && !driver.clGetProgramInfo(program, CL_PROGRAM_BINARIES, list_bytes, binaries, NULL);
    return (struct bytes){binaries[at], known ? sizes[at] : 0};
}

// Two threads may make the same twin at once. The first one's stays.
static void *twin_keep(struct twin **twins, const struct prepare_message *order, void *handle,
                       void (*release)(void *)) {
    lock();
    if (handle && !twin_add(twins, order->site, order->device, handle))
        release(handle);
    handle = twin_find(*twins, order->site, order->device);
    unlock();
    return handle;
}

struct building {
    const struct prepare_message *order;
    struct errand_result_message *outcome;
    cl_context context;
    cl_program program;
};

static void *build_twin(void *data) {
    struct building *job = data;
    cl_device_id device = device_handle(job->order->device);
    cl_int error;
    if (!(job->program = build_on(job->context, device, job->order, true, &error)) &&
        (job->program = build_on(job->context, device, job->order, false, &error)) &&
        job->order->wants_binary)
        job->outcome->contents = binary_of(job->program);
    job->outcome->error = error;
    return NULL;
}

static cl_program program_for(struct build *build, const struct prepare_message *order,
                              struct errand_result_message *outcome) {
    if (order->site == 0)
        return PEEK(build->program->record.handle);
    cl_program program = twin_keep(&build->twins, order, NULL, release_program);
    if (program || (outcome->error = site_open(order->site, order->site_devices)))
        return program;
    lock();
    struct building job = {order, outcome, .context = site_find(NULL, order->site)->context};
    unlock();
    struct surroundings before;
    surroundings_save(&before);
    with_large_stack(build_twin, &job);
    surroundings_restore(&before);
    return twin_keep(&build->twins, order, job.program, release_program);
}

// A driver may crash on a device that is not its context's.
static bool is_at_site(struct context *home, const struct prepare_message *order) {
    lock();
    const struct site *site = site_find(&home->site, order->site);
    uint64_t devices = site ? site->devices : (uint64_t)order->site_devices;
    unlock();
    return devices >> order->device & 1;
}

bool errand_prepare(const struct launch *launch, const struct prepare_message *order, struct packet *reply) {
    cl_device_id device = device_handle(order->device);
    struct routine *routine = launch->kernel->routine;
    if (!device || (uint64_t)order->site >= MAX_SITES || process_is_fork() ||
        !is_at_site(routine->build->program->context, order))
        return false;
    struct errand_result_message outcome = {.message = MESSAGE_ERRAND_RESULT};
    cl_kernel kernel = twin_keep(&routine->twins, order, NULL, release_kernel);
    cl_program program = kernel ? NULL : program_for(routine->build, order, &outcome);
    cl_int error = (cl_int)outcome.error;
    if (program)
        kernel = twin_keep(&routine->twins, order, driver.clCreateKernel(program, routine->name, &error),
                           release_kernel);
    size_t group_items = 0;
    cl_ulong local_bytes = 0;
    if (kernel && !(error = driver.clGetKernelWorkGroupInfo(kernel, device, CL_KERNEL_WORK_GROUP_SIZE,
                                                            sizeof group_items, &group_items, NULL)))
        error = driver.clGetKernelWorkGroupInfo(kernel, device, CL_KERNEL_LOCAL_MEM_SIZE, sizeof local_bytes,
                                                &local_bytes, NULL);
    outcome.hindrance = error || !kernel ? HINDRANCE_FAILED : HINDRANCE_NONE;
    outcome.error = error;
    outcome.first = (int64_t)group_items;
    outcome.second = (int64_t)local_bytes;
    packet_add(reply, &outcome);
    free((void *)outcome.contents.data);
    return true;
}

// Waiting for the program's own commands is not clmap's cost.
static bool wait_for_program(struct milestones *milestones, int64_t patience_ms) {
    int64_t started_ns = now_ns();
    bool is_over = milestones_wait_at_most(milestones, patience_ms);
    ring_count_wait(started_ns - now_ns());
    return is_over;
}

static void assist(int64_t patience_ms) {
    int64_t started_ns = now_ns();
    assist_drivers(patience_ms);
    ring_count_wait(started_ns - now_ns());
}

// Gathers what a read of the root at home must wait for.
static enum hindrance gather(const struct launch *launch, struct memory *root, struct milestones *waits) {
    enum hindrance hindrance = may_wait() ? events_hindrance(launch->queue, launch->wait_count, launch->waits)
                                          : HINDRANCE_WAITS_FOR_HOST;
    if (hindrance)
        return hindrance;
    struct visit visit = {0};
    hindrance = coherence_at_home(root, false, &visit) ? HINDRANCE_FAILED : HINDRANCE_NONE;
    *waits = visit.waits;
    context_mark(root->context, waits);
    events_as_milestones(launch->queue, launch->wait_count, launch->waits, waits);
    return hindrance;
}

// They must lie in one slice. A buffer has no rows, so any part of it will do.
static bool is_whole_rows(const struct image *image, size_t offset, size_t size) {
    if (!image)
        return true;
    size_t row_bytes = image->region[0] * image->pixel_bytes, slice_bytes = row_bytes * image->region[1];
    return offset % row_bytes == 0 && size % row_bytes == 0 && offset % slice_bytes + size <= slice_bytes;
}

bool errand_fetch(const struct launch *launch, cl_int result, const struct fetch_message *order,
                  struct packet *reply) {
    if ((uint64_t)order->argument >= launch->kernel->argument_count)
        return false;
    struct memory *memory = argument_memory(&launch->arguments[order->argument]);
    size_t offset = size_from(order->offset), size = size_from(order->size);
    if (memory && (!size || size > MAX_PACKET_BYTES / 2 || size > memory->size ||
                   offset > memory->size - size || !is_whole_rows(memory->root->image, offset, size)))
        return false;
    struct errand_result_message outcome = {MESSAGE_ERRAND_RESULT,
                                            result ? HINDRANCE_FAILED : HINDRANCE_RELEASED, .error = result};
    struct milestones waits = {0}, reading = {0};
    int64_t started_ns = now_ns();
    assist(order->patience_ms);
    lock();
    if (!result && memory && memory->kind != ARGUMENT_KIND_OTHER_MEMORY)
        outcome.hindrance = gather(launch, memory->root, &waits);
    unlock();
    if (!wait_for_program(&waits, outcome.hindrance ? 0 : order->patience_ms) && !outcome.hindrance)
        outcome.hindrance = HINDRANCE_WAITS_FOR_HOST;
    outcome.second = now_ns() - started_ns;
    void *contents = memory && !outcome.hindrance ? malloc(size) : NULL;
    if (contents) {
        struct memory *root = memory->root;
        struct milestone *milestone = NULL;
        lock();
        struct copy home = {.site = &root->context->site, .memory = PEEK(root->record.handle)};
        outcome.error = transfer_read(root, &home, memory->offset + offset, size, contents, &milestone);
        milestones_add(&reading, milestone);
        milestone_drop(milestone);
        unlock();
        outcome.error = outcome.error ? outcome.error : milestones_wait(&reading);
        outcome.first = PEEK(root->writes);
        outcome.contents = (struct bytes){contents, outcome.error ? 0 : size};
    }
    if (!outcome.hindrance && !outcome.contents.size)
        outcome.hindrance = HINDRANCE_FAILED;
    packet_add(reply, &outcome);
    free(contents);
    return true;
}

void errand_assist(const struct assist_message *order, struct packet *reply) {
    assist(order->patience_ms);
    packet_add(reply, &(struct errand_result_message){.message = MESSAGE_ERRAND_RESULT});
}

void errand_drain(const struct drain_message *order, struct packet *reply) {
    struct milestones waits = {0};
    assist(order->patience_ms);
    lock();
    bool is_over = may_wait();
    if (is_over) {
        mark_everything(&waits);
        mark_own_sites(&waits);
    }
    unlock();
    is_over = wait_for_program(&waits, order->patience_ms) && is_over;
    packet_add(reply,
               &(struct errand_result_message){
                   MESSAGE_ERRAND_RESULT, .hindrance = is_over ? HINDRANCE_NONE : HINDRANCE_WAITS_FOR_HOST});
}
