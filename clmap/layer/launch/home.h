// A command that runs where the program sends it. It goes to the driver as it was given, and what it must
// wait for is enqueued ahead of it, so an invalid call gets the driver's own error.
#pragma once
#include "memory/uses.h"
#include "sync/queues.h"

enum blocking {
    DOES_NOT_BLOCK,
    BLOCKS,
    BLOCKS_TO_THE_END // When the call returns the command is over, which a blocking write need not be.
};

struct command {
    cl_command_queue handle;
    struct queue *queue;
    const struct use *uses;
    size_t use_count;
    cl_uint wait_count;
    const cl_event *waits;
    enum blocking blocking;
    uint32_t timing;
    uint32_t token; // What it put in the queue's `activity`, which stays there until another command comes.
    int64_t copied_bytes;
};

// `home_leave` must follow, also after an error, in which case the driver is not called.
cl_int home_enter(struct command *command);
void home_leave(const struct command *command, cl_int error);
// For a command that will wait for the queue's earlier ones in any case. Waiting for each driver directly is
// sooner than by callbacks, and gives it this thread if it works with that.
void home_help_drivers(const struct command *command);
// A wait of the program's has ended well. For a command, `home_leave` says this.
void home_note_waited(void);
