#include "sites.h"

#include <stdlib.h>

#include "steps.h"

enum { MAX_PLATFORMS = 32 };

static struct {
    cl_device_id handle;
    const struct dispatch *loader; // A process may have two, and each knows only its own drivers.
} devices[MAX_DEVICES];
static unsigned device_count, described_count;
static struct site sites[MAX_SITES];

unsigned device_number(cl_device_id handle, const struct dispatch *loader) {
    lock();
    unsigned number = 0;
    while (number < device_count && devices[number].handle != handle)
        number++;
    if (number == device_count && number < MAX_DEVICES) {
        devices[number].handle = handle;
        devices[number].loader = loader;
        device_count++;
    }
    unlock();
    return number;
}

uint64_t device_mask(cl_uint count, const cl_device_id *handles, const struct dispatch *loader) {
    uint64_t mask = 0;
    for (cl_uint at = 0; at < count; at++) {
        unsigned number = device_number(handles[at], loader);
        mask |= number < MAX_DEVICES ? UINT64_C(1) << number : 0;
    }
    return mask;
}

cl_device_id device_handle(int64_t number) {
    lock();
    cl_device_id handle = number >= 0 && number < device_count ? devices[number].handle : NULL;
    unlock();
    return handle;
}

void devices_discover(const struct dispatch *loader) {
    struct surroundings before;
    surroundings_save(&before);
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint platform_count = 0;
    if (loader->clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count))
        platform_count = 0;
    for (cl_uint at = 0; at < platform_count && at < MAX_PLATFORMS; at++) {
        cl_device_id found[MAX_DEVICES];
        cl_uint count = 0;
        if (!loader->clGetDeviceIDs(platforms[at], CL_DEVICE_TYPE_ALL, MAX_DEVICES, found, &count))
            device_mask(count < MAX_DEVICES ? count : MAX_DEVICES, found, loader);
    }
    note_division_handler();
    surroundings_restore(&before);
}

static cl_platform_id platform_of(cl_device_id device) {
    cl_platform_id platform = NULL;
    driver.clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof(void *), &platform, NULL);
    return platform;
}

static void describe(struct packet *packet, unsigned number, cl_uint query) {
    cl_device_id device = devices[number].handle;
    char value[16384];
    size_t size = 0;
    cl_int error = CL_INVALID_VALUE;
    if (query > CL_PLATFORM_VENDOR)
        error = driver.clGetDeviceInfo(device, query, sizeof value, value, &size);
    else if (platform_of(device))
        error =
            devices[number].loader->clGetPlatformInfo(platform_of(device), query, sizeof value, value, &size);
    if (!error && size <= sizeof value)
        packet_add(packet, &(struct device_fact_message){MESSAGE_DEVICE_FACT, number, query, {value, size}});
}

void devices_describe(struct packet *packet, bool afresh) {
    static const cl_uint queries[] = {CL_PLATFORM_VERSION, CL_PLATFORM_NAME, CL_PLATFORM_VENDOR,
                                      DEVICE_QUERIES};
    lock();
    for (unsigned number = afresh ? 0 : described_count; number < device_count; number++)
        for (size_t at = 0; at < sizeof queries / sizeof *queries; at++)
            describe(packet, number, queries[at]);
    described_count = device_count;
    unlock();
}

cl_int site_open(unsigned index, uint64_t mask, bool is_cpu) {
    cl_device_id handles[MAX_DEVICES];
    cl_uint count = 0;
    const struct dispatch *loader = NULL;
    lock();
    bool is_open = sites[index].context;
    for (unsigned number = 0; number < device_count; number++) {
        if (mask >> number & 1) {
            handles[count++] = devices[number].handle;
            loader = devices[number].loader;
        }
    }
    unlock();
    if (is_open || !count)
        return is_open ? CL_SUCCESS : CL_INVALID_VALUE;

    // A driver may crash on another's device.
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
    if (is_cpu)
        restore_division_handler();
    process_watch_exit();

    lock();
    is_open = sites[index].context;
    if (!is_open)
        sites[index] = (struct site){.context = context, .index = index, .devices = mask};
    unlock();
    if (is_open)
        driver.clReleaseContext(context);
    return CL_SUCCESS;
}

struct site *site_find(struct context *home, int64_t index) {
    if (index == 0)
        return home ? &home->site : NULL;
    return index > 0 && index < MAX_SITES && sites[index].context ? &sites[index] : NULL;
}

static struct stream *stream_at(struct stream **slot, struct site *site, int64_t device) {
    if (*slot)
        return *slot;
    struct stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return NULL;
    stream->site = site;
    stream->needs_finish = works_in_finish(devices[device].handle);
    stream->queue =
        driver.clCreateCommandQueue(site->context, devices[device].handle, CL_QUEUE_PROFILING_ENABLE, NULL);
    if (stream->queue) {
        stream->runs_in_the_call = runs_in_the_call(stream->queue);
        return *slot = stream;
    }
    free(stream);
    return NULL;
}

struct stream *site_stream(struct site *site, int64_t device) {
    if (device < 0 || device >= device_count || !(site->devices >> device & 1))
        return NULL;
    return stream_at(&site->streams[device], site, device);
}

struct stream *site_transfers(struct site *site) {
    return site->devices ? stream_at(&site->transfers, site, __builtin_ctzll(site->devices)) : NULL;
}

void site_mark(const struct site *site, struct steps *steps) {
    for (unsigned device = 0; device < device_count; device++)
        if (site->streams[device])
            steps_add(steps, site->streams[device]->last_launch);
    cl_event marker;
    if (site->transfers && !driver.clEnqueueMarkerWithWaitList(site->transfers->queue, 0, NULL, &marker)) {
        struct step *step = stream_step(site->transfers, marker);
        steps_add(steps, step);
        step_drop(step);
    }
}

void mark_own_sites(struct steps *steps) {
    for (unsigned index = 1; index < MAX_SITES; index++)
        if (sites[index].context)
            site_mark(&sites[index], steps);
}

static void stream_close(struct stream *stream) {
    if (!stream)
        return;
    step_drop(stream->last_launch);
    if (!process_is_fork())
        driver.clReleaseCommandQueue(stream->queue);
    free(stream);
}

void site_close(struct site *site) {
    stream_close(site->transfers);
    for (unsigned device = 0; device < device_count; device++)
        stream_close(site->streams[device]);
}
