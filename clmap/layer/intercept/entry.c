// The way in: a loader, or the stand-in for one, hands over its dispatch table and gets the layer's.
#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "base/affinity.h"
#include "base/driver.h"
#include "base/libraries.h"
#include "base/surroundings.h"
#include "intercept/commands.h"
#include "intercept/contexts.h"
#include "intercept/events.h"
#include "intercept/extensions.h"
#include "intercept/kernels.h"
#include "intercept/launches.h"
#include "intercept/lifetime.h"
#include "intercept/memory.h"
#include "intercept/programs.h"
#include "ipc/channel.h"
#include "launch/stay_home.h"

// pyopencl's wheel brings a loader of its own, so one process may have several.
enum { MAX_LOADERS = 3 };

static struct dispatch loaders[MAX_LOADERS], tables[MAX_LOADERS];
static _Atomic unsigned loader_count;

// Only its own loader knows a driver well enough to make a context. Every other call finds the driver through
// the object that it is given. A driver sizes its pool of threads by the caller's mask.
#define CONTEXT_HOOKS(number)                                                                                \
    static cl_context create_context_##number(const intptr_t *properties, cl_uint count,                     \
                                              const cl_device_id *devices, context_callback notify,          \
                                              void *data, cl_int *error) {                                   \
        bool was_pinned = unpin();                                                                           \
        return made(loaders[number].clCreateContext(properties, count, devices, notify, data, error),        \
                    &loaders[number], was_pinned);                                                           \
    }                                                                                                        \
    static cl_context create_context_of_type_##number(const intptr_t *properties, cl_bitfield type,          \
                                                      context_callback notify, void *data, cl_int *error) {  \
        bool was_pinned = unpin();                                                                           \
        return made(loaders[number].clCreateContextFromType(properties, type, notify, data, error),          \
                    &loaders[number], was_pinned);                                                           \
    }                                                                                                        \
    static cl_int list_devices_##number(cl_platform_id platform, cl_bitfield type, cl_uint room,             \
                                        cl_device_id *devices, cl_uint *count) {                             \
        cl_int error = loaders[number].clGetDeviceIDs(platform, type, room, devices, count);                 \
        if (!error && devices)                                                                               \
            give_back_division_handler(devices[0]);                                                          \
        return error;                                                                                        \
    }                                                                                                        \
    static void *find_extension_##number(const char *name) {                                                 \
        return extension_watched(name, loaders[number].clGetExtensionFunctionAddress(name));                 \
    }                                                                                                        \
    static void *find_platform_extension_##number(cl_platform_id platform, const char *name) {               \
        return extension_watched(name,                                                                       \
                                 loaders[number].clGetExtensionFunctionAddressForPlatform(platform, name));  \
    }                                                                                                        \
    static void hook_loader_##number(struct dispatch *table) {                                               \
        table->clGetDeviceIDs = list_devices_##number;                                                       \
        table->clCreateContext = create_context_##number;                                                    \
        table->clCreateContextFromType = create_context_of_type_##number;                                    \
        table->clGetExtensionFunctionAddress = find_extension_##number;                                      \
        table->clGetExtensionFunctionAddressForPlatform = find_platform_extension_##number;                  \
    }

static int is_wheels_loader(struct dl_phdr_info *library, size_t size, void *unused) {
    (void)size;
    (void)unused;
    return strstr(library->dlpi_name, "/libOpenCL-") != NULL;
}

// A library that is handed pyopencl's objects, such as CLBlast, uses them through the system's loader. That
// loads its layers only when it is asked for the drivers, which such a library need never do.
static void wake_systems_loader(void) {
    static _Atomic bool is_done;
    if (atomic_exchange(&is_done, true) || !dl_iterate_phdr(is_wheels_loader, NULL))
        return;
    void *in_use = dlopen("libOpenCL.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void *library = in_use ? in_use : dlopen("libOpenCL.so.1", RTLD_LAZY);
    cl_int (*list)(cl_uint, cl_platform_id *, cl_uint *) =
        library ? dlsym(library, "clGetPlatformIDs") : NULL;
    cl_uint count;
    if (list)
        list(0, NULL, &count);
    dlerror();
    // One that has no driver of its own loads no layer, and still passes calls on.
    if (in_use && PEEK(loader_count) < 2)
        stay_home_for_good();
}

static cl_context made(cl_context context, const struct dispatch *loader, bool was_pinned) {
    wake_systems_loader();
    if (was_pinned)
        repin();
    return context_adopt(context, loader);
}

CONTEXT_HOOKS(0)
CONTEXT_HOOKS(1)
CONTEXT_HOOKS(2)

static void hook(unsigned number) {
    static void (*const hook_loader[MAX_LOADERS])(struct dispatch *) = {hook_loader_0, hook_loader_1,
                                                                        hook_loader_2};
    struct dispatch *table = &tables[number];
    hook_loader[number](table);
    hook_contexts(table);
    hook_memory(table);
    hook_programs(table);
    hook_kernels(table);
    hook_commands(table);
    hook_events(table);
    hook_launches(table);
    // What the loader lacks stays missing, and needs no hook.
    void **ours = (void **)table, **theirs = (void **)&loaders[number];
    for (unsigned at = 0; at < DISPATCH_ENTRIES; at++)
        ours[at] = theirs[at] ? ours[at] : NULL;
}

// The names and meanings of the rest are those of the cl_loader_layers extension.
EXPORTED cl_int clInitLayer(cl_uint entries, const struct dispatch *target, cl_uint *entries_found,
                            const struct dispatch **table) {
    if (!target || !entries_found || !table)
        return CL_INVALID_VALUE;
    lock();
    unsigned number = PEEK(loader_count);
    entries = entries < DISPATCH_ENTRIES ? entries : DISPATCH_ENTRIES;
    *entries_found = entries;
    *table = target;
    if (number < MAX_LOADERS) {
        memcpy(&loaders[number], target, entries * sizeof(void *));
        *table = memcpy(&tables[number], &loaders[number], sizeof *tables);
        POKE(loader_count, number + 1);
    }
    // Moving and timing use markers and barriers of OpenCL 1.2.
    if (number < MAX_LOADERS && loaders[number].clEnqueueBarrierWithWaitList && channel_configure()) {
        if (!driver.clGetPlatformIDs) {
            driver = loaders[number];
            lifetime_watch();
        }
        keep_loaded(__builtin_return_address(0));
        keep_loaded((const void *)target->clGetPlatformIDs);
        hook(number);
    }
    unlock();
    return CL_SUCCESS;
}

// Khronos' loader silently skips a layer without these two.
EXPORTED cl_int clInitLayerWithProperties(cl_uint entries, const struct dispatch *target,
                                          cl_uint *entries_found, const struct dispatch **table,
                                          const void *properties) {
    (void)properties;
    return clInitLayer(entries, target, entries_found, table);
}

EXPORTED cl_int clDeinitLayer(void) { return CL_SUCCESS; }

EXPORTED cl_int clGetLayerInfo(cl_uint query, size_t room, void *value, size_t *size_found) {
    static const cl_uint version = CL_LAYER_API_VERSION_100;
    static const char name[] = "clmap";
    size_t size = query == CL_LAYER_API_VERSION ? sizeof version : query == CL_LAYER_NAME ? sizeof name : 0;
    if (!size || (value && room < size))
        return CL_INVALID_VALUE;
    if (value)
        memcpy(value, query == CL_LAYER_NAME ? (const void *)name : &version, size);
    if (size_found)
        *size_found = size;
    return CL_SUCCESS;
}

// How many loaders have come this way.
EXPORTED unsigned clmap_loaders(void) { return PEEK(loader_count); }
