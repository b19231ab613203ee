#include "base/devices.h"

#include "base/driver.h"
#include "base/records.h"
#include "base/surroundings.h"
#include "messages.h"

enum { MAX_PLATFORMS = 32 };

static struct {
    cl_device_id handle;
    const struct dispatch *loader; // A process may have two, and each knows only its own drivers.
} devices[MAX_DEVICES];
static unsigned known_count;

unsigned device_number(cl_device_id handle, const struct dispatch *loader) {
    lock();
    unsigned number = 0;
    while (number < known_count && devices[number].handle != handle)
        number++;
    if (number == known_count && number < MAX_DEVICES) {
        devices[number].handle = handle;
        devices[number].loader = loader;
        known_count++;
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
    cl_device_id handle = number >= 0 && number < known_count ? devices[number].handle : NULL;
    unlock();
    return handle;
}

unsigned device_count(void) {
    lock();
    unsigned count = known_count;
    unlock();
    return count;
}

const struct dispatch *device_loader(unsigned number) { return devices[number].loader; }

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
    note_division_handler(&before);
    surroundings_restore(&before);
}

cl_platform_id platform_of(cl_device_id device) {
    cl_platform_id platform = NULL;
    driver.clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof(void *), &platform, NULL);
    return platform;
}
