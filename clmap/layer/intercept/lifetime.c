#include "intercept/lifetime.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/affinity.h"
#include "base/devices.h"
#include "base/libraries.h"
#include "base/process.h"
#include "base/surroundings.h"
#include "ipc/channel.h"
#include "ipc/waking.h"
#include "launch/batch.h"
#include "launch/chains.h"
#include "launch/stay_home.h"
#include "sync/assisting.h"

// The second is for a driver that has nothing left to do but a marker.
enum { EXIT_PATIENCE_MS = 10000, IDLE_PATIENCE_MS = 5 };

// A child can go on with a driver that needs no threads, so it must find the data at home.
static void before_fork(void) {
    bring_all_home();
    lock();
}

static void in_child(void) {
    lock_reset_in_child();
    process_note_fork(device_handle(0) != NULL);
    channel_reset_in_child();
    batch_reset_in_child();
    affinity_reset_in_child();
}

// A loader's driver starts each of its objects with a pointer to its own table.
static void spare_drivers_their_destructors(void) {
    for (unsigned number = 0; number < device_count(); number++) {
        cl_platform_id platform = platform_of(device_handle(number));
        size_t size;
        if (platform &&
            !device_loader(number)->clGetPlatformInfo(platform, CL_PLATFORM_ICD_SUFFIX_KHR, 0, NULL, &size))
            skip_destructors(*(const void **)device_handle(number));
    }
}

// Moved launches that are still queued are left to run on, as the program's own are, since a later exit
// handler may wait for them. Two things would then crash: PoCL's compiler, which is about to be torn down,
// and the destructors of a driver whose commands wait for another driver's, or in which a thread is at work.
static void at_exit(void) {
    batch_flush();
    if (!process_note_exit() || process_is_fork())
        return;
    struct milestones compiling = {0}, all = {0};
    lock();
    mark_compiling(&compiling);
    mark_own_sites(&all);
    unlock();
    milestones_wait_at_most(&compiling, EXIT_PATIENCE_MS);
    if (!milestones_wait_at_most(&all, IDLE_PATIENCE_MS) || is_assisting())
        spare_drivers_their_destructors();
}

static int exit_status = -1;

static void note_status(int status, void *unused) {
    (void)unused;
    exit_status = status;
}

// This runs after all of the program's exit handlers, which may still launch kernels.
__attribute__((destructor)) static void at_unload(void) {
    waking_part(&(struct bye_message){MESSAGE_BYE, exit_status, chains_read()});
}

void lifetime_watch(void) {
    pthread_atfork(before_fork, unlock, in_child);
    process_on_exit(at_exit);
    on_exit(note_status, NULL);
    guard_masks();
    note_division_handler(NULL);
}
