#include "sync/sites.h"

#include <stdlib.h>

#include "base/devices.h"
#include "base/process.h"
#include "base/records.h"
#include "base/surroundings.h"

static struct site sites[MAX_SITES];

cl_int site_open(unsigned index, uint64_t mask) {
    cl_device_id handles[MAX_DEVICES];
    cl_uint count = 0;
    const struct dispatch *loader = NULL;
    lock();
    bool is_open = sites[index].context;
    for (unsigned number = 0; number < device_count(); number++) {
        if (mask >> number & 1) {
            handles[count++] = device_handle(number);
            loader = device_loader(number);
        }
    }
    unlock();
    if (is_open)
        return CL_SUCCESS;

    // A driver may crash on a device that does not exist, or on another's.
    if (!count || count != (cl_uint)__builtin_popcountll(mask))
        return CL_INVALID_VALUE;
    cl_platform_id platform = platform_of(handles[0]);
    for (cl_uint at = 0; at < count; at++)
        if (!platform || platform_of(handles[at]) != platform)
            return CL_INVALID_VALUE;
    intptr_t properties[] = {CL_CONTEXT_PLATFORM, (intptr_t)platform, 0};
    cl_int error = CL_SUCCESS;
    struct surroundings before;
    surroundings_save(&before);
    cl_context context = loader->clCreateContext(properties, count, handles, NULL, NULL, &error);
    surroundings_restore(&before);
    if (!context)
        return error ? error : CL_OUT_OF_RESOURCES;
    process_renew_exit_handler();

    lock();
    is_open = sites[index].context;
    if (!is_open)
        sites[index] = (struct site){.context = context, .index = index, .devices = mask};
    unlock();
    if (is_open)
        driver.clReleaseContext(context);
    return CL_SUCCESS;
}

struct site *site_find(struct site *home, int64_t index) {
    if (index == 0)
        return home;
    return index > 0 && index < MAX_SITES && sites[index].context ? &sites[index] : NULL;
}

static struct stream *stream_at(struct stream **slot, struct site *site, int64_t device) {
    if (*slot)
        return *slot;
    struct stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return NULL;
    stream->context = site->context;
    stream->needs_finish = works_in_finish(device_handle(device));
    stream->queue =
        driver.clCreateCommandQueue(site->context, device_handle(device), CL_QUEUE_PROFILING_ENABLE, NULL);
    stream->profiles = stream->queue;
    // rusticl refuses to profile on a GPU that has no timestamps.
    if (!stream->profiles)
        stream->queue = driver.clCreateCommandQueue(site->context, device_handle(device), 0, NULL);
    if (stream->queue) {
        stream->traps_division = stream->compiles_late = site->index && is_pocls_cpu(device_handle(device));
        stream->tells_start = tells_start(device_handle(device));
        stream->runs_in_the_call = runs_in_the_call(stream->queue);
        return *slot = stream;
    }
    free(stream);
    return NULL;
}

struct stream *site_stream(struct site *site, int64_t device) {
    if (device < 0 || device >= MAX_DEVICES || !(site->devices >> device & 1))
        return NULL;
    return stream_at(&site->streams[device], site, device);
}

struct stream *site_transfers(struct site *site) {
    return site->devices ? stream_at(&site->transfers, site, __builtin_ctzll(site->devices)) : NULL;
}

void site_mark(const struct site *site, struct milestones *milestones) {
    for (unsigned device = 0; device < MAX_DEVICES; device++)
        if (site->streams[device])
            milestones_add(milestones, site->streams[device]->last_command);
    struct milestone *marker = site->transfers ? stream_mark(site->transfers, NULL) : NULL;
    milestones_add(milestones, marker);
    milestone_drop(marker);
}

void mark_own_sites(struct milestones *milestones) {
    for (unsigned index = 1; index < MAX_SITES; index++)
        if (sites[index].context)
            site_mark(&sites[index], milestones);
}

void queue_list_add(struct queue_list *list, cl_command_queue handle) {
    if (list->count < MAX_LISTED_QUEUES && !driver.clRetainCommandQueue(handle))
        list->handles[list->count++] = handle;
}

void list_streams_to_finish(struct queue_list *list) {
    for (unsigned index = 1; index < MAX_SITES; index++) {
        for (unsigned device = 0; device < MAX_DEVICES; device++) {
            const struct stream *stream = sites[index].streams[device];
            if (stream && stream->needs_finish && milestone_status(stream->last_command) > CL_COMPLETE)
                queue_list_add(list, stream->queue);
        }
    }
}

void stream_note_shape(struct stream *stream, uint64_t shape) {
    uint32_t hash = shape * 0x9E3779B97F4A7C15U >> 32;
    uint32_t *known = &stream->shapes[hash % (sizeof stream->shapes / sizeof *stream->shapes)];
    if (stream->compiles_late && *known != hash)
        milestone_replace(&stream->last_new_launch, stream->last_command);
    *known = hash;
}

void mark_compiling(struct milestones *milestones) {
    for (unsigned index = 1; index < MAX_SITES; index++)
        for (unsigned device = 0; device < MAX_DEVICES; device++)
            if (sites[index].streams[device])
                milestones_add(milestones, sites[index].streams[device]->last_new_launch);
}

static void stream_close(struct stream *stream) {
    if (!stream)
        return;
    milestone_drop(stream->last_command);
    milestone_drop(stream->last_new_launch);
    if (!process_is_fork())
        driver.clReleaseCommandQueue(stream->queue);
    free(stream);
}

void site_close(struct site *site) {
    stream_close(site->transfers);
    for (unsigned device = 0; device < MAX_DEVICES; device++)
        stream_close(site->streams[device]);
}
