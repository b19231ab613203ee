// The memory that the layer shares with the mapper. Any thread may write to its ring, without the lock.
#pragma once
#include "objects.h"

// A command's use of a root.
struct use {
    struct memory *root;
    bool writes, is_first;
};

static inline struct use use_of(struct memory *root, bool writes) {
    return (struct use){root, writes, root && !PEEK(root->has_contents)};
}

// Returns the descriptor of new shared memory, for the caller to send and close; less than 0 on failure.
int ring_create(void);
// From now on nothing is reported, and no grant is valid.
void ring_abandon(void);

extern _Atomic(struct shared *) ring_shared;

static inline struct shared *ring_memory(void) {
    return atomic_load_explicit(&ring_shared, memory_order_acquire);
}

// `entry` has the detail, ticket, timing and second; the uses are reported if the mapper wants them.
void ring_launch(const struct ring_entry *entry, const struct use *uses, size_t count);
void ring_host_uses(const struct use *uses, size_t count);
// Marks before `MARK_BEGUN` are reported only if the mapper wants them.
void ring_mark(enum mark mark);
void ring_freed(const struct memory *root);
void ring_time(enum entry_kind kind, uint32_t timing, int64_t first, int64_t second);
void ring_count_copy(size_t size);
void ring_count_wait(int64_t time_ns);
