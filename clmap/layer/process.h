// Being a guest in the program's process: its forks, its exit and its signal handlers.
#pragma once
#include <signal.h>
#include <stdbool.h>

#include "messages.h"

void process_watch(void);
// Exit handlers run last first, so this is called again after each driver has been set up.
void process_watch_exit(void);
// Whether the process was forked from one that had used a driver, whose threads it lacks.
bool process_is_fork(void);
// Why no launch of this process may move, if that is so.
enum hindrance process_hindrance(void);
// The program can now reach buffers in ways that the layer cannot see, so all come home and stay.
void lose_sight(void);

// Around a driver call that only clmap makes. Intel's CPU driver takes over 15 signals with its first
// context, and drivers size their pools of threads by the caller's mask.
struct surroundings {
    struct sigaction actions[32];
    bool was_pinned;
};
void surroundings_save(struct surroundings *surroundings);
void surroundings_restore(const struct surroundings *surroundings);

// Without PoCL's handler of SIGFPE, an integer division by zero in a kernel is fatal there.
void note_division_handler(void);
void restore_division_handler(void);
