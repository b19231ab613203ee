// The program's contexts and queues, and markers that stand for all that it has enqueued on them.
#pragma once
#include "base/records.h"
#include "sync/sites.h"

struct context {
    struct record record;
    struct site site;
    struct queue *queues;
    struct milestones orphans; // Markers on queues that the program has released while they were busy.
    struct milestones waiting_for_host; // The orphans whose queue had a kernel that waits for the host.
    struct milestones transfers; // On each stream, the last of its reads and writes that has run there.
    struct context *next_context;
};

struct queue {
    struct record record;
    struct context *context;
    struct queue *next_queue;
    unsigned device;
    bool in_order, profiles, needs_finish, tells_start, runs_in_the_call;
    // QUEUE_EMPTY, QUEUE_MARKED if `marker` covers every command, QUEUE_BUSY, or a waiting thread's token.
    _Atomic uint32_t activity;
    struct milestone *marker;
    // The last commands that ran elsewhere, if none has run at home since; and what a batch's must follow.
    _Atomic bool has_moved;
    struct milestones moved, before_batch;
    uint64_t batch;
    // Its last command on each stream since the program last waited for the queue.
    _Atomic bool has_sent;
    struct milestones sent;
    // Whether a kernel that waits for the host was enqueued after `host_marker`, which ends when the earlier
    // such kernels have.
    _Atomic bool waits_for_host;
    struct milestone *host_marker;
};

enum { QUEUE_EMPTY, QUEUE_MARKED, QUEUE_BUSY };

extern struct record_kind context_kind, queue_kind;

// All need the lock. The first two do nothing if memory has run out.
void context_add(cl_context handle, uint64_t devices);
void queue_add(cl_command_queue handle, struct context *context, unsigned device, cl_bitfield properties);

void queue_mark(struct queue *queue, struct milestones *milestones);
// For a command of the queue's that runs on a stream: what it must follow, and then when it ends.
void queue_mark_for_move(struct queue *queue, uint64_t batch, struct milestones *milestones);
void queue_note_move(struct queue *queue, uint64_t batch, struct milestone *end);
// Whether no other queue of its context has had a command since the program last waited for that.
bool queue_is_alone(const struct queue *queue);
void context_mark(struct context *context, struct milestones *milestones);
void mark_everything(struct milestones *milestones);
// The busy ones whose driver `works_in_finish`, the layer's own among them.
void list_queues_to_finish(struct queue_list *list);
bool kernels_wait_for_host(void);
