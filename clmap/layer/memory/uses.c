#include "memory/uses.h"

#include "ipc/ring.h"
#include "ipc/shared.h"

enum { MAX_TOUCHES = 256 };

static uint32_t wanted_touches(struct shared *shared, size_t count) {
    return !PEEK(shared->wants_touches) ? 0 : count < MAX_TOUCHES ? count : MAX_TOUCHES;
}

static void put_touch(struct shared *shared, uint32_t position, enum entry_kind kind, const struct use *use,
                      unsigned access) {
    access |= (use->writes ? ACCESS_WRITES : 0) | (use->is_first ? ACCESS_FIRST : 0);
    ring_put(shared, position, kind,
             &(struct ring_entry){.detail = access,
                                  .first = (int64_t)PEEK(use->root->record.id),
                                  .second = (int64_t)use->root->size});
}

RARE static void put_touches(struct shared *shared, uint32_t position, const struct queue *queue,
                             const struct use *uses, uint32_t count) {
    for (uint32_t at = 0; at < count; at++) {
        POKE(uses[at].root->traced_queue, PEEK(queue->record.id));
        put_touch(shared, position + at, ENTRY_KIND_TOUCH, &uses[at], 0);
    }
}

HOT void report_launch(const struct ring_entry *entry, const struct queue *queue, const struct use *uses,
                       size_t count) {
    struct shared *shared = shared_memory();
    if (!shared)
        return;
    uint32_t touches = wanted_touches(shared, count), position;
    if (ring_reserve(shared, touches + 1, &position)) {
        if (touches)
            put_touches(shared, position, queue, uses, touches);
        ring_put(shared, position + touches,
                 entry->detail || entry->timing || entry->second ? ENTRY_KIND_LAUNCH
                                                                 : ENTRY_KIND_PLAIN_LAUNCH,
                 entry);
    }
}

void report_host_uses(const struct use *uses, size_t count, const struct queue *follower) {
    struct shared *shared = shared_memory();
    uint32_t touches = shared ? wanted_touches(shared, count) : 0, position;
    if (!touches || !ring_reserve(shared, touches, &position))
        return;
    bool follows = follower && PEEK(uses[count - 1].root->traced_queue) == PEEK(follower->record.id);
    for (uint32_t at = 0; at < touches; at++)
        put_touch(shared, position + at, ENTRY_KIND_HOST_TOUCH, &uses[follows ? count - 1 - at : at],
                  !follows ? 0
                  : at     ? ACCESS_GOES_ALONG
                           : ACCESS_FOLLOWS);
}

void report_freed(const struct memory *root) {
    struct shared *shared = shared_memory();
    uint32_t position;
    if (shared && wanted_touches(shared, 1) && ring_reserve(shared, 1, &position))
        ring_put(shared, position, ENTRY_KIND_FREED,
                 &(struct ring_entry){.first = (int64_t)PEEK(root->record.id)});
}
