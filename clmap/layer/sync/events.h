// The program's user events, and the events that it is given for commands that run elsewhere.
//
// The second kind is a *proxy*: a user event in the program's own context, which answers every query as the
// command's own event would. It is completed only once something at home depends on it.
#pragma once
#include "sync/queues.h"

struct event {
    struct record record;
    cl_event handle;
    // A user event of the program's.
    bool is_set, is_awaited;
    // A proxy. `end` is the launch, or a later milestone if its results have to come home before it counts as
    // over.
    struct queue *queue;
    cl_uint command_type;
    bool is_started, is_passed_on;
    struct milestone *launch, *end;
    cl_int error;
    struct event *next_proxy, **link_to_proxy;
    int64_t enqueued_ns;
    int64_t shift_ns; // From its device's clock to home's; 0 until it is needed. All its times get the same.
};

extern struct record_kind event_kind;

// NULL for an event of the driver's own. Neither needs the lock.
struct event *event_find(cl_event handle);
struct event *proxy_find(cl_event handle);

// Before a command of the program's is enqueued with this wait list. Called without the lock.
void events_note_waits(cl_uint count, const cl_event *waits);

// The rest need the lock.
// Keeps a record of a user event; with a queue, of a proxy. NULL on failure.
struct event *event_add(cl_event handle, struct queue *queue);
// The program has ended one of its user events.
void event_note_set(struct event *event);
// Whether everything that has been enqueued will end without the host's help.
bool may_wait(void);
// Why a launch with this wait list must be left to the program's own driver, if it must.
enum hindrance events_hindrance(const struct queue *queue, cl_uint count, const cl_event *waits);
void events_as_milestones(const struct queue *queue, cl_uint count, const cl_event *waits,
                          struct milestones *milestones);
// 0 for an event that is no proxy.
uint64_t proxy_id(cl_event handle);

// The one reference goes to the program, unless the proxy is cancelled. NULL on failure.
cl_event proxy_new(struct queue *queue, cl_uint command_type);
void proxy_cancel(cl_event handle);
// Says which milestone the proxy stands for, or with an error, that its launch has failed.
void proxy_start(cl_event handle, struct milestone *launch, struct milestone *end, cl_int error);
// Makes a proxy that has started end with a later milestone.
void proxy_end_with(cl_event handle, struct milestone *end);
// From now on the user event itself follows the launch.
void proxy_pass_on(struct event *event);
// Has every proxy's user event follow its launch, since calls that the layer cannot see may wait for it.
void proxies_pass_on(void);
// Keeps any event alive for a launch that is held.
void event_keep(cl_event handle);
void event_drop(cl_event handle);
