// What a driver may change in the program's process, and must not when it is clmap that calls it.
#pragma once
#include <signal.h>
#include <stdbool.h>

#include "base/driver.h"

// Around a driver call that only clmap makes. Intel's CPU driver takes over 15 signals with its first
// context, and drivers size their pools of threads by the caller's mask.
struct surroundings {
    struct sigaction actions[32];
    bool was_pinned;
};
void surroundings_save(struct surroundings *surroundings);
void surroundings_restore(const struct surroundings *surroundings);

// Runs `work` on a thread of its own, and waits. The caller's stack may be too small for a compiler.
void with_large_stack(void *(*work)(void *), void *data);

// Whether this thread has unmasked a floating-point exception. A driver's threads would inherit that.
bool traps_floats(void);
// Whether the program would see a driver's child process, or take its status. PoCL then aborts.
bool watches_children(void);

// PoCL sets its handler of SIGFPE as its devices are first listed; see sync/division.h. Zeros if it has none.
void note_division_handler(const struct surroundings *before);
// For a device that the program has found. If clmap had listed PoCL's first, that handler is set only now.
void give_back_division_handler(cl_device_id device);
const struct sigaction *pocls_division_action(void);
