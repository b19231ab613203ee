// Which buffers a command uses, and telling the mapper of that. None needs the lock.
#pragma once
#include "memory/roots.h"

// A command's use of a root.
struct use {
    struct memory *root;
    bool writes, is_first;
};

static inline struct use use_of(struct memory *root, bool writes) {
    return (struct use){root, writes, root && !PEEK(root->has_contents)};
}

// `entry` has the detail, ticket, timing and second; the uses are reported if the mapper wants them.
void report_launch(const struct ring_entry *entry, const struct queue *queue, const struct use *uses,
                   size_t count);
// `follower` is its queue, if it can follow the buffer of its last use.
void report_host_uses(const struct use *uses, size_t count, const struct queue *follower);
void report_freed(const struct memory *root);
