#include "base/surroundings.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <string.h>

#include "base/affinity.h"
#include "base/libraries.h"
#include "base/records.h"

enum { COMPILERS_STACK_BYTES = 8 << 20 };

// Threads whose calls overlap share the first one's view: a later one may already see the driver's handlers.
static struct surroundings first_view;
static unsigned viewers;

// Another of the program's threads may set a handler while a driver builds, or move a launch.
static bool is_the_programs(void (*handler)(int)) {
    Dl_info owner;
    struct link_map *library;
    if (handler == SIG_DFL || handler == SIG_IGN)
        return true;
    return dladdr1((void *)handler, &owner, (void **)&library, RTLD_DL_LINKMAP) &&
           (!*library->l_name || strstr(library->l_name, "libpython") ||
            strstr(library->l_name, "libclmap_layer"));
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

void with_large_stack(void *(*work)(void *), void *data) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, COMPILERS_STACK_BYTES);
    // Another thread could load no library until this one's `dlopen` had returned.
    if (holds_linkers_lock() || pthread_create(&thread, &attributes, work, data))
        work(data);
    else
        pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
}

// Arm's Cortex-A cores have no such traps.
bool traps_floats(void) {
#ifdef __SSE__
    enum { ALL_MASKED = 0x1F80 };
    return (__builtin_ia32_stmxcsr() & ALL_MASKED) != ALL_MASKED;
#else
    return false;
#endif
}

bool watches_children(void) {
    struct sigaction now;
    return !sigaction(SIGCHLD, NULL, &now) && (now.sa_handler != SIG_DFL || now.sa_flags & SA_NOCLDWAIT);
}

static struct sigaction division_action;
static _Atomic bool is_withheld;

void note_division_handler(const struct surroundings *before) {
    struct sigaction now;
    Dl_info owner;
    if (!sigaction(SIGFPE, NULL, &now) && dladdr((void *)now.sa_handler, &owner) &&
        strstr(owner.dli_fname, "pocl")) {
        lock();
        if (before && !division_action.sa_handler && before->actions[SIGFPE].sa_handler != now.sa_handler)
            is_withheld = true;
        division_action = now;
        unlock();
    }
}

void give_back_division_handler(cl_device_id device) {
    if (is_withheld && is_pocls_cpu(device) && atomic_exchange(&is_withheld, false))
        sigaction(SIGFPE, &division_action, NULL);
}

const struct sigaction *pocls_division_action(void) { return &division_action; }
