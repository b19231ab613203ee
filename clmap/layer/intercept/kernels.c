#include "intercept/kernels.h"

#include <stdlib.h>
#include <string.h>

#include "base/driver.h"
#include "intercept/memory.h"
#include "intercept/programs.h"
#include "launch/kernel.h"
#include "launch/stay_home.h"
#include "memory/samplers.h"

enum { MAX_NAME_BYTES = 1024, MAX_ARGUMENTS = 4096 };

static void kernel_clear(struct record *record) {
    struct kernel *kernel = (struct kernel *)record;
    for (cl_uint at = 0; at < kernel->argument_count; at++)
        free(kernel->arguments[at].large);
    free(kernel->arguments);
    record_drop(&kernel->routine->build->program->record);
}

RECORD_KIND(kernel, Kernel)
RECORD_HOOKS(kernel, cl_kernel, Kernel)

static struct kernel *adopt(cl_kernel handle, struct program *program) {
    if (!handle)
        return NULL;
    char name[MAX_NAME_BYTES];
    cl_uint count = 0;
    struct kernel *kernel = NULL;
    if (program && !driver.clGetKernelInfo(handle, CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL) &&
        !driver.clGetKernelInfo(handle, CL_KERNEL_NUM_ARGS, sizeof count, &count, NULL) &&
        count <= MAX_ARGUMENTS) {
        struct argument *arguments = calloc(count + 1, sizeof *arguments);
        lock();
        struct routine *routine = arguments ? routine_of(program, name) : NULL;
        if (routine && (kernel = record_new(&kernel_kind))) {
            record_hold(&program->record);
            kernel->routine = routine;
            kernel->argument_count = count;
            kernel->arguments = arguments;
            record_publish(&kernel->record, handle);
        } else {
            free(arguments);
        }
        unlock();
    }
    // With no record, nothing would tell which buffers the kernel's launches use.
    if (!kernel)
        stay_home_for_good();
    return kernel;
}

static cl_kernel create(cl_program program, const char *name, cl_int *error) {
    cl_kernel handle = driver.clCreateKernel(program, name, error);
    adopt(handle, record_find(&program_kind, program));
    return handle;
}

static cl_int create_all(cl_program program, cl_uint room, cl_kernel *handles, cl_uint *count_found) {
    cl_uint count = 0;
    // Some drivers tell a call that asks for nothing from one that asks for the count.
    cl_int error = driver.clCreateKernelsInProgram(program, room, handles,
                                                   handles && !count_found ? &count : count_found);
    if (!error && count_found)
        count = *count_found;
    for (cl_uint at = 0; !error && handles && at < count && at < room; at++)
        adopt(handles[at], record_find(&program_kind, program));
    return error;
}

static bool is_memory(enum argument_kind kind) {
    return kind == ARGUMENT_KIND_BUFFER || kind == ARGUMENT_KIND_IMAGE || kind == ARGUMENT_KIND_OTHER_MEMORY;
}

static uint64_t signature_part(cl_uint index, enum argument_kind kind, size_t size) {
    uint64_t part =
        (((uint64_t)(is_memory(kind) ? 0 : size) << 16 | index) << 3 | kind) * 0x9E3779B97F4A7C15U;
    return kind == ARGUMENT_KIND_UNSET ? 0 : (part ^ part >> 29) * 0xBF58476D1CE4E5B9U;
}

static void reshape(struct kernel *kernel, cl_uint index, enum argument_kind kind, size_t size) {
    struct argument *argument = &kernel->arguments[index];
    kernel->signature +=
        signature_part(index, kind, size) - signature_part(index, argument->kind, argument->size);
    kernel->memory_bytes +=
        (uint64_t)(is_memory(kind) ? size : 0) - (is_memory(argument->kind) ? argument->size : 0);
    argument->kind = kind;
    argument->size = size;
}

// A kernel that sees the host's memory may wait for the host, so another's grant must not cover it.
static void note_host_memory(struct kernel *kernel, cl_uint index, bool is_host_memory) {
    struct argument *argument = &kernel->arguments[index];
    kernel->signature += 2 * ((uint64_t)is_host_memory - argument->is_host_memory);
    argument->is_host_memory = is_host_memory;
}

// Devices round alike for some types of pixel and not for others, so a grant is for one type.
static void note_channel_type(struct kernel *kernel, cl_uint index, cl_uint type) {
    struct argument *argument = &kernel->arguments[index];
    kernel->signature += signature_part(index, ARGUMENT_KIND_VALUE, type) -
                         signature_part(index, ARGUMENT_KIND_VALUE, argument->channel_type);
    argument->channel_type = type;
}

static void keep_large(struct kernel *kernel, cl_uint index, size_t size, const void *value) {
    lock();
    struct argument *argument = &kernel->arguments[index];
    void *large = realloc(argument->large, size);
    if (large)
        argument->large = memcpy(large, value, size);
    argument->object = NULL;
    reshape(kernel, index, large ? ARGUMENT_KIND_VALUE : ARGUMENT_KIND_UNSET, large ? size : 0);
    unlock();
}

// These two let a grant depend on an image's shape and on a sampler's modes.
static uint64_t image_bits(const struct image *image) {
    return image ? image->region[0] | (uint64_t)image->region[1] << 24 | (uint64_t)image->region[2] << 48 : 0;
}

static size_t sampler_traits(const struct sampler *sampler) {
    return (sampler->normalised ? 1 : 0) | (sampler->filter & 1) << 1 | (sampler->addressing & 7) << 2;
}

APART static void keep(struct kernel *kernel, cl_uint index, size_t size, const void *value) {
    struct argument *argument = &kernel->arguments[index];
    enum argument_kind kind = value ? ARGUMENT_KIND_VALUE : ARGUMENT_KIND_SIZE_ONLY;
    struct record *object = NULL;
    if (value && size == sizeof(void *)) {
        void *handle;
        memcpy(&handle, value, sizeof handle);
        argument->bits = (uintptr_t)handle;
        object = record_find_any(handle);
        if (object && object->kind == &memory_kind) {
            kind = ((struct memory *)object)->kind;
            size = ((struct memory *)object)->size;
            const struct image *image = ((struct memory *)object)->image;
            argument->bits = image_bits(image);
            if (image)
                note_channel_type(kernel, index, image->format.image_channel_data_type);
            note_host_memory(kernel, index, ((struct memory *)object)->root->flags & CL_MEM_USE_HOST_PTR);
        } else if (object && object->kind == &sampler_kind) {
            kind = ARGUMENT_KIND_SAMPLER;
            size = sampler_traits((struct sampler *)object);
        } else {
            object = NULL;
        }
    } else if (value && size <= sizeof argument->bytes) {
        argument->bits = 0;
        memcpy(argument->bytes, value, size);
    } else if (value) {
        keep_large(kernel, index, size, value);
        return;
    }
    argument->object = object;
    argument->object_id = object ? PEEK(object->id) : 0;
    if (kind != argument->kind || size != argument->size)
        reshape(kernel, index, kind, size);
}

// Most programs set the same buffers again before each launch, and new values of the same scalars.
static inline bool keep_as_before(struct argument *argument, size_t size, const void *value) {
    void *handle;
    if (value && size == sizeof handle) {
        const struct record *object = argument_object(argument);
        memcpy(&handle, value, sizeof handle);
        return object && handle && PEEK(object->handle) == handle;
    }
    if (!value || size != sizeof(uint32_t) || argument->kind != ARGUMENT_KIND_VALUE || argument->size != size)
        return false;
    memcpy(argument->bytes, value, sizeof(uint32_t));
    return true;
}

static cl_int set_argument(cl_kernel handle, cl_uint index, size_t size, const void *value) {
    cl_int error = driver.clSetKernelArg(handle, index, size, value);
    struct kernel *kernel = error ? NULL : record_find(&kernel_kind, handle);
    if (kernel && index < kernel->argument_count && !keep_as_before(&kernel->arguments[index], size, value))
        keep(kernel, index, size, value);
    return error;
}

static cl_int set_svm_argument(cl_kernel handle, cl_uint index, const void *pointer) {
    cl_int error = driver.clSetKernelArgSVMPointer(handle, index, pointer);
    struct kernel *kernel = error ? NULL : record_find(&kernel_kind, handle);
    if (kernel && index < kernel->argument_count) {
        kernel->arguments[index].object = NULL;
        reshape(kernel, index, ARGUMENT_KIND_SVM, 0);
    }
    return error;
}

static void note_exec_info(struct kernel *kernel) {
    kernel->signature += !kernel->has_exec_info;
    kernel->has_exec_info = true;
}

// cl_arm_scheduling_controls' hints change no result. Any other setting may name pointers.
static bool is_hint(cl_uint name) {
    enum { BATCH_SIZE = 0x41E5, BATCH_SIZE_MODIFIER = 0x41E6, WARP_LIMIT = 0x41E8, QUEUED_BATCHES = 0x41F1 };
    return name == BATCH_SIZE || name == BATCH_SIZE_MODIFIER || name == WARP_LIMIT || name == QUEUED_BATCHES;
}

static cl_int set_exec_info(cl_kernel handle, cl_uint name, size_t size, const void *value) {
    cl_int error = driver.clSetKernelExecInfo(handle, name, size, value);
    struct kernel *kernel = error ? NULL : record_find(&kernel_kind, handle);
    if (kernel && !is_hint(name))
        note_exec_info(kernel);
    return error;
}

static cl_kernel clone_kernel(cl_kernel source, cl_int *error) {
    cl_kernel handle = driver.clCloneKernel(source, error);
    const struct kernel *original = record_find(&kernel_kind, source);
    struct kernel *kernel = adopt(handle, original ? original->routine->build->program : NULL);
    if (!kernel || !original)
        return handle;
    for (cl_uint at = 0; at < kernel->argument_count && at < original->argument_count; at++) {
        const struct argument *argument = &original->arguments[at];
        if (argument->kind == ARGUMENT_KIND_VALUE) {
            keep(kernel, at, argument->size, argument_value(argument));
        } else {
            reshape(kernel, at, argument->kind, argument->size);
            note_host_memory(kernel, at, argument->is_host_memory);
            note_channel_type(kernel, at, argument->channel_type);
            kernel->arguments[at] = *argument;
            kernel->arguments[at].large = NULL;
        }
    }
    if (original->has_exec_info)
        note_exec_info(kernel);
    return handle;
}

void hook_kernels(struct dispatch *table) {
    table->clCreateKernel = create;
    table->clCreateKernelsInProgram = create_all;
    table->clCloneKernel = clone_kernel;
    table->clSetKernelArg = set_argument;
    table->clSetKernelArgSVMPointer = set_svm_argument;
    table->clSetKernelExecInfo = set_exec_info;
    table->clRetainKernel = kernel_retain;
    table->clReleaseKernel = kernel_release;
}
