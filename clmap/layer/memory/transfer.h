// The driver calls that get a root's contents from one site to another. They only enqueue, under the lock.
#pragma once
#include "memory/roots.h"

// The last milestone on each side of a transfer. The caller drops both, also after a failure.
struct passed {
    struct milestone *from, *to;
};

cl_int transfer_allocate(const struct memory *root, struct copy *copy);
void transfer_free(const struct memory *root, struct copy *copy);
// Frees a view and those that follow it.
void transfer_free_views(struct site *site, struct view *view);
cl_int transfer_copy(const struct memory *root, const struct copy *from, const struct copy *to,
                     struct milestones *waits, uint32_t timing, struct passed *passed);

// Whether the program has said that the host will not read the root, or not write it.
bool transfer_is_closed_to_host(const struct memory *root, bool reads);
// Whether the root uses host memory that must not be written, such as a constant table or a mapped file.
bool transfer_is_protected(const struct memory *root);

// A loan copies nothing: the home buffer stays mapped, and the other driver works on the mapped storage.
bool transfer_can_lend(const struct memory *root);
cl_int transfer_lend(const struct memory *root, const struct copy *home, struct copy *to,
                     struct milestones *waits, struct passed *passed);
cl_int transfer_give_back(const struct memory *root, const struct copy *from, const struct copy *home,
                          struct milestones *waits, struct passed *passed);

// Fills a copy with zeros, after `waits`.
cl_int transfer_clear(const struct memory *root, const struct copy *copy, struct milestones *waits,
                      struct milestone **milestone);

// Reads a part of a buffer, or whole rows of one slice of an image, into `to`.
cl_int transfer_read(const struct memory *root, const struct copy *from, size_t offset, size_t size, void *to,
                     struct milestone **milestone);
