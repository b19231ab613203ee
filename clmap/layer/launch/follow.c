#include "launch/follow.h"

#include "base/process.h"
#include "memory/coherence.h"
#include "memory/transfer.h"
#include "sync/events.h"

enum { MAX_PATTERN_BYTES = 128 };

// The program may touch a buffer's host memory itself, and a sub-buffer has flags and rules of its own.
static bool is_plain(const struct command *command, const struct memory *root, cl_mem handle, size_t at,
                     size_t size) {
    return PEEK(root->record.handle) == handle && root->kind == ARGUMENT_KIND_BUFFER &&
           root->context == command->queue->context && !(root->flags & CL_MEM_USE_HOST_PTR) && size &&
           size <= root->size && at <= root->size - size;
}

static bool is_whole_patterns(const struct buffer_command *fill) {
    size_t width = fill->pattern_size;
    return width && width <= MAX_PATTERN_BYTES && !(width & (width - 1)) && fill->to_at % width == 0 &&
           fill->size % width == 0;
}

// A copy follows its destination, and takes its whole source there. So it must use much of that.
bool can_follow(const struct command *command, const struct buffer_command *transfer) {
    bool is_copy = transfer->type == CL_COMMAND_COPY_BUFFER, reads = transfer->type == CL_COMMAND_READ_BUFFER;
    if (!command->queue || !command->queue->in_order || command->queue->runs_in_the_call ||
        command->use_count != 1U + is_copy)
        return false;
    const struct memory *first = command->uses[0].root, *last = command->uses[is_copy].root;
    if (((is_copy || reads) &&
         !is_plain(command, first, transfer->from, transfer->from_at, transfer->size)) ||
        (!reads && !is_plain(command, last, transfer->to, transfer->to_at, transfer->size)))
        return false;
    if (is_copy)
        return first != last && transfer->size >= first->size / 2;
    if (transfer->type == CL_COMMAND_FILL_BUFFER)
        return transfer->host && is_whole_patterns(transfer);
    return transfer->host && !transfer_is_closed_to_host(last, reads);
}

static cl_int enqueue(const struct command *command, const struct buffer_command *transfer,
                      const struct visit *visit, const struct milestones *causes, cl_event *event) {
    cl_command_queue queue = visit->stream->queue;
    cl_mem first = command->uses[0].root->copies->at[visit->site->index].memory;
    cl_mem last = command->uses[command->use_count - 1].root->copies->at[visit->site->index].memory;
    cl_uint count = causes->count;
    cl_event events[count + 1], *waits = count ? events : NULL;
    for (cl_uint at = 0; at < count; at++)
        events[at] = causes->items[at]->event;
    switch (transfer->type) {
    case CL_COMMAND_READ_BUFFER:
        return driver.clEnqueueReadBuffer(queue, first, CL_FALSE, transfer->from_at, transfer->size,
                                          (void *)transfer->host, count, waits, event);
    case CL_COMMAND_WRITE_BUFFER:
        return driver.clEnqueueWriteBuffer(queue, last, CL_FALSE, transfer->to_at, transfer->size,
                                           transfer->host, count, waits, event);
    case CL_COMMAND_FILL_BUFFER:
        return driver.clEnqueueFillBuffer(queue, last, transfer->host, transfer->pattern_size,
                                          transfer->to_at, transfer->size, count, waits, event);
    default:
        return driver.clEnqueueCopyBuffer(queue, first, last, transfer->from_at, transfer->to_at,
                                          transfer->size, count, waits, event);
    }
}

static bool put_on_stream(const struct command *command, const struct buffer_command *transfer,
                          struct visit *visit, struct milestone **milestone) {
    struct milestones causes = {0};
    cl_event event = NULL;
    bool is_enqueued = milestones_add_causes(&causes, &visit->waits, visit->stream) &&
                       !stream_follow(visit->stream, &visit->waits) &&
                       !enqueue(command, transfer, visit, &causes, &event);
    if (is_enqueued && (*milestone = stream_milestone(visit->stream, event))) {
        (*milestone)->is_transfer = true;
        milestones_add_all(&(*milestone)->causes, &causes);
        milestone_replace(&visit->stream->last_command, *milestone);
    }
    milestones_clear(&causes);
    return is_enqueued;
}

// Every root is settled afterwards, whatever this returns.
static bool start(const struct command *command, const struct buffer_command *transfer, struct visit *visit,
                  struct milestone **milestone) {
    const struct use *uses = command->uses, *end = uses + command->use_count;
    bool is_free = true;
    for (const struct use *use = uses; use < end; use++)
        is_free &= coherence_claim(use->root) && !PEEK(use->root->tied);
    if (!is_free)
        return false;
    queue_mark_for_move(command->queue, 0, &visit->waits);
    events_as_milestones(command->queue, command->wait_count, command->waits, &visit->waits);
    for (const struct use *use = uses; use < end; use++)
        if (coherence_bring(use->root, use->writes, visit))
            return false;
    if (!put_on_stream(command, transfer, visit, milestone))
        return false;
    for (const struct use *use = uses; use < end; use++)
        coherence_used(use->root, use->writes, visit, *milestone);
    queue_note_move(command->queue, 0, *milestone);
    milestones_add_latest(&command->queue->context->transfers, *milestone);
    return true;
}

// At home it could run beside what other queues have enqueued.
static bool would_wait_for_others(const struct command *command, const struct use *followed,
                                  const struct stream *stream) {
    struct milestone *ahead = stream->last_command;
    if (!milestones_have(&command->queue->sent, ahead) && milestone_status(ahead) != CL_COMPLETE)
        return true;
    return command->blocking && coherence_valid(followed->root) & 1 && !queue_is_alone(command->queue);
}

static bool may_go(const struct command *command, const struct buffer_command *transfer,
                   const struct stream *stream) {
    return !stream->runs_in_the_call && !(transfer->event && command->queue->profiles && !stream->profiles) &&
           !process_hindrance() && !events_hindrance(command->queue, command->wait_count, command->waits) &&
           may_wait();
}

static bool send_away(const struct command *command, const struct buffer_command *transfer,
                      struct milestones *ending) {
    const struct use *followed = &command->uses[command->use_count - 1];
    struct visit visit;
    if (!coherence_last_visit(followed->root, followed->writes, command->queue, &visit) ||
        would_wait_for_others(command, followed, visit.stream) || !may_go(command, transfer, visit.stream))
        return false;
    cl_event proxy = transfer->event ? proxy_new(command->queue, transfer->type) : NULL;
    struct milestone *milestone = NULL;
    bool is_sent = (proxy || !transfer->event) && start(command, transfer, &visit, &milestone);
    for (size_t at = 0; at < command->use_count; at++)
        coherence_settle(command->uses[at].root);
    milestones_clear(&visit.waits);
    if (proxy && is_sent) {
        proxy_start(proxy, milestone, milestone, CL_SUCCESS);
        *transfer->event = proxy;
    } else if (proxy) {
        proxy_cancel(proxy);
    }
    if (command->blocking)
        milestones_add(ending, milestone);
    milestone_drop(milestone);
    return is_sent;
}

bool follow_buffer(const struct command *command, const struct buffer_command *transfer,
                   struct milestones *ending) {
    if (!(PEEK(command->uses[command->use_count - 1].root->state) & STATE_GUARDS_WRITE))
        return false;
    lock();
    bool is_sent = send_away(command, transfer, ending);
    unlock();
    return is_sent;
}

cl_int follow_wait(const struct command *command, struct milestones *ending) {
    if (!command->blocking)
        return CL_SUCCESS;
    home_help_drivers(command);
    if (milestones_wait(ending))
        return CL_OUT_OF_RESOURCES;
    home_note_waited();
    return CL_SUCCESS;
}
