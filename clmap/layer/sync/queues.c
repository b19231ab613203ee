#include "sync/queues.h"

#include "base/devices.h"
#include "base/process.h"

static struct context *contexts;

static void context_clear(struct record *record) {
    struct context *context = (struct context *)record;
    struct context **link = &contexts;
    while (*link != context)
        link = &(*link)->next_context;
    *link = context->next_context;
    milestones_clear(&context->orphans);
    milestones_clear(&context->transfers);
    milestones_clear(&context->waiting_for_host);
    site_close(&context->site);
}

RECORD_KIND(context, Context)

void context_add(cl_context handle, uint64_t devices) {
    struct context *context = record_new(&context_kind);
    if (!context)
        return;
    context->site.context = handle;
    context->site.devices = devices;
    context->next_context = contexts;
    contexts = context;
    record_publish(&context->record, handle);
}

static struct milestone *new_marker(const struct queue *queue) {
    return milestone_marker(PEEK(queue->record.handle), queue->context->site.context, NULL);
}

void queue_mark(struct queue *queue, struct milestones *milestones) {
    if (PEEK(queue->activity) >= QUEUE_BUSY &&
        atomic_exchange(&queue->activity, QUEUE_MARKED) >= QUEUE_BUSY) {
        milestone_drop(queue->marker);
        queue->marker = new_marker(queue);
        if (!queue->marker && !process_is_fork())
            driver.clFinish(PEEK(queue->record.handle));
    }
    milestones_add(milestones, queue->marker);
}

// Within one batch, the queue's moved launches need not follow each other.
void queue_mark_for_move(struct queue *queue, uint64_t batch, struct milestones *milestones) {
    if (queue->moved.count && (!batch || queue->batch != batch)) {
        milestones_clear(&queue->before_batch);
        milestones_add_all(&queue->before_batch, &queue->moved);
    }
    milestones_add_all(milestones, &queue->before_batch);
    queue_mark(queue, milestones);
}

void queue_note_move(struct queue *queue, uint64_t batch, struct milestone *end) {
    if (!batch || queue->batch != batch)
        milestones_clear(&queue->moved);
    queue->batch = batch;
    milestones_add_latest(&queue->moved, end);
    POKE(queue->has_moved, true);
    milestones_add_latest(&queue->sent, end);
    POKE(queue->has_sent, true);
}

bool queue_is_alone(const struct queue *queue) {
    for (const struct queue *other = queue->context->queues; other; other = other->next_queue)
        if (other != queue && PEEK(other->activity) != QUEUE_EMPTY)
            return false;
    return true;
}

void context_mark(struct context *context, struct milestones *milestones) {
    for (struct queue *queue = context->queues; queue; queue = queue->next_queue)
        queue_mark(queue, milestones);
    milestones_pending(&context->orphans);
    milestones_add_all(milestones, &context->orphans);
    milestones_add_all(milestones, &context->transfers);
}

void mark_everything(struct milestones *milestones) {
    for (struct context *context = contexts; context; context = context->next_context) {
        context_mark(context, milestones);
        site_mark(&context->site, milestones);
    }
}

void list_queues_to_finish(struct queue_list *list) {
    list_streams_to_finish(list);
    for (struct context *context = contexts; context; context = context->next_context)
        for (struct queue *queue = context->queues; queue; queue = queue->next_queue)
            if (queue->needs_finish && PEEK(queue->activity) >= QUEUE_BUSY)
                queue_list_add(list, PEEK(queue->record.handle));
}

bool kernels_wait_for_host(void) {
    for (struct context *context = contexts; context; context = context->next_context) {
        if (milestones_pending(&context->waiting_for_host))
            return true;
        for (struct queue *queue = context->queues; queue; queue = queue->next_queue) {
            if (PEEK(queue->waits_for_host) && atomic_exchange(&queue->waits_for_host, false)) {
                milestone_drop(queue->host_marker);
                queue->host_marker = new_marker(queue);
            }
            if (milestone_status(queue->host_marker) != CL_COMPLETE)
                return true;
        }
    }
    return false;
}

static void queue_clear(struct record *record) {
    struct queue *queue = (struct queue *)record;
    struct queue **link = &queue->context->queues;
    while (*link != queue)
        link = &(*link)->next_queue;
    *link = queue->next_queue;
    milestones_pending(&queue->context->orphans);
    if (milestone_status(queue->marker) != CL_COMPLETE)
        milestones_add(&queue->context->orphans, queue->marker);
    milestones_pending(&queue->context->waiting_for_host);
    if (PEEK(queue->waits_for_host) || milestone_status(queue->host_marker) != CL_COMPLETE)
        milestones_add(&queue->context->waiting_for_host, queue->marker);
    milestone_drop(queue->marker);
    milestone_drop(queue->host_marker);
    milestones_clear(&queue->moved);
    milestones_clear(&queue->sent);
    milestones_clear(&queue->before_batch);
    record_drop(&queue->context->record);
}

RECORD_KIND(queue, CommandQueue)

void queue_add(cl_command_queue handle, struct context *context, unsigned device, cl_bitfield properties) {
    struct queue *queue = record_new(&queue_kind);
    if (!queue)
        return;
    record_hold(&context->record);
    queue->context = context;
    queue->device = device;
    queue->in_order = !(properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    queue->profiles = properties & CL_QUEUE_PROFILING_ENABLE;
    queue->needs_finish = queue->in_order && works_in_finish(device_handle(device));
    queue->tells_start = tells_start(device_handle(device));
    queue->runs_in_the_call = runs_in_the_call(handle);
    queue->next_queue = context->queues;
    context->queues = queue;
    record_publish(&queue->record, handle);
}
