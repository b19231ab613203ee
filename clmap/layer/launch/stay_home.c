#include "launch/stay_home.h"

#include "base/process.h"
#include "launch/batch.h"
#include "memory/coherence.h"
#include "sync/events.h"

enum { PATIENCE_MS = 10000 };

static struct milestones homecoming(void) {
    batch_flush();
    struct milestones waits = {0};
    lock();
    if (!process_is_fork())
        coherence_bring_all_home(&waits);
    unlock();
    return waits;
}

void bring_all_home(void) {
    struct milestones waits = homecoming();
    milestones_wait_at_most(&waits, PATIENCE_MS);
}

void stay_home_for_good(void) {
    if (!process_note_unseen_calls())
        return;
    bring_all_home();
    lock();
    if (!process_is_fork())
        proxies_pass_on();
    unlock();
}

void stay_home_and_wait(void) {
    static _Atomic bool is_all_home;
    if (atomic_load(&is_all_home))
        return;
    stay_home_for_good();
    struct milestones waits = homecoming();
    milestones_wait(&waits);
    atomic_store(&is_all_home, true);
}
