#include "ring.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include "channel.h"
#include "steps.h"

enum { MAX_TOUCHES = 256, LOOK_EVERY = RING_ENTRIES / 4, MAX_LOOKS = 1000 };

_Atomic(struct shared *) ring_shared;

int ring_create(void) {
    int descriptor = memfd_create("clmap", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (descriptor < 0)
        return -1;
    // Sealed, since a mapping that is cut short kills whoever touches it.
    void *memory = MAP_FAILED;
    if (!ftruncate(descriptor, sizeof(struct shared)) && !fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK))
        memory = mmap(NULL, sizeof(struct shared), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (memory == MAP_FAILED) {
        close(descriptor);
        return -1;
    }
    atomic_store(&ring_shared, memory);
    return descriptor;
}

// The memory stays mapped: other threads may be writing to it.
void ring_abandon(void) { atomic_store(&ring_shared, NULL); }

static bool has_room(struct shared *shared, uint32_t end) {
    return end - atomic_load_explicit(&shared->consumed, memory_order_acquire) <= RING_ENTRIES;
}

static void make_room(struct shared *shared, uint32_t end) {
    for (int looks = 0; ring_memory() == shared && !has_room(shared, end); looks++) {
        if (looks == MAX_LOOKS)
            channel_lose();
        struct packet packet = {0};
        packet_add(&packet, &(struct look_message){MESSAGE_LOOK});
        channel_converse(&packet, NULL, NULL);
        sched_yield(); // The mapper cannot read past an entry that another thread is still writing.
    }
}

// Returns false if the mapper has been lost while the ring was full.
static inline bool reserve(struct shared *shared, uint32_t count, uint32_t *position) {
    *position = atomic_fetch_add_explicit(&shared->reserved, count, memory_order_relaxed);
    if (has_room(shared, *position + count))
        return true;
    make_room(shared, *position + count);
    return has_room(shared, *position + count);
}

static inline void put(struct shared *shared, uint32_t position, enum entry_kind kind,
                       const struct ring_entry *fields) {
    struct ring_entry *entry = &shared->ring[position % RING_ENTRIES];
    entry->kind = kind;
    entry->detail = fields->detail;
    entry->ticket = fields->ticket;
    entry->timing = fields->timing;
    entry->items = fields->items;
    entry->first = fields->first;
    entry->second = fields->second;
    atomic_store_explicit(&entry->lap, (uint8_t)(position / RING_ENTRIES + 1), memory_order_release);
    if (position % LOOK_EVERY == LOOK_EVERY - 1) {
        struct packet packet = {0};
        packet_add(&packet, &(struct look_message){MESSAGE_LOOK});
        channel_tell(&packet);
    }
}

static uint32_t wanted_touches(struct shared *shared, size_t count) {
    return !PEEK(shared->wants_touches) ? 0 : count < MAX_TOUCHES ? count : MAX_TOUCHES;
}

static void put_touches(struct shared *shared, uint32_t position, enum entry_kind kind,
                        const struct use *uses, uint32_t count) {
    for (uint32_t at = 0; at < count; at++) {
        const struct memory *root = uses[at].root;
        put(shared, position + at, kind,
            &(struct ring_entry){.detail = (uses[at].writes ? ACCESS_WRITES : 0) |
                                           (uses[at].is_first ? ACCESS_FIRST : 0),
                                 .first = (int64_t)PEEK(root->record.id),
                                 .second = (int64_t)root->size});
    }
}

void ring_launch(const struct ring_entry *entry, const struct use *uses, size_t count) {
    struct shared *shared = ring_memory();
    if (!shared)
        return;
    uint32_t touches = wanted_touches(shared, count), position;
    if (reserve(shared, touches + 1, &position)) {
        put_touches(shared, position, ENTRY_KIND_TOUCH, uses, touches);
        put(shared, position + touches,
            entry->detail || entry->timing || entry->second ? ENTRY_KIND_LAUNCH : ENTRY_KIND_PLAIN_LAUNCH,
            entry);
    }
}

void ring_host_uses(const struct use *uses, size_t count) {
    struct shared *shared = ring_memory();
    uint32_t touches = shared ? wanted_touches(shared, count) : 0, position;
    if (touches && reserve(shared, touches, &position))
        put_touches(shared, position, ENTRY_KIND_HOST_TOUCH, uses, touches);
}

void ring_mark(enum mark mark) {
    struct shared *shared = ring_memory();
    uint32_t position;
    if (shared && (mark >= MARK_BEGUN || PEEK(shared->wants_marks)) && reserve(shared, 1, &position))
        put(shared, position, ENTRY_KIND_MARK,
            &(struct ring_entry){.detail = mark, .first = now_ns(), .second = PEEK(shared->waited_ns)});
}

void ring_freed(const struct memory *root) {
    struct shared *shared = ring_memory();
    uint32_t position;
    if (shared && wanted_touches(shared, 1) && reserve(shared, 1, &position))
        put(shared, position, ENTRY_KIND_FREED,
            &(struct ring_entry){.first = (int64_t)PEEK(root->record.id)});
}

void ring_time(enum entry_kind kind, uint32_t timing, int64_t first, int64_t second) {
    struct shared *shared = ring_memory();
    uint32_t position;
    if (shared && reserve(shared, 1, &position))
        put(shared, position, kind, &(struct ring_entry){.timing = timing, .first = first, .second = second});
}

void ring_count_copy(size_t size) {
    struct shared *shared = ring_memory();
    if (shared)
        atomic_fetch_add_explicit(&shared->copied_bytes, size, memory_order_relaxed);
}

void ring_count_wait(int64_t time_ns) {
    struct shared *shared = ring_memory();
    if (shared)
        atomic_fetch_add_explicit(&shared->waited_ns, time_ns, memory_order_relaxed);
}
