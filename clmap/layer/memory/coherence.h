// Where each root's contents are valid, and what a use of them must wait for.
//
// A root is a buffer or image with storage of its own; a sub-buffer shares its root's.
// A root is valid at one site at least. Commands use it at home only while they are counted in its state,
// and one takes it away only while none is.
#pragma once
#include "memory/roots.h"

#define STATE_USERS 0x3FFFFFFFU        // Commands that are being enqueued, and mappings.
#define STATE_GUARDS_WRITE 0x40000000U // A write at home must go through `coherence_at_home`.
#define STATE_GUARDS_READ 0x80000000U  // So must a read.

// How a command wants its buffers at a site, and what getting them there has taken.
struct visit {
    const struct queue *queue;
    struct site *site;
    struct stream *stream;
    size_t room_bytes, lend_bytes;
    bool overwrites; // The launch fills the root that is being brought, without reading it.
    uint32_t timing;
    int64_t copied_bytes;
    struct milestones waits;
};

// Two threads at once may count as one, which still shows a change.
static inline void coherence_count(struct memory *root, bool writes) {
    POKE(root->has_contents, true);
    POKE(root->writes, PEEK(root->writes) + writes);
}

// Without the lock. Returns whether the command may go ahead with no more than that.
static inline bool coherence_enter(struct memory *root, bool writes) {
    coherence_count(root, writes);
    uint32_t before = atomic_fetch_add_explicit(&root->state, 1, memory_order_acq_rel);
    return !(before & (writes ? STATE_GUARDS_WRITE : STATE_GUARDS_READ));
}

static inline void coherence_leave(struct memory *root) {
    atomic_fetch_sub_explicit(&root->state, 1, memory_order_release);
}

// The rest need the lock.
unsigned coherence_valid(const struct memory *root);
// For a command of the program's, which must then wait for `visit->waits`.
cl_int coherence_at_home(struct memory *root, bool writes, struct visit *visit);

// For a command on a stream: claim each root, bring it, enqueue, note the use, and settle it in any case.
bool coherence_claim(struct memory *root);
cl_int coherence_bring(struct memory *root, bool writes, struct visit *visit);
void coherence_used(struct memory *root, bool writes, const struct visit *visit, struct milestone *milestone);
void coherence_settle(struct memory *root);
// Whether the queue's next command had better use the root where its last did. `visit` is then for that.
bool coherence_last_visit(const struct memory *root, bool writes, const struct queue *queue,
                          struct visit *visit);

void coherence_bring_all_home(struct milestones *waits);
void coherence_shed(void);
void coherence_forget(struct memory *root);

// What `coherence_bring` returns where a copy would not fit in the site's room.
enum { NO_ROOM = 1 };
