#include "intercept/memory.h"

#include <stdlib.h>

#include "base/driver.h"
#include "base/process.h"
#include "launch/stay_home.h"
#include "memory/coherence.h"
#include "memory/samplers.h"
#include "memory/uses.h"
#include "sync/queues.h"

static void release_at_end(cl_event event, cl_int status, void *handle) {
    (void)event, (void)status;
    driver.clReleaseMemObject(handle);
}

// A destructor may free what a transfer is still using elsewhere, of which the program's driver knows
// nothing.
static void delay_destructor(const struct memory *root) {
    struct milestones *transfers = &root->context->transfers;
    cl_mem handle = root->copies->at[0].memory;
    for (size_t at = 0; at < transfers->count; at++)
        if (milestone_status(transfers->items[at]) > CL_COMPLETE && !driver.clRetainMemObject(handle))
            driver.clSetEventCallback(transfers->items[at]->event, CL_COMPLETE, release_at_end, handle);
}

static cl_int set_destructor(cl_mem handle, memory_callback callback, void *data) {
    struct memory *memory = record_find(&memory_kind, handle);
    if (memory)
        POKE(memory->root->has_destructor, true);
    return driver.clSetMemObjectDestructorCallback(handle, callback, data);
}

static void memory_clear(struct record *record) {
    struct memory *memory = (struct memory *)record;
    if (memory->root == memory) {
        if (memory->copies && PEEK(memory->has_destructor))
            delay_destructor(memory);
        coherence_forget(memory);
        report_freed(memory);
    } else {
        record_drop(&memory->root->record);
    }
    free(memory->image);
    record_drop(&memory->context->record);
}

RECORD_KIND(memory, MemObject)
RECORD_HOOKS(memory, cl_mem, MemObject)

// `fields` has the offset, size, kind, image and flags. With a parent, the new object is a view of it.
static cl_mem adopt(cl_mem handle, struct context *context, struct memory *parent, struct memory fields) {
    lock();
    struct memory *memory = handle && context ? record_new(&memory_kind) : NULL;
    if (memory) {
        record_hold(&context->record);
        memory->context = context;
        memory->root = parent ? parent->root : memory;
        memory->offset = fields.offset + (parent ? parent->offset : 0);
        memory->size = fields.size;
        memory->kind = fields.kind;
        memory->image = fields.image;
        memory->flags = fields.flags;
        POKE(memory->has_contents, fields.flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR));
        if (parent)
            record_hold(&memory->root->record);
        record_publish(&memory->record, handle);
    } else {
        free(fields.image);
    }
    unlock();
    // The parent could be reached through a handle that the layer does not know.
    if (handle && parent && !memory)
        stay_home_for_good();
    return handle;
}

static cl_mem adopt_buffer(cl_mem handle, cl_context context, cl_bitfield flags, size_t size) {
    return adopt(handle, record_find(&context_kind, context), NULL,
                 (struct memory){.size = size, .kind = ARGUMENT_KIND_BUFFER, .flags = flags});
}

static cl_mem create_buffer(cl_context context, cl_bitfield flags, size_t size, void *host, cl_int *error) {
    return adopt_buffer(driver.clCreateBuffer(context, flags, size, host, error), context, flags, size);
}

// An object with properties may stand for memory from outside OpenCL. With no record, it never moves.
static cl_mem create_buffer_with_properties(cl_context context, const cl_ulong *properties, cl_bitfield flags,
                                            size_t size, void *host, cl_int *error) {
    cl_mem handle = driver.clCreateBufferWithProperties(context, properties, flags, size, host, error);
    return handle && properties && *properties ? handle : adopt_buffer(handle, context, flags, size);
}

static cl_mem create_sub_buffer(cl_mem whole, cl_bitfield flags, cl_uint type, const void *info,
                                cl_int *error) {
    cl_mem handle = driver.clCreateSubBuffer(whole, flags, type, info, error);
    struct memory *parent = record_find(&memory_kind, whole);
    if (!handle || !parent)
        return handle;
    const cl_buffer_region *region = info;
    return adopt(
        handle, parent->context, parent,
        (struct memory){.offset = region->origin, .size = region->size, .kind = ARGUMENT_KIND_BUFFER});
}

// NULL for an image that cannot be copied as one block of pixels.
static struct image *describe_image(cl_mem handle, const cl_image_format *format,
                                    const cl_image_desc *given) {
    size_t region[3] = {given->image_width, given->image_height, 1}, pixel_bytes = 0;
    if (given->image_type == CL_MEM_OBJECT_IMAGE1D || given->image_type == CL_MEM_OBJECT_IMAGE1D_BUFFER)
        region[1] = 1;
    else if (given->image_type == CL_MEM_OBJECT_IMAGE3D)
        region[2] = given->image_depth;
    else if (given->image_type == CL_MEM_OBJECT_IMAGE2D_ARRAY)
        region[2] = given->image_array_size;
    else if (given->image_type != CL_MEM_OBJECT_IMAGE2D)
        return NULL;
    if (given->num_mip_levels || given->num_samples ||
        driver.clGetImageInfo(handle, CL_IMAGE_ELEMENT_SIZE, sizeof pixel_bytes, &pixel_bytes, NULL))
        return NULL;
    struct image *image = malloc(sizeof *image);
    if (image) {
        *image = (struct image){*format, *given, {region[0], region[1], region[2]}, pixel_bytes};
        image->description.image_row_pitch = image->description.image_slice_pitch = 0;
        image->description.buffer = NULL;
    }
    return image;
}

static cl_mem adopt_image(cl_mem handle, cl_context context, cl_bitfield flags, const cl_image_format *format,
                          const cl_image_desc *description) {
    if (!handle)
        return NULL;
    struct memory *parent = record_find(&memory_kind, description->buffer);
    // It may also lie over imported memory, or over another image.
    bool can_copy = !description->buffer || (parent && parent->kind == ARGUMENT_KIND_BUFFER);
    struct image *image = can_copy ? describe_image(handle, format, description) : NULL;
    struct memory fields = {
        .kind = ARGUMENT_KIND_OTHER_MEMORY, .size = parent ? parent->size : 0, .flags = flags};
    if (image) {
        fields.kind = ARGUMENT_KIND_IMAGE;
        fields.image = image;
        fields.size = image->region[0] * image->region[1] * image->region[2] * image->pixel_bytes;
    }
    if (image && parent && description->image_type == CL_MEM_OBJECT_IMAGE2D) {
        size_t row_pitch = description->image_row_pitch;
        driver.clGetImageInfo(handle, CL_IMAGE_ROW_PITCH, sizeof row_pitch, &row_pitch, NULL);
        fields.size = row_pitch ? row_pitch * image->region[1] : fields.size;
    }
    return adopt(handle, record_find(&context_kind, context), parent, fields);
}

static cl_mem create_image(cl_context context, cl_bitfield flags, const cl_image_format *format,
                           const cl_image_desc *description, void *host, cl_int *error) {
    cl_mem handle = driver.clCreateImage(context, flags, format, description, host, error);
    return adopt_image(handle, context, flags, format, description);
}

static cl_mem create_image_with_properties(cl_context context, const cl_ulong *properties, cl_bitfield flags,
                                           const cl_image_format *format, const cl_image_desc *description,
                                           void *host, cl_int *error) {
    cl_mem handle =
        driver.clCreateImageWithProperties(context, properties, flags, format, description, host, error);
    if (handle && properties && *properties && !description->buffer)
        return handle;
    return adopt_image(handle, context, flags, format, description);
}

static cl_mem create_image_2d(cl_context context, cl_bitfield flags, const cl_image_format *format,
                              size_t width, size_t height, size_t row_pitch, void *host, cl_int *error) {
    cl_mem handle = driver.clCreateImage2D(context, flags, format, width, height, row_pitch, host, error);
    cl_image_desc description = {
        .image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = width, .image_height = height};
    return adopt_image(handle, context, flags, format, &description);
}

static cl_mem create_image_3d(cl_context context, cl_bitfield flags, const cl_image_format *format,
                              size_t width, size_t height, size_t depth, size_t row_pitch, size_t slice_pitch,
                              void *host, cl_int *error) {
    cl_mem handle = driver.clCreateImage3D(context, flags, format, width, height, depth, row_pitch,
                                           slice_pitch, host, error);
    cl_image_desc description = {.image_type = CL_MEM_OBJECT_IMAGE3D,
                                 .image_width = width,
                                 .image_height = height,
                                 .image_depth = depth};
    return adopt_image(handle, context, flags, format, &description);
}

// A buffer that is lent is mapped, but not by the program.
static cl_int get_info(cl_mem handle, cl_uint query, size_t size, void *value, size_t *size_found) {
    cl_int error = driver.clGetMemObjectInfo(handle, query, size, value, size_found);
    struct memory *memory =
        query == CL_MEM_MAP_COUNT && value && !error ? record_find(&memory_kind, handle) : NULL;
    if (memory && memory->root == memory && !(PEEK(memory->state) & STATE_USERS))
        *(cl_uint *)value = 0;
    return error;
}

static void sampler_clear(struct record *record) {
    struct sampler *sampler = (struct sampler *)record;
    for (unsigned site = 1; site < MAX_SITES; site++)
        if (sampler->copies[site] && !process_is_fork())
            driver.clReleaseSampler(sampler->copies[site]);
    record_drop(&sampler->context->record);
}

RECORD_KIND(sampler, Sampler)
RECORD_HOOKS(sampler, cl_sampler, Sampler)

static cl_sampler adopt_sampler(cl_sampler handle, cl_context context_handle) {
    struct context *context = record_find(&context_kind, context_handle);
    static const cl_uint queries[] = {CL_SAMPLER_NORMALIZED_COORDS, CL_SAMPLER_ADDRESSING_MODE,
                                      CL_SAMPLER_FILTER_MODE};
    cl_uint values[3] = {0};
    for (int at = 0; handle && at < 3; at++)
        if (driver.clGetSamplerInfo(handle, queries[at], sizeof *values, &values[at], NULL))
            return handle;
    lock();
    struct sampler *sampler = handle && context ? record_new(&sampler_kind) : NULL;
    if (sampler) {
        record_hold(&context->record);
        sampler->context = context;
        sampler->normalised = values[0];
        sampler->addressing = values[1];
        sampler->filter = values[2];
        sampler->copies[0] = handle;
        record_publish(&sampler->record, handle);
    }
    unlock();
    return handle;
}

static cl_sampler create_sampler(cl_context context, cl_bool normalised, cl_uint addressing, cl_uint filter,
                                 cl_int *error) {
    return adopt_sampler(driver.clCreateSampler(context, normalised, addressing, filter, error), context);
}

static cl_sampler create_sampler_with_properties(cl_context context, const cl_ulong *properties,
                                                 cl_int *error) {
    return adopt_sampler(driver.clCreateSamplerWithProperties(context, properties, error), context);
}

void hook_memory(struct dispatch *table) {
    table->clCreateBuffer = create_buffer;
    table->clCreateBufferWithProperties = create_buffer_with_properties;
    table->clCreateSubBuffer = create_sub_buffer;
    table->clCreateImage = create_image;
    table->clCreateImageWithProperties = create_image_with_properties;
    table->clCreateImage2D = create_image_2d;
    table->clCreateImage3D = create_image_3d;
    table->clRetainMemObject = memory_retain;
    table->clReleaseMemObject = memory_release;
    table->clSetMemObjectDestructorCallback = set_destructor;
    table->clGetMemObjectInfo = get_info;
    table->clCreateSampler = create_sampler;
    table->clCreateSamplerWithProperties = create_sampler_with_properties;
    table->clRetainSampler = sampler_retain;
    table->clReleaseSampler = sampler_release;
}
