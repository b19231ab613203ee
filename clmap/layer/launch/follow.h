// A read, write, copy or fill of the program's *follows* its buffer: it runs on the stream whose launch last
// used that. So a loop of small transfers and moved launches never passes from one driver to the other.
#pragma once
#include "launch/home.h"

struct buffer_command {
    cl_uint type;
    cl_mem to, from; // NULL where it is the host's memory.
    size_t to_at, from_at, size;
    const void *host; // What is read into or written from, or a fill's pattern.
    size_t pattern_size;
    cl_event *event;
};

// Whether it is valid, and of a kind that can follow. Any other is left for the program's driver to judge.
bool can_follow(const struct command *command, const struct buffer_command *transfer);
// For one that can. Returns false if it must run at home after all. Otherwise `follow_wait` must come next,
// with the same `ending`, and gives the call's result.
bool follow_buffer(const struct command *command, const struct buffer_command *transfer,
                   struct milestones *ending);
cl_int follow_wait(const struct command *command, struct milestones *ending);
