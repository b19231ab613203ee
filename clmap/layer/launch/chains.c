#include "launch/chains.h"

#include <stdlib.h>
#include <string.h>

#include "ipc/ring.h"

enum { MAX_READ_CHAINS = 4096 }; // Any others count as unread.

static _Atomic bool is_read[MAX_READ_CHAINS];

static bool enter(struct memory *root, uint32_t chain) {
    if (chain < MAX_READ_CHAINS && PEEK(is_read[chain]))
        POKE(is_read[chain], false);
    uint32_t own = PEEK(root->chain);
    return own == chain ||
           (!own && (atomic_compare_exchange_strong(&root->chain, &own, chain) || own == chain));
}

bool chains_hold(const struct launch *launch) {
    _Atomic uint32_t *chains = atomic_load_explicit(&launch->kernel->routine->chains, memory_order_acquire);
    for (cl_uint at = 0; chains && at < launch->kernel->argument_count; at++) {
        uint32_t chain = PEEK(chains[at]);
        struct memory *memory = chain ? argument_memory(&launch->arguments[at]) : NULL;
        if (memory && !enter(memory->root, chain))
            return false;
    }
    return true;
}

// Chains that have met go by the lower number, here and in the mapper.
static void join(struct memory *root, uint32_t chain) {
    if (!chain || enter(root, chain))
        return;
    uint32_t own = PEEK(root->chain);
    ring_time(&(struct ring_entry){.kind = ENTRY_KIND_JOINED, .first = own, .second = chain});
    if (chain < own)
        POKE(root->chain, chain);
}

bool chains_accept(const struct launch *launch, const struct chains_message *message) {
    cl_uint count = launch->kernel->argument_count;
    if (message->chains.size != count * sizeof(uint64_t))
        return false;
    struct routine *routine = launch->kernel->routine;
    lock();
    _Atomic uint32_t *chains = routine->chains ? routine->chains : calloc(count + 1, sizeof *chains);
    routine->chains = chains;
    unlock();
    for (cl_uint at = 0; chains && at < count; at++) {
        uint64_t chain;
        memcpy(&chain, (const char *)message->chains.data + at * sizeof chain, sizeof chain);
        POKE(chains[at], (uint32_t)chain);
        struct memory *memory = argument_memory(&launch->arguments[at]);
        if (memory)
            join(memory->root, (uint32_t)chain);
    }
    return chains != NULL;
}

void chains_note_copy(struct memory *from, struct memory *to) {
    join(to, PEEK(from->chain));
    join(from, PEEK(to->chain));
}

void chains_note_read(const struct memory *root) {
    uint32_t chain = PEEK(root->chain);
    if (chain < MAX_READ_CHAINS)
        POKE(is_read[chain], true);
}

struct bytes chains_read(void) {
    return (struct bytes){(const void *)is_read, sizeof is_read};
}
