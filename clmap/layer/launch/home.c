#include "launch/home.h"

#include "ipc/ring.h"
#include "launch/stay_home.h"
#include "memory/coherence.h"
#include "sync/division.h"
#include "sync/events.h"

RARE void home_help_drivers(const struct command *command) {
    struct queue *queue = command->queue;
    lock();
    struct milestones sent = queue->sent;
    queue->sent = (struct milestones){0};
    POKE(queue->has_sent, false);
    bool finishes = queue->needs_finish && command->blocking == BLOCKS_TO_THE_END && may_wait();
    unlock();
    if (finishes)
        driver.clFinish(PEEK(queue->record.handle));
    milestones_wait(&sent);
}

// A milestone that an earlier command of the queue was made to follow needs no second barrier.
static cl_int follow(struct queue *queue, struct milestones *waits) {
    uint64_t id = PEEK(queue->record.id);
    struct milestones fresh = {0};
    for (size_t at = 0; at < waits->count; at++)
        if (waits->items[at]->followed_by != id)
            milestones_add(&fresh, waits->items[at]);
    cl_int error = CL_SUCCESS;
    if (milestones_pending(&fresh)) {
        error = fence(PEEK(queue->record.handle), queue->context->site.context, NULL, &fresh);
        atomic_store(&queue->activity, QUEUE_BUSY);
    }
    for (size_t at = 0; !error && at < fresh.count; at++)
        fresh.items[at]->followed_by = id;
    milestones_clear(&fresh);
    return error;
}

RARE static cl_int prepare(struct command *command) {
    struct queue *queue = command->queue;
    struct visit visit = {.timing = command->timing};
    cl_int error = CL_SUCCESS;
    lock();
    for (size_t at = 0; at < command->use_count && !error; at++)
        error = coherence_at_home(command->uses[at].root, command->uses[at].writes, &visit);
    if (queue && !error) {
        milestones_add_all(&visit.waits, &queue->moved);
        error = follow(queue, &visit.waits);
        milestones_clear(&queue->moved);
        milestones_clear(&queue->before_batch);
        POKE(queue->has_moved, false);
    }
    if (queue || error)
        milestones_clear(&visit.waits);
    unlock();
    command->copied_bytes = visit.copied_bytes;
    return error ? CL_OUT_OF_RESOURCES : milestones_wait(&visit.waits);
}

HOT cl_int home_enter(struct command *command) {
    struct queue *queue = command->queue;
    if (command->wait_count)
        events_note_waits(command->wait_count, command->waits);
    if (command->blocking && queue && PEEK(queue->has_sent) &&
        (queue->in_order || command->blocking == BLOCKS_TO_THE_END))
        home_help_drivers(command);
    bool is_ready = !queue || !atomic_load_explicit(&queue->has_moved, memory_order_acquire);
    for (size_t at = 0; at < command->use_count; at++)
        is_ready &= coherence_enter(command->uses[at].root, command->uses[at].writes);
    cl_int error = is_ready ? CL_SUCCESS : prepare(command);
    // If nothing else has touched the queue when the call returns, the queue is empty.
    if (command->blocking == BLOCKS_TO_THE_END && queue && !error) {
        command->token = (uint32_t)new_id() | 1U << 31;
        atomic_store(&queue->activity, command->token);
    }
    return error;
}

HOT void home_leave(const struct command *command, cl_int error) {
    struct queue *queue = command->queue;
    uint32_t token = command->token;
    if (queue && (error || !token || !atomic_compare_exchange_strong(&queue->activity, &token, QUEUE_EMPTY)))
        atomic_store_explicit(&queue->activity, QUEUE_BUSY, memory_order_release);
    // A queue that was made behind the layer's back cannot be followed.
    if (!queue && !error && command->use_count)
        stay_home_for_good();
    for (size_t at = 0; at < command->use_count; at++)
        coherence_leave(command->uses[at].root);
    if (command->blocking && !error)
        home_note_waited();
}

void home_note_waited(void) {
    division_guard_lower();
    ring_mark(MARK_WAITED);
}
