#include "memory/transfer.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/process.h"
#include "ipc/ring.h"
#include "sync/timing.h"

static const size_t ORIGIN[3];

// A part of a root in the host's memory.
struct block {
    void *pointer;
    size_t offset, size, row_pitch, slice_pitch;
};

static cl_mem create_like(const struct memory *root, cl_context context, size_t size, cl_int *error) {
    const struct image *image = root->image;
    if (image)
        return driver.clCreateImage(context, CL_MEM_READ_WRITE, &image->format, &image->description, NULL,
                                    error);
    return driver.clCreateBuffer(context, CL_MEM_READ_WRITE, size, NULL, error);
}

cl_int transfer_allocate(const struct memory *root, struct copy *copy) {
    cl_int error = CL_SUCCESS;
    if ((copy->memory = create_like(root, copy->site->context, root->size, &error)))
        copy->site->resident_bytes += root->size;
    return error;
}

void transfer_free_views(struct site *site, struct view *view) {
    for (struct view *next; view; free(view), view = next) {
        next = view->next;
        site->resident_bytes -= view->own_bytes;
        if (view->pixels && !process_is_fork())
            driver.clReleaseMemObject(view->pixels);
        if (view->buffer && !process_is_fork())
            driver.clReleaseMemObject(view->buffer);
    }
}

void transfer_free(const struct memory *root, struct copy *copy) {
    transfer_free_views(copy->site, copy->views);
    copy->views = NULL;
    copy->view_count = 0;
    copy->site->resident_bytes -= copy->borrowed ? 0 : root->size;
    if (!process_is_fork())
        driver.clReleaseMemObject(copy->memory);
    copy->memory = copy->borrowed = NULL;
}

// Ends a command: `milestone` is then the command, unless it has failed.
static cl_int conclude(const struct stream *stream, cl_int error, cl_event event,
                       struct milestone **milestone) {
    if (!error) {
        milestone_drop(*milestone);
        *milestone = stream_milestone(stream, event);
    }
    return error;
}

static cl_int follow(const struct stream *stream, struct milestone *milestone) {
    return stream_follow(stream, &(struct milestones){&milestone, !!milestone, 1});
}

static cl_int map(const struct stream *stream, const struct memory *root, cl_mem memory, cl_bitfield flags,
                  struct block *block, struct milestone **milestone) {
    cl_int error = CL_SUCCESS;
    cl_event event = NULL;
    *block = (struct block){.size = root->size};
    if (root->image)
        block->pointer =
            driver.clEnqueueMapImage(stream->queue, memory, CL_FALSE, flags, ORIGIN, root->image->region,
                                     &block->row_pitch, &block->slice_pitch, 0, NULL, &event, &error);
    else
        block->pointer = driver.clEnqueueMapBuffer(stream->queue, memory, CL_FALSE, flags, 0, root->size, 0,
                                                   NULL, &event, &error);
    return conclude(stream, error, event, milestone);
}

static cl_int unmap(const struct stream *stream, cl_mem memory, void *pointer, struct milestone **milestone) {
    cl_event event = NULL;
    cl_int error = driver.clEnqueueUnmapMemObject(stream->queue, memory, pointer, 0, NULL, &event);
    return conclude(stream, error, event, milestone);
}

static cl_int read_rows(cl_command_queue queue, const struct image *image, cl_mem memory,
                        const struct block *block, cl_event *event) {
    size_t row_bytes = image->region[0] * image->pixel_bytes, first = block->offset / row_bytes;
    size_t origin[3] = {0, first % image->region[1], first / image->region[1]};
    size_t region[3] = {image->region[0], block->size / row_bytes, 1};
    return driver.clEnqueueReadImage(queue, memory, CL_FALSE, origin, region, 0, 0, block->pointer, 0, NULL,
                                     event);
}

static cl_int read_or_write(cl_command_queue queue, const struct memory *root, cl_mem memory, bool reads,
                            const struct block *block, cl_event *event) {
    if (!root->image && reads)
        return driver.clEnqueueReadBuffer(queue, memory, CL_FALSE, block->offset, block->size, block->pointer,
                                          0, NULL, event);
    if (!root->image)
        return driver.clEnqueueWriteBuffer(queue, memory, CL_FALSE, block->offset, block->size,
                                           block->pointer, 0, NULL, event);
    cl_uint type = root->image->description.image_type;
    size_t slice_pitch =
        type == CL_MEM_OBJECT_IMAGE1D || type == CL_MEM_OBJECT_IMAGE2D ? 0 : block->slice_pitch;
    if (reads && block->size < root->size)
        return read_rows(queue, root->image, memory, block, event);
    if (reads)
        return driver.clEnqueueReadImage(queue, memory, CL_FALSE, ORIGIN, root->image->region,
                                         block->row_pitch, slice_pitch, block->pointer, 0, NULL, event);
    return driver.clEnqueueWriteImage(queue, memory, CL_FALSE, ORIGIN, root->image->region, block->row_pitch,
                                      slice_pitch, block->pointer, 0, NULL, event);
}

static cl_int copy_within(cl_command_queue queue, const struct memory *root, cl_mem from, cl_mem to,
                          cl_event *event) {
    if (root->image)
        return driver.clEnqueueCopyImage(queue, from, to, ORIGIN, ORIGIN, root->image->region, 0, NULL,
                                         event);
    return driver.clEnqueueCopyBuffer(queue, from, to, 0, 0, root->size, 0, NULL, event);
}

bool transfer_is_closed_to_host(const struct memory *root, bool reads) {
    return root->flags & (CL_MEM_HOST_NO_ACCESS | (reads ? CL_MEM_HOST_WRITE_ONLY : CL_MEM_HOST_READ_ONLY));
}

// What the program has closed to the host goes by way of an open object in its context.
static cl_int exchange(const struct stream *stream, const struct memory *root, const struct copy *copy,
                       bool reads, const struct block *block, struct milestone **milestone) {
    cl_command_queue queue = stream->queue;
    cl_event event = NULL;
    cl_int error = CL_SUCCESS;
    if (copy->site->index || !transfer_is_closed_to_host(root, reads)) {
        error = read_or_write(queue, root, copy->memory, reads, block, &event);
        return conclude(stream, error, event, milestone);
    }
    cl_mem relay = create_like(root, copy->site->context, root->size, &error);
    if (!relay)
        return error;
    if (reads && !(error = copy_within(queue, root, copy->memory, relay, NULL)))
        error = read_or_write(queue, root, relay, true, block, &event);
    if (!reads && !(error = read_or_write(queue, root, relay, false, block, NULL)))
        error = copy_within(queue, root, relay, copy->memory, &event);
    driver.clReleaseMemObject(relay);
    return conclude(stream, error, event, milestone);
}

static void free_staging(cl_event event, cl_int status, void *staging) {
    (void)event, (void)status;
    free(staging);
}

// Slower than by a mapping, but it gets the only valid copy away from a driver that has refused to map it.
static cl_int stage(const struct memory *root, const struct copy *from, const struct copy *to,
                    struct passed *passed) {
    struct stream *reading = site_transfers(from->site), *writing = site_transfers(to->site);
    struct block block = {.pointer = malloc(root->size), .size = root->size};
    if (!block.pointer)
        return CL_OUT_OF_HOST_MEMORY;
    cl_int error = exchange(reading, root, from, true, &block, &passed->from);
    if (!error && !(error = follow(writing, passed->from)) &&
        !(error = exchange(writing, root, to, false, &block, &passed->to)))
        ring_count_copy(root->size);
    const struct milestone *last = passed->to ? passed->to : passed->from;
    if (last)
        driver.clSetEventCallback(last->event, CL_COMPLETE, free_staging, block.pointer);
    else
        free(block.pointer);
    return error; // NOLINT(clang-analyzer-unix.Malloc): the callback frees it.
}

// One side is mapped, and the other reads or writes the mapping. The mapped one is never the program's.
cl_int transfer_copy(const struct memory *root, const struct copy *from, const struct copy *to,
                     struct milestones *waits, uint32_t timing, struct passed *passed) {
    bool reads = from->site->index == 0;
    const struct copy *mapped = reads ? to : from, *other = reads ? from : to;
    struct milestone **mapping = reads ? &passed->to : &passed->from,
                     **copying = reads ? &passed->from : &passed->to;
    struct stream *maps = site_transfers(mapped->site), *copies = site_transfers(other->site);
    if (!maps || !copies)
        return CL_OUT_OF_RESOURCES;
    struct block block;
    cl_int error = stream_follow(maps, waits);
    if (error)
        return error;
    if ((error = map(maps, root, mapped->memory, reads ? CL_MAP_WRITE_INVALIDATE_REGION : CL_MAP_READ, &block,
                     mapping)))
        return reads ? error : stage(root, from, to, passed);
    if (!(error = follow(copies, *mapping))) {
        struct stopwatch *watch = stopwatch_for_copy(copies, timing, root->size);
        error = exchange(copies, root, other, reads, &block, copying);
        stopwatch_stop(watch, error || !*copying ? NULL : (*copying)->event);
    }
    if (!error) {
        ring_count_copy(root->size);
        error = follow(maps, *copying);
    }
    cl_int unmapping = unmap(maps, mapped->memory, block.pointer, mapping);
    return error ? error : unmapping;
}

// The kernel ORs 0 into the word, atomically, and fails where the program itself would crash.
static bool is_protected(uintptr_t address) {
    uint32_t nobody = 0;
    return syscall(SYS_futex, &nobody, FUTEX_WAKE_OP_PRIVATE, 0, 0L, address & ~(uintptr_t)3,
                   FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0)) < 0 &&
           errno == EFAULT;
}

bool transfer_is_protected(const struct memory *root) {
    uintptr_t start = 0;
    if (root->flags & CL_MEM_USE_HOST_PTR)
        driver.clGetMemObjectInfo(PEEK(root->record.handle), CL_MEM_HOST_PTR, sizeof start, &start, NULL);
    return start && (is_protected(start) || is_protected(start + root->size - 1));
}

// A driver may write to host memory when it maps it, whatever the mapping is for.
bool transfer_can_lend(const struct memory *root) {
    return !root->image && !transfer_is_closed_to_host(root, true) &&
           !transfer_is_closed_to_host(root, false) && !transfer_is_protected(root);
}

// A driver may keep a copy of memory that it is given to use. Mapping brings the two into step, so a loan is
// right on any driver, and free on one that works in place.
static cl_int synchronise(const struct stream *stream, const struct memory *root, cl_mem memory,
                          cl_bitfield flags, struct milestone **milestone) {
    struct block block;
    cl_int error = map(stream, root, memory, flags, &block, milestone);
    return error ? error : unmap(stream, memory, block.pointer, milestone);
}

cl_int transfer_lend(const struct memory *root, const struct copy *home, struct copy *to,
                     struct milestones *waits, struct passed *passed) {
    struct stream *here = site_transfers(home->site), *there = site_transfers(to->site);
    if (!here || !there)
        return CL_OUT_OF_RESOURCES;
    struct block block;
    cl_int error = stream_follow(here, waits);
    if (error || (error = map(here, root, home->memory, CL_MAP_READ | CL_MAP_WRITE, &block, &passed->from)))
        return error;
    if (to->memory && to->borrowed != block.pointer)
        transfer_free(root, to);
    if (!to->memory)
        to->memory = driver.clCreateBuffer(to->site->context, CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR,
                                           root->size, block.pointer, &error);
    to->borrowed = to->memory ? block.pointer : NULL;
    if (error || (error = follow(there, passed->from)) ||
        (error = synchronise(there, root, to->memory, CL_MAP_WRITE_INVALIDATE_REGION, &passed->to))) {
        unmap(here, home->memory, block.pointer, &passed->from);
        milestone_replace(&root->copies->at[0].write, passed->from);
    }
    return error;
}

cl_int transfer_give_back(const struct memory *root, const struct copy *from, const struct copy *home,
                          struct milestones *waits, struct passed *passed) {
    struct stream *here = site_transfers(home->site), *there = site_transfers(from->site);
    cl_int error = stream_follow(there, waits);
    // OpenCL also allows a buffer to be read into the very memory that it uses.
    if (!error && synchronise(there, root, from->memory, CL_MAP_READ, &passed->from))
        error = transfer_read(root, from, 0, root->size, from->borrowed, &passed->from);
    if (error || (error = follow(here, passed->from)))
        return error;
    return unmap(here, home->memory, from->borrowed, &passed->to);
}

cl_int transfer_read(const struct memory *root, const struct copy *from, size_t offset, size_t size, void *to,
                     struct milestone **milestone) {
    struct stream *stream = site_transfers(from->site);
    if (!stream)
        return CL_OUT_OF_RESOURCES;
    return exchange(stream, root, from, true, &(struct block){to, offset, size, 0, 0}, milestone);
}

cl_int transfer_clear(const struct memory *root, const struct copy *copy, struct milestones *waits,
                      struct milestone **milestone) {
    static const char zeros[128];
    struct stream *stream = site_transfers(copy->site);
    cl_int error = stream ? stream_follow(stream, waits) : CL_OUT_OF_RESOURCES;
    if (error)
        return error;
    // Drivers fill a pattern at a time, so it is the widest that divides the size.
    size_t width = sizeof zeros;
    while (root->size % width)
        width /= 2;
    cl_event event = NULL;
    if (root->image)
        error = driver.clEnqueueFillImage(stream->queue, copy->memory, zeros, ORIGIN, root->image->region, 0,
                                          NULL, &event);
    else
        error = driver.clEnqueueFillBuffer(stream->queue, copy->memory, zeros, width, 0, root->size, 0, NULL,
                                           &event);
    return conclude(stream, error, event, milestone);
}
