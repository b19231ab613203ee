// The way in where an OpenCL library cannot load a layer: a vendor's own, or an old loader.
//
// This is preloaded, and hears of each library before any of its code runs. It points that library's OpenCL
// functions at relays of its own, which lead through the layer. So the name or path by which the library was
// opened does not matter, and all else that it exports stays as it was.
//
// It exports none of OpenCL's names, so a program that looks for them finds what it would without clmap. It
// does not wrap `dlopen`, which searches by its caller's paths. Nor is it an auditor: under LD_AUDIT, glibc
// corrupts the heap of a program with many thread-local libraries before 2.41, and AArch64's registers before
// 2.35.
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "stand_in/drivers.h"
#include "stand_in/symbols.h"

// A process may have an old loader and, behind or beside it, a vendor's library. Each has one set of relays
// for the program to call, and one for the layer. Those past the dispatch table are for extensions.
enum { MAX_LIBRARIES = 2, SLOTS = 256 };

static struct library {
    struct vendor vendor;
    const char *path; // NULL if this is free.
    bool is_present, is_loading;
    _Atomic(const forwarded *) table;
    unsigned extension_count;
    struct extension {
        const char *name;
        void *real;
        _Atomic(void *) watched;
    } extensions[SLOTS - DISPATCH_ENTRIES];
} libraries[MAX_LIBRARIES];

static const char *const NAMES[] = {
#define OTHER(name) #name,
#define USED(name, ...) OTHER(name)
#include "base/functions.h"
};

static char *layer_path, *driver_paths;
static bool is_clmaps_own, has_given_up;
static void *(*watch_extension)(const char *, void *);
static _Thread_local const struct library *last_asked_for_platforms;

static forwarded pick(unsigned number, const word *arguments);
DEFINE_RELAYS(RELAYS_1024, pick)

static const forwarded *relays_of(const struct library *library, bool for_layer) {
    return &relays[(2 * (library - libraries) + for_layer) * SLOTS];
}

static void read_variables(void) {
    const char *layer = secure_getenv("_CLMAP_LAYER"), *drivers = secure_getenv("_CLMAP_DRIVERS");
    layer_path = layer ? strdup(layer) : NULL;
    driver_paths = strdup(drivers ? drivers : "");
    // Such a process has no mapper, and needs to see the drivers that launches may move to.
    is_clmaps_own = !secure_getenv("_CLMAP_MAPPER");
}

static const forwarded *load_layer(struct library *library) {
    const struct dispatch *table = &library->vendor.real;
    // The layer keeps the library's objects and functions for good.
    dlopen(library->path, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    void *layer = layer_path ? dlopen(layer_path, RTLD_NOW) : NULL;
    unsigned (*loaders)(void) = layer ? (unsigned (*)(void))dlsym(layer, "clmap_loaders") : NULL;
    if (!loaders)
        return (const forwarded *)table;
    // If the library only leads to another that has the layer, a call must not pass through that twice.
    cl_uint before = loaders(), count;
    last_asked_for_platforms = library;
    vendor_survey(&library->vendor);
    if (loaders() != before || last_asked_for_platforms != library)
        return (const forwarded *)table;
    // What the library lacks stays missing.
    forwarded routes[DISPATCH_ENTRIES];
    for (unsigned entry = 0; entry < DISPATCH_ENTRIES; entry++)
        routes[entry] = ((const forwarded *)table)[entry] ? relays_of(library, true)[entry] : NULL;
    cl_int (*init)(cl_uint, const void *, cl_uint *, const struct dispatch **) = dlsym(layer, "clInitLayer");
    init(DISPATCH_ENTRIES, routes, &count, &table);
    watch_extension = dlsym(layer, "clmap_watch_extension");
    // A layer that has no room for another loader hands back the table that it was given.
    return table == (void *)routes ? (const forwarded *)&library->vendor.real : (const forwarded *)table;
}

static const forwarded *loaded(struct library *library) {
    static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    if (!library->table) {
        pthread_mutex_lock(&mutex);
        if (!library->table && !library->is_loading) {
            library->is_loading = true;
            library->table = load_layer(library);
            library->is_loading = false;
        }
        pthread_mutex_unlock(&mutex);
    }
    return library->table ? library->table : (const forwarded *)&library->vendor.real;
}

static cl_int list_all_0(cl_uint room, cl_platform_id *found, cl_uint *count) {
    return vendor_list_all(&libraries[0].vendor, driver_paths, room, found, count);
}

static cl_int list_all_1(cl_uint room, cl_platform_id *found, cl_uint *count) {
    return vendor_list_all(&libraries[1].vendor, driver_paths, room, found, count);
}

// A loader asks its drivers these, and a program that comes through one needs nothing from here.
static bool is_only_asking(unsigned entry, const word *arguments) {
    // NOLINTBEGIN(performance-no-int-to-ptr)
    if (entry == ENTRY(clGetExtensionFunctionAddress))
        return !may_use_buffers((const char *)arguments[0]);
    if (entry == ENTRY(clGetExtensionFunctionAddressForPlatform))
        return !may_use_buffers((const char *)arguments[1]);
    // NOLINTEND(performance-no-int-to-ptr)
    return entry <= ENTRY(clGetDeviceInfo);
}

static forwarded pick(unsigned number, const word *arguments) {
    struct library *library = &libraries[number / SLOTS / 2];
    unsigned entry = number % SLOTS;
    bool for_layer = number / SLOTS % 2;
    if (entry == ENTRY(clGetPlatformIDs))
        last_asked_for_platforms = library;
    if (entry == ENTRY(clGetPlatformIDs) && (for_layer || is_clmaps_own))
        return (forwarded)(void (*)(void))(library == libraries ? list_all_0 : list_all_1);
    // A loader takes its layers at this call. The program sees only the drivers that it would without clmap.
    if (entry == ENTRY(clGetPlatformIDs) && loaded(library))
        return ((const forwarded *)&library->vendor.real)[entry];
    if (entry < DISPATCH_ENTRIES)
        return for_layer || is_only_asking(entry, arguments)
                   ? vendor_route(&library->vendor, entry, arguments)
                   : loaded(library)[entry];
    struct extension *extension = &library->extensions[entry - DISPATCH_ENTRIES];
    if (!extension->watched) {
        loaded(library);
        extension->watched =
            watch_extension ? watch_extension(extension->name, extension->real) : extension->real;
    }
    return (forwarded)extension->watched;
}

static void *redirect(const char *name, void *function, void *data) {
    struct library *library = data;
    for (unsigned entry = 0; starts_with(name, "cl") && entry < DISPATCH_ENTRIES; entry++) {
        if (!strcmp(name, NAMES[entry])) {
            ((void **)&library->vendor.real)[entry] = function;
            return (void *)relays_of(library, false)[entry];
        }
    }
    if (!may_use_buffers(name) || library->extension_count == SLOTS - DISPATCH_ENTRIES)
        return function;
    library->extensions[library->extension_count] = (struct extension){name, function, NULL};
    return (void *)relays_of(library, false)[DISPATCH_ENTRIES + library->extension_count++];
}

// For an address that was bound before `redirect`.
static void *relay_for(const char *name, void *function, void *data) {
    struct library *library = data;
    for (unsigned entry = 0; function && entry < DISPATCH_ENTRIES; entry++)
        if (function == ((void **)&library->vendor.real)[entry] && !strcmp(name, NAMES[entry]))
            return (void *)relays_of(library, false)[entry];
    for (unsigned at = 0; at < library->extension_count; at++)
        if (function == library->extensions[at].real)
            return (void *)relays_of(library, false)[DISPATCH_ENTRIES + at];
    return function;
}

// Other drivers export OpenCL's functions too, but programs reach those through a loader.
static void *launcher_of(image *candidate) {
    const char *slash = strrchr(candidate->dlpi_name, '/'), *name = slash ? slash + 1 : candidate->dlpi_name;
    bool may_be_vendors = starts_with(name, "libOpenCL") || strstr(name, "mali") || strstr(name, "Mali");
    return may_be_vendors ? image_function(candidate, "clEnqueueNDRangeKernel") : NULL;
}

static struct library *library_with(const void *launcher) {
    for (struct library *library = libraries; library < libraries + MAX_LIBRARIES; library++)
        if (launcher == relays_of(library, false)[ENTRY(clEnqueueNDRangeKernel)])
            return library;
    return NULL;
}

static int note_if_present(struct dl_phdr_info *candidate, size_t size, void *unused) {
    (void)size, (void)unused;
    struct library *library = library_with(launcher_of(candidate));
    if (library)
        library->is_present = true;
    return 0;
}

// The addresses that a library has of its own functions are for calls that have been through the layer.
static int rebind(struct dl_phdr_info *user, size_t size, void *data) {
    (void)size;
    const struct library *library = data;
    return user->dlpi_name != library->path && !image_rebind(user, relay_for, data);
}

static bool stand_in_for(image *found, struct library *library) {
    *library = (struct library){.path = found->dlpi_name};
    if (!image_bind_own_calls(found) || !image_redirect(found, redirect, library))
        return false;
    // The layer must see all of a program's calls, or none.
    if (dl_iterate_phdr(rebind, library))
        library->table = (const forwarded *)&library->vendor.real;
    return true;
}

static int stand_in_if_needed(struct dl_phdr_info *candidate, size_t size, void *is_first_look) {
    (void)size;
    void *launcher = launcher_of(candidate);
    // One that does not announce itself may have been in use since the last look.
    if (!launcher || library_with(launcher) || image_mentions(candidate, "OPENCL_LAYERS") ||
        !(*(bool *)is_first_look || image_imports(candidate, "__gmon_start__")))
        return 0;
    struct library *room = libraries;
    while (room < libraries + MAX_LIBRARIES && room->path)
        room++;
    // One that is passed over now will be in use by the next look.
    has_given_up |= room == libraries + MAX_LIBRARIES || !stand_in_for(candidate, room);
    return has_given_up;
}

// As a callback, this has the dynamic linker's list to itself.
static int look_at_all(struct dl_phdr_info *first, size_t size, void *unused) {
    (void)size, (void)unused;
    static unsigned long long loads_seen;
    static bool has_variables;
    // Before the program can change them. The C library has none until it has been initialised itself.
    if (!has_variables && (has_variables = environ))
        read_variables();
    if (first->dlpi_adds == loads_seen || has_given_up)
        return 1;
    bool is_first_look = !loads_seen;
    loads_seen = first->dlpi_adds;
    // A program may open a library only to see whether it is there.
    dl_iterate_phdr(note_if_present, NULL);
    for (struct library *library = libraries; library < libraries + MAX_LIBRARIES; library++) {
        library->path = library->is_present ? library->path : NULL;
        library->is_present = false;
    }
    dl_iterate_phdr(stand_in_if_needed, &is_first_look);
    return 1;
}

__attribute__((constructor)) static void look(void) {
    int saved_errno = errno;
    dl_iterate_phdr(look_at_all, NULL);
    errno = saved_errno;
}

// The C library's start files have each library call this, if it exists, once it is relocated and before its
// constructors. It is meant for gprof, whose programs call their own.
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
EXPORTED void __gmon_start__(void) { look(); }
