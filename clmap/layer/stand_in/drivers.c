#include "stand_in/drivers.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdatomic.h>

enum { MAX_PLATFORMS = 32 };

typedef cl_int (*platform_lister)(cl_uint, cl_platform_id *, cl_uint *);

static _Atomic(void *) other_tables[MAX_PLATFORMS];

void vendor_survey(struct vendor *vendor) {
    cl_platform_id platform = NULL;
    char extensions[8192] = "";
    if (!vendor->real.clGetPlatformIDs(1, &platform, NULL) && platform)
        vendor->real.clGetPlatformInfo(platform, CL_PLATFORM_EXTENSIONS, sizeof extensions, extensions, NULL);
    if (platform && strstr(extensions, "cl_khr_icd"))
        vendor->objects_table = *(void **)platform;
}

static platform_lister lister_of(const char *path, size_t length) {
    char name[PATH_MAX] = "";
    memcpy(name, path, length < sizeof name ? length : 0);
    void *library = *name ? dlopen(name, RTLD_LAZY) : NULL;
    void *(*find)(const char *) = library ? dlsym(library, "clGetExtensionFunctionAddress") : NULL;
    return find ? find("clIcdGetPlatformIDsKHR") : NULL;
}

// Adds those that are new. The vendor's library may be among the machine's drivers too.
static cl_uint add(platform_lister list, bool is_other, cl_platform_id *all, cl_uint count) {
    cl_platform_id listed[MAX_PLATFORMS];
    cl_uint listed_count = 0;
    if (!list || list(MAX_PLATFORMS, listed, &listed_count))
        return count;
    for (cl_uint at = 0; at < listed_count && at < MAX_PLATFORMS && count < MAX_PLATFORMS; at++) {
        cl_uint known = 0;
        while (known < count && all[known] != listed[at])
            known++;
        if (known == count && is_other)
            other_tables[count] = *(void **)listed[at];
        if (known == count)
            all[count++] = listed[at];
    }
    return count;
}

cl_int vendor_list_all(struct vendor *vendor, const char *paths, cl_uint room, cl_platform_id *found,
                       cl_uint *count) {
    cl_platform_id all[MAX_PLATFORMS];
    vendor_survey(vendor);
    cl_uint total = add(vendor->real.clGetPlatformIDs, false, all, 0);
    while (*(paths += strspn(paths, ":"))) {
        total = add(lister_of(paths, strcspn(paths, ":")), true, all, total);
        paths += strcspn(paths, ":");
    }
    for (cl_uint at = 0; found && at < room && at < total; at++)
        found[at] = all[at];
    if (count)
        *count = total;
    return CL_SUCCESS;
}

// NOLINTBEGIN(performance-no-int-to-ptr): the arguments came as words.
static void **object_of(unsigned entry, const word *arguments) {
    if (entry == ENTRY(clCreateContext))
        return (cl_uint)arguments[1] && arguments[2] ? *(void **)arguments[2] : NULL;
    if (entry == ENTRY(clWaitForEvents))
        return (cl_uint)arguments[0] && arguments[1] ? *(void **)arguments[1] : NULL;
    bool has_none = entry == ENTRY(clGetPlatformIDs) || entry == ENTRY(clCreateContextFromType) ||
                    entry == ENTRY(clGetExtensionFunctionAddress) || entry == ENTRY(clUnloadCompiler) ||
                    entry == ENTRY(clGetGLContextInfoKHR);
    return has_none ? NULL : (void **)arguments[0];
}
// NOLINTEND(performance-no-int-to-ptr)

forwarded vendor_route(const struct vendor *vendor, unsigned entry, const word *arguments) {
    void **object = object_of(entry, arguments), *own = vendor->objects_table;
    bool is_other = object && own && *object != own;
    for (unsigned at = 0; object && !own && at < MAX_PLATFORMS; at++)
        is_other |= other_tables[at] && *object == other_tables[at];
    return (is_other ? (const forwarded *)*object : (const forwarded *)&vendor->real)[entry];
}
