// The devices that the process can see, and the layer's own contexts and queues on them.
#pragma once
#include "codec.h"
#include "objects.h"

// Adds all that a loader lists. Called without the lock.
void devices_discover(const struct dispatch *loader);
// The device's number, which is MAX_DEVICES if there is no room for another.
unsigned device_number(cl_device_id handle, const struct dispatch *loader);
uint64_t device_mask(cl_uint count, const cl_device_id *handles, const struct dispatch *loader);
cl_device_id device_handle(int64_t number);
// Describes the devices that the mapper has not heard of; with `afresh`, all.
void devices_describe(struct packet *packet, bool afresh);

// Makes the layer's context for a site, if it has none. Called without the lock.
cl_int site_open(unsigned index, uint64_t mask, bool is_cpu);

// These need the lock, and return NULL on failure.
struct site *site_find(struct context *home, int64_t index);
struct stream *site_stream(struct site *site, int64_t device);
struct stream *site_transfers(struct site *site);
void site_mark(const struct site *site, struct steps *steps);
void mark_own_sites(struct steps *steps);
void site_close(struct site *site);
