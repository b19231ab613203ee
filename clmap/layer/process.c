#include "process.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "affinity.h"
#include "batch.h"
#include "channel.h"
#include "coherence.h"
#include "events.h"
#include "sites.h"

enum { FORK_PATIENCE_MS = 10000, EXIT_PATIENCE_MS = 10000 };

static _Atomic bool forked, exiting, blind;

bool process_is_fork(void) { return PEEK(forked); }

enum hindrance process_hindrance(void) {
    if (PEEK(forked))
        return HINDRANCE_FORKED;
    return PEEK(blind) ? HINDRANCE_UNSEEN_CALLS : PEEK(exiting) ? HINDRANCE_EXITING : HINDRANCE_NONE;
}

static void bring_all_home(int64_t patience_ms) {
    batch_flush();
    struct steps waits = {0};
    lock();
    if (!PEEK(forked))
        coherence_bring_all_home(&waits);
    unlock();
    steps_wait_at_most(&waits, patience_ms);
}

void lose_sight(void) {
    if (atomic_exchange(&blind, true))
        return;
    bring_all_home(FORK_PATIENCE_MS);
    lock();
    if (!PEEK(forked))
        proxies_pass_on();
    unlock();
}

// A child can go on with a driver that needs no threads, so it must find the data at home.
static void before_fork(void) {
    bring_all_home(FORK_PATIENCE_MS);
    lock();
}

static void in_child(void) {
    lock_reset_in_child();
    POKE(forked, device_handle(0) != NULL);
    channel_reset_in_child();
    batch_reset_in_child();
    affinity_reset_in_child();
}

// A driver that the program knows nothing of may crash if it is still at work when its libraries are torn
// down.
static void at_exit(void) {
    batch_flush();
    POKE(exiting, true);
    struct steps waits = {0};
    lock();
    if (!PEEK(forked))
        mark_own_sites(&waits);
    unlock();
    steps_wait_at_most(&waits, EXIT_PATIENCE_MS);
}

// This runs after all of the program's exit handlers, which may still launch kernels.
__attribute__((destructor)) static void at_unload(void) { channel_part(); }

void process_watch(void) {
    pthread_atfork(before_fork, unlock, in_child);
    process_watch_exit();
    note_division_handler();
}

void process_watch_exit(void) { (void)atexit(at_exit); }

// Threads whose calls overlap share the first one's view: a later one may already see the driver's handlers.
static struct surroundings first_view;
static unsigned viewers;

// Another of the program's threads may set a handler while a driver builds.
static bool is_the_programs(void (*handler)(int)) {
    Dl_info owner;
    struct link_map *library;
    if (handler == SIG_DFL || handler == SIG_IGN)
        return true;
    return dladdr1((void *)handler, &owner, (void **)&library, RTLD_DL_LINKMAP) &&
           (!*library->l_name || strstr(library->l_name, "libpython"));
}

void surroundings_save(struct surroundings *surroundings) {
    lock();
    for (int number = 1; !viewers && number < 32; number++)
        sigaction(number, NULL, &first_view.actions[number]);
    viewers++;
    *surroundings = first_view;
    unlock();
    surroundings->was_pinned = unpin();
}

void surroundings_restore(const struct surroundings *surroundings) {
    for (int number = 1; number < 32; number++) {
        struct sigaction now;
        if (!sigaction(number, NULL, &now) && now.sa_handler != surroundings->actions[number].sa_handler &&
            !is_the_programs(now.sa_handler))
            sigaction(number, &surroundings->actions[number], NULL);
    }
    lock();
    viewers--;
    unlock();
    if (surroundings->was_pinned)
        repin();
}

static struct sigaction division_action;

void note_division_handler(void) {
    struct sigaction now;
    Dl_info owner;
    if (!sigaction(SIGFPE, NULL, &now) && dladdr((void *)now.sa_handler, &owner) &&
        strstr(owner.dli_fname, "pocl")) {
        lock();
        division_action = now;
        unlock();
    }
}

void restore_division_handler(void) {
    lock();
    if (division_action.sa_handler)
        sigaction(SIGFPE, &division_action, NULL);
    unlock();
}
