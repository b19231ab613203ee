#include "sync/assisting.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/libraries.h"
#include "sync/events.h"

// Work-groups run on the thread, with their private arrays. The driver's own threads have less than this.
enum { STACK_BYTES = 64 << 20 };

static _Atomic unsigned threads;

bool is_assisting(void) { return threads; }

static void *finish_all(void *data) {
    struct queue_list *list = data;
    for (size_t at = 0; at < list->count; at++) {
        driver.clFinish(list->handles[at]);
        driver.clReleaseCommandQueue(list->handles[at]);
    }
    free(list);
    threads--;
    return NULL;
}

// It takes none of the program's signals, but a kernel's fault must still reach the program's handler.
static bool start_thread(pthread_t *thread, struct queue_list *list) {
    static const int faults[] = {SIGBUS, SIGFPE, SIGILL, SIGSEGV};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t at = 0; at < sizeof faults / sizeof *faults; at++)
        sigdelset(&blocked, faults[at]);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    threads++;
    bool is_started = !pthread_create(thread, &attributes, finish_all, list);
    threads -= !is_started;
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return is_started;
}

// On a thread of its own, since `clFinish` has no limit of time.
void assist_drivers(int64_t patience_ms) {
    struct queue_list *list = holds_linkers_lock() ? NULL : calloc(1, sizeof *list);
    if (!list)
        return;
    lock();
    if (may_wait())
        list_queues_to_finish(list);
    unlock();
    pthread_t thread;
    if (list->count && start_thread(&thread, list)) {
        int64_t until_ms = clock_ns(CLOCK_REALTIME) / 1000000 + (int32_t)patience_ms;
        struct timespec until = {(time_t)(until_ms / 1000), (long)(until_ms % 1000 * 1000000)};
        if (pthread_timedjoin_np(thread, NULL, &until))
            pthread_detach(thread);
        return;
    }
    while (list->count)
        driver.clReleaseCommandQueue(list->handles[--list->count]);
    free(list);
}
