#include "launch/batch.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "launch/move.h"
#include "launch/orders.h"
#include "sync/events.h"

enum { MAX_HELD = 1024 };

// The program may change or release anything as soon as its call has returned.
struct held {
    struct launch launch;
    size_t sizes[3][3];
    cl_event *waits;
    struct argument arguments[];
};

_Atomic bool batch_is_open;

// Taken before the layer's lock, and kept while a batch is sent, so that no other thread's command overtakes
// it.
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool is_sending;
static struct launch *launches[MAX_HELD];
static size_t launch_count;
static uint64_t batch_id;

static void for_each_record(const struct launch *launch, void (*act)(struct record *),
                            void (*act_on_event)(cl_event)) {
    for (cl_uint at = 0; at < launch->kernel->argument_count; at++)
        if (argument_object(&launch->arguments[at]))
            act(launch->arguments[at].object);
    for (cl_uint at = 0; at < launch->wait_count; at++)
        act_on_event(launch->waits[at]);
    act_on_event(launch->proxy);
    act(&launch->queue->record);
    act(&launch->kernel->record);
}

static void free_copy(struct held *held, cl_uint argument_count) {
    for (cl_uint at = 0; at < argument_count; at++)
        free(held->arguments[at].large);
    free(held->waits);
    free(held);
}

static void *duplicate(const void *data, size_t size, bool *failed) {
    void *copy = size ? malloc(size) : NULL;
    *failed |= size && !copy;
    return copy ? memcpy(copy, data, size) : NULL;
}

static const size_t *copy_sizes(size_t *to, const size_t *from, cl_uint count) {
    return from ? memcpy(to, from, count * sizeof *from) : NULL;
}

static struct held *copy_of(const struct launch *launch) {
    cl_uint count = launch->kernel->argument_count;
    struct held *held = malloc(sizeof *held + count * sizeof *held->arguments);
    if (!held)
        return NULL;
    bool failed = false;
    for (cl_uint at = 0; at < count; at++) {
        const struct argument *argument = &launch->arguments[at];
        bool is_large = argument->kind == ARGUMENT_KIND_VALUE && argument->size > sizeof argument->bytes;
        held->arguments[at] = *argument;
        held->arguments[at].large = duplicate(argument->large, is_large ? argument->size : 0, &failed);
    }
    held->waits = duplicate(launch->waits, launch->wait_count * sizeof(cl_event), &failed);
    held->launch = *launch;
    held->launch.arguments = held->arguments;
    held->launch.offset = copy_sizes(held->sizes[0], launch->offset, launch->dimensions);
    held->launch.global = copy_sizes(held->sizes[1], launch->global, launch->dimensions);
    held->launch.local = copy_sizes(held->sizes[2], launch->local, launch->dimensions);
    held->launch.waits = held->waits;
    held->launch.event = NULL;
    if (!failed && (held->launch.proxy = proxy_new(launch->queue, launch->command_type)))
        return held;
    free_copy(held, count);
    return NULL;
}

// A milestone that ends when all of the queue's launches in the batch have. NULL if there is none, or on
// failure.
static struct milestone *end_of_batch(struct queue *queue) {
    if (queue->moved.count < 2)
        return queue->moved.count ? milestone_keep(queue->moved.items[0]) : NULL;
    return stream_mark(queue->moved.items[0]->stream, &queue->moved);
}

// On an in-order queue, an event that has ended says that the launches before it have ended too.
static void order_events(void) {
    const struct queue *ended = NULL;
    struct milestone *end = NULL;
    for (size_t at = 1; at < launch_count; at++) {
        struct queue *queue = launches[at]->queue;
        if (queue->in_order && queue != ended) {
            milestone_drop(end);
            end = end_of_batch(queue);
            ended = queue;
        }
        if (queue->in_order && end)
            proxy_end_with(launches[at]->proxy, end);
    }
    milestone_drop(end);
}

// On the program's own device, if it cannot go where `terms` says. Its call has returned already.
static cl_int run_held(struct launch *launch, const struct terms *terms) {
    struct ring_entry entry = launch_entry(launch, terms);
    if (terms->flags & PERMIT_MOVE && move_launch(launch, terms, batch_id, &entry))
        return CL_SUCCESS;
    struct terms at_home = {.device = launch->queue->device, .read_only = terms->read_only_at_home};
    struct ring_entry unreported = {.timing = entry.timing};
    if (move_launch(launch, &at_home, batch_id, &unreported)) {
        if (entry.ticket)
            report_launch(&entry, NULL, NULL, 0);
        return CL_SUCCESS;
    }
    lock();
    proxy_start(launch->proxy, NULL, NULL,
                unreported.second < 0 ? (cl_int)unreported.second : CL_OUT_OF_RESOURCES);
    unlock();
    return CL_SUCCESS;
}

// The caller has the mutex.
static void send(void) {
    if (!launch_count)
        return;
    is_sending = true;
    batch_id = new_id();
    orders_ask(&(struct question){launches, launch_count, run_held, NULL});
    lock();
    order_events();
    for (size_t at = 0; at < launch_count; at++) {
        cl_uint argument_count = launches[at]->kernel->argument_count;
        for_each_record(launches[at], record_drop, event_drop);
        free_copy((struct held *)launches[at], argument_count);
    }
    launch_count = 0;
    POKE(batch_is_open, false);
    unlock();
    is_sending = false;
}

RARE void batch_send(void) {
    if (is_sending)
        return;
    pthread_mutex_lock(&mutex);
    send();
    pthread_mutex_unlock(&mutex);
}

RARE enum hindrance batch_hold(const struct launch *launch) {
    if (is_sending)
        return HINDRANCE_IN_USE;
    pthread_mutex_lock(&mutex);
    // A batch has one goal.
    if (launch_count == MAX_HELD || (launch_count && launches[0]->scope != launch->scope))
        send();
    lock();
    enum hindrance hindrance = move_hindrance(launch);
    bool can_run_here = twin_find(launch->kernel->routine->twins, 0, launch->queue->device);
    struct held *held = hindrance || !can_run_here ? NULL : copy_of(launch);
    if (held) {
        for_each_record(&held->launch, record_hold, event_keep);
        launches[launch_count++] = &held->launch;
        POKE(batch_is_open, true);
        if (launch->event)
            *launch->event = held->launch.proxy;
        else
            proxy_cancel(held->launch.proxy);
    }
    unlock();
    pthread_mutex_unlock(&mutex);
    return held || hindrance ? hindrance : HINDRANCE_NO_ROOM;
}

void batch_reset_in_child(void) {
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    launch_count = 0;
    POKE(batch_is_open, false);
}
