#include "sync/division.h"

#include <signal.h>

#include "base/libraries.h"
#include "base/records.h"
#include "base/surroundings.h"
#include "messages.h"

enum { SLOTS = 4 };

// A program that sets a handler over the guard may keep the guard, to call it or to put it back. That must
// still lead to the action that it stood for, so each action has a guard of its own.
static struct sigaction programs[SLOTS];
static unsigned used_slots;
static const struct stream *streams[MAX_DEVICES];
static _Atomic bool is_raised;

static void handle(const struct sigaction *program, siginfo_t *fault, void *context) {
    bool is_fault = fault->si_code > 0;
    // PoCL makes a library of each kernel.
    if (is_fault && has_symbol_with(fault->si_addr, "_pocl_kernel_")) {
        pocls_division_action()->sa_sigaction(SIGFPE, fault, context);
    } else if (program->sa_handler == SIG_DFL || program->sa_handler == SIG_IGN ||
               program->sa_flags & SA_RESETHAND) {
        // The instruction faults again, and Linux then does as it would have.
        sigaction(SIGFPE, program, NULL);
        if (!is_fault)
            (void)raise(SIGFPE);
    } else if (program->sa_flags & SA_SIGINFO) {
        program->sa_sigaction(SIGFPE, fault, context);
    } else {
        program->sa_handler(SIGFPE);
    }
}

#define GUARD(slot)                                                                                          \
    static void guard_##slot(int number, siginfo_t *fault, void *context) {                                  \
        (void)number;                                                                                        \
        handle(&programs[slot], fault, context);                                                             \
    }
// clang-format off
GUARD(0) GUARD(1) GUARD(2) GUARD(3)
static void (*const GUARDS[SLOTS])(int, siginfo_t *, void *) = {guard_0, guard_1, guard_2, guard_3};
// clang-format on

// SLOTS for an action that is no guard.
static unsigned slot_of_guard(const struct sigaction *action) {
    unsigned slot = 0;
    while (slot < SLOTS && action->sa_sigaction != GUARDS[slot])
        slot++;
    return slot;
}

void division_guard_raise(const struct stream *stream) {
    const struct sigaction *pocls = pocls_division_action();
    struct sigaction now;
    if (!stream->traps_division || !pocls->sa_handler || sigaction(SIGFPE, NULL, &now) ||
        now.sa_handler == pocls->sa_handler)
        return;
    unsigned at = 0;
    while (at < MAX_DEVICES - 1 && streams[at] && streams[at] != stream)
        at++;
    streams[at] = stream;
    is_raised = true;
    if (slot_of_guard(&now) < SLOTS)
        return;
    unsigned slot = 0;
    while (slot < SLOTS && (slot >= used_slots || programs[slot].sa_handler != now.sa_handler))
        slot++;
    slot = slot < SLOTS ? slot : used_slots++ % SLOTS;
    programs[slot] = now;
    now.sa_sigaction = GUARDS[slot];
    now.sa_flags = (int)((now.sa_flags | SA_SIGINFO) & ~SA_RESETHAND);
    sigaction(SIGFPE, &now, NULL);
}

void division_guard_lower(void) {
    if (!PEEK(is_raised))
        return;
    lock();
    bool is_needed = false;
    for (unsigned at = 0; at < MAX_DEVICES && streams[at]; at++)
        is_needed |= milestone_status(streams[at]->last_command) > CL_COMPLETE;
    struct sigaction now;
    if (!is_needed && !sigaction(SIGFPE, NULL, &now) && slot_of_guard(&now) < SLOTS)
        sigaction(SIGFPE, &programs[slot_of_guard(&now)], NULL);
    is_raised = is_needed;
    unlock();
}
