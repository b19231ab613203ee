#include "memory/views.h"

#include <stdlib.h>
#include <string.h>

#include "ipc/ring.h"
#include "memory/transfer.h"
#include "sync/timing.h"

static const size_t ORIGIN[3];

static bool is_2d(const struct image *image) {
    return image->description.image_type == CL_MEM_OBJECT_IMAGE2D;
}

bool view_is_staged(const struct memory *memory) {
    return memory->image && memory != memory->root && (is_2d(memory->image) || memory->offset);
}

static size_t row_bytes(const struct image *image) { return image->region[0] * image->pixel_bytes; }

static bool is_same(const struct view *view, const struct memory *memory) {
    const struct image *image = memory->image ? memory->image : &(struct image){0};
    return view->offset == memory->offset && view->size == memory->size &&
           view->image.description.image_type == image->description.image_type &&
           !memcmp(&view->image.format, &image->format, sizeof image->format) &&
           !memcmp(view->image.region, image->region, sizeof image->region);
}

static struct view *find(const struct memory *memory, const struct copy *copy) {
    struct view *view = copy->views;
    while (view && !is_same(view, memory))
        view = view->next;
    return view;
}

static cl_int make(struct view *view, const struct memory *memory, const struct copy *copy) {
    const struct image *image = memory->image;
    cl_context context = copy->site->context;
    cl_int error = CL_SUCCESS;
    if (!image) {
        view->buffer = driver.clCreateSubBuffer(copy->memory, CL_MEM_READ_WRITE, CL_BUFFER_CREATE_TYPE_REGION,
                                                &(cl_buffer_region){memory->offset, memory->size}, &error);
        return error;
    }
    // A staged 1D image lies over a buffer of its own. A 2D one needs one to close the gaps between its rows.
    size_t tight_bytes = row_bytes(image) * image->region[1];
    if (is_2d(image) ? tight_bytes != memory->size : view_is_staged(memory))
        view->buffer = driver.clCreateBuffer(context, CL_MEM_READ_WRITE, tight_bytes, NULL, &error);
    view->own_bytes = (is_2d(image) + !!view->buffer) * tight_bytes;
    copy->site->resident_bytes += view->own_bytes;
    view->image = *image;
    if (!is_2d(image))
        view->image.description.buffer = view->buffer ? view->buffer : copy->memory;
    if (!error)
        view->pixels = driver.clCreateImage(context, CL_MEM_READ_WRITE, &image->format,
                                            &view->image.description, NULL, &error);
    return error;
}

static struct copy *copy_of(const struct memory *memory, const struct visit *visit) {
    return &memory->root->copies->at[visit->site->index];
}

cl_mem view_at(const struct memory *memory, const struct visit *visit, cl_int *error) {
    struct copy *copy = copy_of(memory, visit);
    if (!visit->site->index)
        return PEEK(memory->record.handle);
    if (memory == memory->root || (!memory->image && memory->size == memory->root->size))
        return copy->memory;
    struct view *view = find(memory, copy);
    if (!view) {
        view = calloc(1, sizeof *view);
        if (!view || (*error = make(view, memory, copy))) {
            transfer_free_views(copy->site, view);
            return NULL;
        }
        view->offset = memory->offset;
        view->size = memory->size;
        view->next = copy->views;
        copy->views = view;
        copy->view_count++;
    }
    return view->pixels ? view->pixels : view->buffer;
}

static cl_int copy_rows(cl_command_queue queue, const struct view *view, cl_mem whole, bool is_back,
                        cl_event *event) {
    size_t pitch = view->size / view->image.region[1], at[3] = {view->offset, 0, 0};
    size_t region[3] = {row_bytes(&view->image), view->image.region[1], 1};
    if (is_back)
        return driver.clEnqueueCopyBufferRect(queue, view->buffer, whole, ORIGIN, at, region, 0, 0, pitch, 0,
                                              0, NULL, event);
    return driver.clEnqueueCopyBufferRect(queue, whole, view->buffer, at, ORIGIN, region, pitch, 0, 0, 0, 0,
                                          NULL, event);
}

static cl_int copy_pixels(cl_command_queue queue, const struct view *view, cl_mem whole, bool is_back,
                          cl_event *event) {
    cl_mem rows = view->buffer ? view->buffer : whole;
    size_t offset = view->buffer ? 0 : view->offset;
    if (is_back)
        return driver.clEnqueueCopyImageToBuffer(queue, view->pixels, rows, ORIGIN, view->image.region,
                                                 offset, 0, NULL, event);
    return driver.clEnqueueCopyBufferToImage(queue, rows, view->pixels, offset, ORIGIN, view->image.region, 0,
                                             NULL, event);
}

// The caller gets the event of the last command.
static cl_int stage(const struct memory *memory, bool is_back, struct visit *visit, cl_event *event) {
    struct copy *copy = copy_of(memory, visit);
    const struct view *view = find(memory, copy);
    bool takes_both = view->buffer && is_2d(&view->image),
         ends_with_rows = takes_both ? is_back : !!view->buffer;
    struct stopwatch *watch = stopwatch_for_copy(visit->stream, visit->timing, memory->size);
    cl_int error = CL_SUCCESS;
    if (takes_both)
        error = (is_back ? copy_pixels : copy_rows)(visit->stream->queue, view, copy->memory, is_back, NULL);
    if (!error)
        error = (ends_with_rows ? copy_rows : copy_pixels)(visit->stream->queue, view, copy->memory, is_back,
                                                           event);
    stopwatch_stop(watch, error ? NULL : *event);
    if (!error) {
        visit->copied_bytes += (int64_t)memory->size;
        ring_count_copy(memory->size);
    }
    return error;
}

cl_int view_fill(const struct memory *memory, struct visit *visit) {
    if (!visit->site->index || !view_is_staged(memory))
        return CL_SUCCESS;
    cl_event event;
    cl_int error = stage(memory, false, visit, &event);
    if (!error)
        driver.clReleaseEvent(event);
    return error;
}

void view_used(const struct memory *memory, bool writes, struct visit *visit, struct milestone **last) {
    if (!visit->site->index || !writes || !view_is_staged(memory) || milestone_status(*last) < 0)
        return;
    cl_event event;
    // The kernel has been enqueued, so it cannot run at home instead. It counts as having failed.
    if (stage(memory, true, visit, &event) &&
        (event = driver.clCreateUserEvent(visit->stream->context, NULL)))
        driver.clSetUserEventStatus(event, CL_OUT_OF_RESOURCES);
    if (event) {
        milestone_drop(*last);
        *last = stream_milestone(visit->stream, event);
    }
}
