#include "launch/orders.h"

#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/devices.h"
#include "base/libraries.h"
#include "ipc/channel.h"
#include "ipc/device_facts.h"
#include "ipc/ring.h"
#include "ipc/shared.h"
#include "launch/chains.h"
#include "launch/errands.h"
#include "launch/grants.h"
#include "launch/move.h"
#include "memory/coherence.h"
#include "sync/events.h"

// How far the mapper has got with a question.
struct answers {
    const struct question *question;
    bool *is_run;
    cl_int result;
};

static _Thread_local int64_t answered_at_cpu_ns;

static int64_t thread_cpu_ns(void) { return clock_ns(CLOCK_THREAD_CPUTIME_ID); }

void host_time_forget(void) { answered_at_cpu_ns = 0; }

static void describe_argument(struct packet *packet, const struct argument *argument) {
    struct binding_message message = {MESSAGE_BINDING, .kind = argument->kind,
                                      .size = (int64_t)argument->size};
    const struct memory *memory = argument_memory(argument);
    uint64_t shape[4];
    if (argument->kind == ARGUMENT_KIND_VALUE)
        message.value = (struct bytes){argument_value(argument), argument->size};
    if (memory) {
        message.root = (int64_t)PEEK(memory->root->record.id);
        message.root_size = (int64_t)memory->root->size;
        message.offset = (int64_t)memory->offset;
        message.valid = PEEK(memory->root->has_contents) ? coherence_valid(memory->root) : 0;
        message.flags = (int64_t)memory->root->flags;
        message.writes = PEEK(memory->root->writes);
        message.chain = PEEK(memory->root->chain);
    }
    if (memory && memory->image) {
        for (int axis = 0; axis < 3; axis++)
            shape[axis] = memory->image->region[axis];
        shape[3] = memory->image->pixel_bytes;
        message.value = (struct bytes){shape, sizeof shape};
        message.format = memory->image->format.image_channel_data_type;
        message.order = memory->image->format.image_channel_order;
        message.image_kind = memory->image->description.image_type;
        message.is_over_buffer = !memory->root->image;
    }
    packet_add(packet, &message);
}

static void describe_launch(struct packet *packet, const struct launch *launch) {
    const struct routine *routine = launch->kernel->routine;
    size_t group_items = 0;
    driver.clGetKernelWorkGroupInfo(launch->kernel_handle, device_handle(launch->queue->device),
                                    CL_KERNEL_WORK_GROUP_SIZE, sizeof group_items, &group_items, NULL);
    // Only within a batch does the mapper have to know which launch follows which.
    uint64_t waits[launch->proxy ? launch->wait_count + 1 : 1];
    for (cl_uint at = 0; launch->proxy && at < launch->wait_count; at++)
        waits[at] = proxy_id(launch->waits[at]);
    // PoCL's threads load each new kernel as a library, so the program would wait for them for ever.
    enum hindrance hindrance = move_hindrance(launch);
    if (!hindrance && holds_linkers_lock())
        hindrance = HINDRANCE_LOADING;
    packet_add(packet, &(struct enqueue_message){
                           .message = MESSAGE_ENQUEUE,
                           .build = (int64_t)routine->build->id,
                           .name = text_bytes(routine->name),
                           .scope = launch->scope,
                           .device = launch->queue->device,
                           .context_devices = (int64_t)launch->queue->context->site.devices,
                           .measures = {launch->measures, sizeof launch->measures},
                           .group_items = (int64_t)group_items,
                           .hindrance = hindrance,
                           .has_exec_info = launch->has_exec_info,
                           .event = (int64_t)proxy_id(launch->proxy),
                           .wait_list = {waits, launch->proxy ? launch->wait_count * sizeof *waits : 0},
                       });
    for (cl_uint at = 0; at < launch->kernel->argument_count; at++)
        describe_argument(packet, &launch->arguments[at]);
}

static struct launch *launch_at(const struct question *question, int64_t position) {
    return position >= 0 && (uint64_t)position < question->count ? question->launches[position] : NULL;
}

static void run(struct answers *answers, size_t position, const struct terms *terms) {
    answers->is_run[position] = true;
    answers->result = answers->question->run(answers->question->launches[position], terms);
}

static bool follow_grant(struct answers *answers, const struct grant_message *message) {
    struct launch *launch = launch_at(answers->question, message->launch);
    struct terms terms;
    if (!launch || answers->is_run[message->launch] || (launch->proxy && message->launches) ||
        !grants_accept(launch, message, &terms))
        return false;
    run(answers, message->launch, &terms);
    return true;
}

static bool obey(const union order *order, struct packet *reply, void *answers) {
    const struct question *question = ((struct answers *)answers)->question;
    if (question->flush && (order->message == MESSAGE_FETCH || order->message == MESSAGE_DRAIN))
        question->flush();
    struct launch *launch;
    switch (order->message) {
    case MESSAGE_GRANT:
        return follow_grant(answers, &order->grant);
    case MESSAGE_CHAINS:
        return (launch = launch_at(question, order->chains.launch)) && chains_accept(launch, &order->chains);
    case MESSAGE_PREPARE:
        return (launch = launch_at(question, order->prepare.launch)) &&
               errand_prepare(launch, &order->prepare, reply);
    case MESSAGE_FETCH:
        return (launch = launch_at(question, order->fetch.launch)) &&
               errand_fetch(launch, ((struct answers *)answers)->result, &order->fetch, reply);
    case MESSAGE_ASSIST:
        errand_assist(&order->assist, reply);
        return true;
    case MESSAGE_DRAIN:
        errand_drain(&order->drain, reply);
        return true;
    case MESSAGE_SHED:
        lock();
        coherence_shed();
        unlock();
        return true;
    default:
        return false;
    }
}

static void ask(struct answers *answers) {
    const struct question *question = answers->question;
    int64_t started_ns = now_ns(), host_ns = answered_at_cpu_ns ? thread_cpu_ns() - answered_at_cpu_ns : -1;
    lock();
    struct packet packet = channel_take_news();
    devices_describe(&packet, false);
    packet_add(&packet, &(struct caller_message){MESSAGE_CALLER, syscall(SYS_gettid),
                                                 question->launches[0]->proxy != NULL, may_wait(), host_ns,
                                                 (int64_t)grants_count_launches() + 1});
    for (size_t at = 0; at < question->count; at++)
        describe_launch(&packet, question->launches[at]);
    unlock();
    channel_converse(&packet, obey, answers);
    ring_count_wait(now_ns() - started_ns);
    answered_at_cpu_ns = thread_cpu_ns();
}

RARE cl_int orders_ask(const struct question *question) {
    bool is_run[question->count];
    memset(is_run, 0, sizeof is_run);
    struct answers answers = {question, is_run, CL_SUCCESS};
    if (channel_greet())
        ask(&answers);
    for (size_t at = 0; at < question->count; at++)
        if (!is_run[at])
            run(&answers, at, &(struct terms){0});
    return answers.result;
}

void orders_ask_for_turn(void (*flush)(void)) {
    struct shared *shared = shared_memory();
    if (!shared || !PEEK(shared->wants_turn))
        return;
    int64_t started_ns = now_ns();
    struct packet packet = {0};
    packet_add(&packet, &(struct turn_message){MESSAGE_TURN, syscall(SYS_gettid)});
    channel_converse(&packet, obey, &(struct answers){.question = &(struct question){.flush = flush}});
    ring_count_wait(now_ns() - started_ns);
}
