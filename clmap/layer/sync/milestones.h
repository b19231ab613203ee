// Ordering commands across queues, contexts and drivers. All but the waits need the lock. Nothing else
// blocks, except on a queue that `runs_in_the_call`.
#pragma once
#include "base/driver.h"

struct milestones {
    struct milestone **items;
    size_t count, room;
};

// An in-order queue of the layer's own.
struct stream {
    cl_command_queue queue;
    cl_context context;
    struct milestone *last_command;
    bool needs_finish;                  // See `works_in_finish`.
    bool runs_in_the_call, tells_start; // See base/driver.h.
    bool profiles;
    bool traps_division, compiles_late; // See `is_pocls_cpu`.
    struct milestone *last_new_launch;  // The last that may have to be compiled.
    uint32_t shapes[128];               // Hashes of the kernels and sizes that it has run.
    int64_t clock_offset_ns;            // From the host's clock to the device's; 0 until it is needed.
};

// An enqueued command that others may have to follow.
struct milestone {
    cl_event event;
    cl_context context;
    const struct stream *stream; // NULL for a marker or event of the program's.
    int references;
    bool done, is_transfer;
    uint64_t followed_by; // The last of the program's queues that was made to wait for it.
    // For a transfer among a stream's launches: those that it depends on. A driver may go on after a launch
    // has failed, so this counts as failed if one of them has. They never change, and have none themselves.
    struct milestones causes;
};

// Takes over the event. NULL stands for a milestone that is over.
struct milestone *milestone_new(cl_event event, cl_context context, const struct stream *stream);
// The command that was just enqueued on a stream, which is flushed: a Mali starts nothing before that.
struct milestone *stream_milestone(const struct stream *stream, cl_event event);
// A marker behind all that a queue holds, which is flushed. NULL on failure.
struct milestone *milestone_marker(cl_command_queue queue, cl_context context, const struct stream *stream);
// One on a stream, which also follows `after` unless that is NULL.
struct milestone *stream_mark(const struct stream *stream, struct milestones *after);
struct milestone *milestone_keep(struct milestone *milestone);
void milestone_drop(struct milestone *milestone);
void milestone_replace(struct milestone **slot, struct milestone *milestone);
cl_int milestone_status(struct milestone *milestone);

bool milestones_have(const struct milestones *milestones, const struct milestone *milestone);
void milestones_add(struct milestones *milestones, struct milestone *milestone);
void milestones_add_all(struct milestones *milestones, const struct milestones *more);
// For the newest milestone of its stream, which stands for the earlier ones.
void milestones_add_latest(struct milestones *milestones, struct milestone *milestone);
// Adds the `causes` of a transfer on the stream that has to follow `waits`. Returns false if one has failed.
bool milestones_add_causes(struct milestones *causes, const struct milestones *waits,
                           const struct stream *stream);
// Drops those that are over, and returns whether any is left.
bool milestones_pending(struct milestones *milestones);
void milestones_clear(struct milestones *milestones);

// Completes a user event, of any driver, when the milestone is over.
void milestone_then_complete(struct milestone *milestone, cl_event user_event);
// Makes all later commands of the queue wait for the milestones. Fails if one of the layer's own has failed.
cl_int fence(cl_command_queue queue, cl_context context, const struct stream *stream,
             struct milestones *milestones);
cl_int stream_follow(const struct stream *stream, struct milestones *milestones);

// These are called without the lock, on milestones that only the caller can reach, and clear them.
// The first is for waits that the program has asked for, and the second for those that clmap adds.
cl_int milestones_wait(struct milestones *milestones);
bool milestones_wait_at_most(struct milestones *milestones, int64_t patience_ms);
