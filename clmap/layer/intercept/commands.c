#include "intercept/commands.h"

#include <stdlib.h>

#include "base/driver.h"
#include "base/process.h"
#include "intercept/memory.h"
#include "ipc/ring.h"
#include "launch/batch.h"
#include "launch/chains.h"
#include "launch/follow.h"
#include "launch/home.h"
#include "launch/stay_home.h"
#include "memory/coherence.h"
#include "memory/uses.h"
#include "sync/queues.h"

static struct use handle_use(cl_mem handle, bool writes) {
    struct memory *memory = record_find(&memory_kind, handle);
    return use_of(memory ? memory->root : NULL, writes);
}

// Returns whether it can follow its buffer. `transfer` is NULL for the kinds of command that never do.
static bool announce(struct command *command, struct use *uses, size_t count,
                     const struct buffer_command *transfer) {
    batch_flush();
    command->queue = record_find(&queue_kind, command->handle);
    if (command->blocking == BLOCKS_TO_THE_END && command->queue && !command->queue->in_order)
        command->blocking = BLOCKS;
    command->uses = uses;
    for (size_t at = 0; at < count; at++)
        if (uses[at].root)
            uses[command->use_count++] = uses[at];
    if (command->use_count == 2 && !uses[0].writes)
        chains_note_copy(uses[0].root, uses[1].root);
    bool follows = transfer && can_follow(command, transfer);
    report_host_uses(uses, command->use_count, follows ? command->queue : NULL);
    return follows;
}

// The mapper finds a program's frames from which way its data goes.
static void note_direction(const struct command *command) {
    const struct use *uses = command->uses;
    if (uses && command->use_count == 1 && !uses->writes)
        chains_note_read(uses->root);
    if (uses && command->use_count)
        ring_mark(uses[command->use_count - 1].writes ? MARK_UPLOADED : MARK_DOWNLOADED);
}

static cl_int begin_at_home(struct command *command) {
    cl_int error = home_enter(command);
    note_direction(command);
    return error;
}

static cl_int begin(struct command *command, struct use *uses, size_t count) {
    announce(command, uses, count, NULL);
    return begin_at_home(command);
}

// The program's own driver has had no part in it.
static cl_int end_elsewhere(const struct command *command, struct milestones *ending) {
    note_direction(command);
    return follow_wait(command, ending);
}

#define READS(memory) handle_use(memory, false)
#define WRITES(memory) handle_use(memory, true)
#define NOTHING                                                                                              \
    { 0 }
#define TO_THE_END(blocks) ((blocks) ? BLOCKS_TO_THE_END : DOES_NOT_BLOCK)
#define UNTIL_SENT(blocks) ((blocks) ? BLOCKS : DOES_NOT_BLOCK)
#define SPREAD(...) __VA_ARGS__

#define FOLLOWS(kind, ...) (&(struct buffer_command){CL_COMMAND_##kind, .event = event, __VA_ARGS__})

// `parameters` and `arguments` are those between the queue and the wait list, each followed by a comma.
#define BUFFER_COMMAND(Name, parameters, arguments, how, described, ...)                                     \
    static cl_int enqueue_##Name(cl_command_queue queue, SPREAD parameters cl_uint wait_count,               \
                                 const cl_event *waits, cl_event *event) {                                   \
        struct use uses[] = {__VA_ARGS__};                                                                   \
        struct command command = {                                                                           \
            .handle = queue, .wait_count = wait_count, .waits = waits, .blocking = (how)};                   \
        const struct buffer_command *transfer = described;                                                   \
        struct milestones ending = {0};                                                                      \
        if (announce(&command, uses, sizeof uses / sizeof *uses, transfer) &&                                \
            follow_buffer(&command, transfer, &ending))                                                      \
            return end_elsewhere(&command, &ending);                                                         \
        cl_int error = begin_at_home(&command);                                                              \
        if (!error)                                                                                          \
            error = driver.clEnqueue##Name(queue, SPREAD arguments wait_count, waits, event);                \
        home_leave(&command, error);                                                                         \
        return error;                                                                                        \
    }
#define COMMAND(Name, parameters, arguments, how, ...)                                                       \
    BUFFER_COMMAND(Name, parameters, arguments, how, NULL, __VA_ARGS__)

// clang-format off
#define BUFFER_COMMANDS(X)                                                                                   \
    X(ReadBuffer, (cl_mem from, cl_bool blocks, size_t at, size_t size, void *to,),                          \
      (from, blocks, at, size, to,), TO_THE_END(blocks),                                                     \
      FOLLOWS(READ_BUFFER, .from = from, .from_at = at, .size = size, .host = to), READS(from))              \
    X(WriteBuffer, (cl_mem to, cl_bool blocks, size_t at, size_t size, const void *from,),                   \
      (to, blocks, at, size, from,), UNTIL_SENT(blocks),                                                     \
      FOLLOWS(WRITE_BUFFER, .to = to, .to_at = at, .size = size, .host = from), WRITES(to))                  \
    X(CopyBuffer, (cl_mem from, cl_mem to, size_t from_at, size_t to_at, size_t size,),                      \
      (from, to, from_at, to_at, size,), DOES_NOT_BLOCK,                                                     \
      FOLLOWS(COPY_BUFFER, .to = to, .from = from, .to_at = to_at, .from_at = from_at, .size = size),        \
      READS(from), WRITES(to))                                                                               \
    X(FillBuffer, (cl_mem to, const void *pattern, size_t pattern_size, size_t at, size_t size,),            \
      (to, pattern, pattern_size, at, size,), DOES_NOT_BLOCK,                                                \
      FOLLOWS(FILL_BUFFER, .to = to, .to_at = at, .size = size, .host = pattern,                             \
              .pattern_size = pattern_size),                                                                 \
      WRITES(to))

#define COMMANDS(X)                                                                                          \
    X(ReadBufferRect, (cl_mem from, cl_bool blocks, SIZES from_at, SIZES to_at, SIZES region,                \
                       size_t from_row, size_t from_slice, size_t to_row, size_t to_slice, void *to,),       \
      (from, blocks, from_at, to_at, region, from_row, from_slice, to_row, to_slice, to,),                   \
      TO_THE_END(blocks), READS(from))                                                                       \
    X(WriteBufferRect, (cl_mem to, cl_bool blocks, SIZES to_at, SIZES from_at, SIZES region,                 \
                        size_t to_row, size_t to_slice, size_t from_row, size_t from_slice,                  \
                        const void *from,),                                                                  \
      (to, blocks, to_at, from_at, region, to_row, to_slice, from_row, from_slice, from,),                   \
      UNTIL_SENT(blocks), WRITES(to))                                                                        \
    X(CopyBufferRect, (cl_mem from, cl_mem to, SIZES from_at, SIZES to_at, SIZES region,                     \
                       size_t from_row, size_t from_slice, size_t to_row, size_t to_slice,),                 \
      (from, to, from_at, to_at, region, from_row, from_slice, to_row, to_slice,),                           \
      DOES_NOT_BLOCK, READS(from), WRITES(to))                                                               \
    X(ReadImage, (cl_mem from, cl_bool blocks, SIZES at, SIZES region, size_t row, size_t slice, void *to,), \
      (from, blocks, at, region, row, slice, to,), TO_THE_END(blocks), READS(from))                          \
    X(WriteImage, (cl_mem to, cl_bool blocks, SIZES at, SIZES region, size_t row, size_t slice,              \
                   const void *from,),                                                                       \
      (to, blocks, at, region, row, slice, from,), UNTIL_SENT(blocks), WRITES(to))                           \
    X(CopyImage, (cl_mem from, cl_mem to, SIZES from_at, SIZES to_at, SIZES region,),                        \
      (from, to, from_at, to_at, region,), DOES_NOT_BLOCK, READS(from), WRITES(to))                          \
    X(FillImage, (cl_mem to, const void *colour, SIZES at, SIZES region,),                                   \
      (to, colour, at, region,), DOES_NOT_BLOCK, WRITES(to))                                                 \
    X(CopyImageToBuffer, (cl_mem from, cl_mem to, SIZES from_at, SIZES region, size_t to_at,),               \
      (from, to, from_at, region, to_at,), DOES_NOT_BLOCK, READS(from), WRITES(to))                          \
    X(CopyBufferToImage, (cl_mem from, cl_mem to, size_t from_at, SIZES to_at, SIZES region,),               \
      (from, to, from_at, to_at, region,), DOES_NOT_BLOCK, READS(from), WRITES(to))                          \
    X(MarkerWithWaitList, (), (), DOES_NOT_BLOCK, NOTHING)                                                   \
    X(AcquireGLObjects, (cl_uint count, const cl_mem *all,), (count, all,), DOES_NOT_BLOCK, NOTHING)         \
    X(ReleaseGLObjects, (cl_uint count, const cl_mem *all,), (count, all,), DOES_NOT_BLOCK, NOTHING)         \
    X(AcquireEGLObjectsKHR, (cl_uint count, const cl_mem *all,), (count, all,), DOES_NOT_BLOCK, NOTHING)     \
    X(ReleaseEGLObjectsKHR, (cl_uint count, const cl_mem *all,), (count, all,), DOES_NOT_BLOCK, NOTHING)     \
    X(SVMFree, (cl_uint count, void **all, svm_callback callback, void *data,),                              \
      (count, all, callback, data,), DOES_NOT_BLOCK, NOTHING)                                                \
    X(SVMMemcpy, (cl_bool blocks, void *to, const void *from, size_t size,),                                 \
      (blocks, to, from, size,), UNTIL_SENT(blocks), NOTHING)                                                \
    X(SVMMemFill, (void *to, const void *pattern, size_t pattern_size, size_t size,),                        \
      (to, pattern, pattern_size, size,), DOES_NOT_BLOCK, NOTHING)                                           \
    X(SVMMap, (cl_bool blocks, cl_bitfield flags, void *pointer, size_t size,),                              \
      (blocks, flags, pointer, size,), TO_THE_END(blocks), NOTHING)                                          \
    X(SVMUnmap, (void *pointer,), (pointer,), DOES_NOT_BLOCK, NOTHING)                                       \
    X(SVMMigrateMem, (cl_uint count, const void **all, SIZES sizes, cl_bitfield flags,),                     \
      (count, all, sizes, flags,), DOES_NOT_BLOCK, NOTHING)
// clang-format on

BUFFER_COMMANDS(BUFFER_COMMAND)
COMMANDS(COMMAND)

// For a command that names any number of buffers. The caller frees `command->uses`.
static cl_int begin_with_list(struct command *command, cl_uint count, const cl_mem *handles) {
    struct use *uses = handles && count ? calloc(count, sizeof *uses) : NULL;
    if (handles && count && !uses)
        stay_home_for_good();
    for (cl_uint at = 0; uses && at < count; at++)
        uses[at] = WRITES(handles[at]);
    return begin(command, uses, uses ? count : 0);
}

static cl_int migrate(cl_command_queue queue, cl_uint count, const cl_mem *all, cl_bitfield flags,
                      cl_uint wait_count, const cl_event *waits, cl_event *event) {
    struct command command = {.handle = queue, .wait_count = wait_count, .waits = waits};
    cl_int error = begin_with_list(&command, count, all);
    if (!error)
        error = driver.clEnqueueMigrateMemObjects(queue, count, all, flags, wait_count, waits, event);
    home_leave(&command, error);
    free((void *)command.uses);
    return error;
}

static cl_int run_native(cl_command_queue queue, native_kernel function, void *block, size_t size,
                         cl_uint count, const cl_mem *all, const void **places, cl_uint wait_count,
                         const cl_event *waits, cl_event *event) {
    struct command command = {.handle = queue, .wait_count = wait_count, .waits = waits};
    cl_int error = begin_with_list(&command, count, all);
    if (!error)
        error = driver.clEnqueueNativeKernel(queue, function, block, size, count, all, places, wait_count,
                                             waits, event);
    if (!error && command.queue)
        POKE(command.queue->waits_for_host, true);
    home_leave(&command, error);
    free((void *)command.uses);
    return error;
}

// A mapping counts as a user of its root until it is unmapped.
static void *end_map(const struct command *command, cl_bitfield flags, void *pointer, cl_int error,
                     cl_int *error_found) {
    if (!error && command->use_count && flags & CL_MAP_READ)
        chains_note_read(command->uses->root);
    if (!error && command->use_count)
        coherence_enter(command->uses->root, false);
    home_leave(command, error);
    if (error_found)
        *error_found = error;
    return pointer;
}

static void *map_buffer(cl_command_queue queue, cl_mem memory, cl_bool blocks, cl_bitfield flags, size_t at,
                        size_t size, cl_uint wait_count, const cl_event *waits, cl_event *event,
                        cl_int *found) {
    struct command command = {
        .handle = queue, .wait_count = wait_count, .waits = waits, .blocking = TO_THE_END(blocks)};
    struct use use = handle_use(memory, flags != CL_MAP_READ);
    cl_int error = begin(&command, &use, 1);
    void *pointer = error ? NULL
                          : driver.clEnqueueMapBuffer(queue, memory, blocks, flags, at, size, wait_count,
                                                      waits, event, &error);
    return end_map(&command, flags, pointer, error, found);
}

static void *map_image(cl_command_queue queue, cl_mem memory, cl_bool blocks, cl_bitfield flags, SIZES at,
                       SIZES region, size_t *row, size_t *slice, cl_uint wait_count, const cl_event *waits,
                       cl_event *event, cl_int *found) {
    struct command command = {
        .handle = queue, .wait_count = wait_count, .waits = waits, .blocking = TO_THE_END(blocks)};
    struct use use = handle_use(memory, flags != CL_MAP_READ);
    cl_int error = begin(&command, &use, 1);
    void *pointer = error ? NULL
                          : driver.clEnqueueMapImage(queue, memory, blocks, flags, at, region, row, slice,
                                                     wait_count, waits, event, &error);
    return end_map(&command, flags, pointer, error, found);
}

static cl_int unmap(cl_command_queue queue, cl_mem memory, void *pointer, cl_uint wait_count,
                    const cl_event *waits, cl_event *event) {
    struct command command = {.handle = queue, .wait_count = wait_count, .waits = waits};
    struct use use = READS(memory);
    announce(&command, &use, 1, NULL);
    cl_int error = home_enter(&command);
    if (!error)
        error = driver.clEnqueueUnmapMemObject(queue, memory, pointer, wait_count, waits, event);
    // Some drivers accept an unmap that no map came before.
    if (!error && command.use_count && (PEEK(use.root->state) & STATE_USERS) > 1)
        coherence_leave(use.root);
    home_leave(&command, error);
    return error;
}

#define PLAIN_COMMAND(call, ...)                                                                             \
    struct command command = {.handle = queue, __VA_ARGS__};                                                 \
    cl_int error = begin(&command, NULL, 0);                                                                 \
    if (!error)                                                                                              \
        error = driver.call;                                                                                 \
    home_leave(&command, error);                                                                             \
    return error

static cl_int old_marker(cl_command_queue queue, cl_event *event) {
    PLAIN_COMMAND(clEnqueueMarker(queue, event));
}

// An in-order queue needs no bare barrier, and one after a moved command would hand over to home and back.
static bool needs_no_barrier(cl_command_queue handle) {
    batch_flush();
    const struct queue *queue = record_find(&queue_kind, handle);
    return queue && queue->in_order && PEEK(queue->has_moved) && !process_hindrance();
}

static cl_int barrier(cl_command_queue queue, cl_uint count, const cl_event *waits, cl_event *event) {
    if (!count && !waits && !event && needs_no_barrier(queue))
        return CL_SUCCESS;
    PLAIN_COMMAND(clEnqueueBarrierWithWaitList(queue, count, waits, event), .wait_count = count,
                  .waits = waits);
}

static cl_int old_barrier(cl_command_queue queue) {
    if (needs_no_barrier(queue))
        return CL_SUCCESS;
    PLAIN_COMMAND(clEnqueueBarrier(queue));
}

static cl_int old_wait(cl_command_queue queue, cl_uint count, const cl_event *waits) {
    PLAIN_COMMAND(clEnqueueWaitForEvents(queue, count, waits), .wait_count = count, .waits = waits);
}

static cl_int finish(cl_command_queue queue) {
    batch_flush();
    struct command command = {.queue = record_find(&queue_kind, queue), .blocking = BLOCKS_TO_THE_END};
    cl_int error = home_enter(&command);
    if (!error)
        error = driver.clFinish(queue);
    home_leave(&command, error);
    return error;
}

static cl_int flush(cl_command_queue queue) {
    batch_flush();
    return driver.clFlush(queue);
}

void hook_commands(struct dispatch *table) {
#define HOOK(Name, ...) table->clEnqueue##Name = enqueue_##Name;
    BUFFER_COMMANDS(HOOK)
    COMMANDS(HOOK)
    table->clEnqueueMigrateMemObjects = migrate;
    table->clEnqueueNativeKernel = run_native;
    table->clEnqueueMapBuffer = map_buffer;
    table->clEnqueueMapImage = map_image;
    table->clEnqueueUnmapMemObject = unmap;
    table->clEnqueueMarker = old_marker;
    table->clEnqueueBarrierWithWaitList = barrier;
    table->clEnqueueBarrier = old_barrier;
    table->clEnqueueWaitForEvents = old_wait;
    table->clFinish = finish;
    table->clFlush = flush;
}
