#include "base/affinity.h"

#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/records.h"

enum { MAX_PINNINGS = 63 };

struct pinning {
    cpu_set_t own, pinned;
};

_Static_assert(sizeof(cpu_set_t) == MASK_BYTES, "a mask is sent as it lies in memory");

static _Thread_local struct pinning mine;
// What `follow_pinning` has found, with a bit for each number.
static _Thread_local struct verdicts {
    uint32_t epoch;
    uint64_t followed, refused;
} verdicts;
// Only ever added to, so they are read without the mutex.
static struct pinning pinnings[MAX_PINNINGS];
static _Atomic unsigned pinning_count;
static _Atomic bool has_clusters, is_given_up;
// Not the layer's lock, under which the mapper may be lost.
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static bool narrows(const struct pinning *pinning) { return !CPU_EQUAL(&pinning->own, &pinning->pinned); }

// From 1 on, or 0 if there is no room. Half of it is kept for those that may have to be undone.
static unsigned number_of(const struct pinning *pinning) {
    pthread_mutex_lock(&mutex);
    unsigned at = 0;
    while (at < pinning_count && memcmp(&pinnings[at], pinning, sizeof *pinning) != 0)
        at++;
    if (at == pinning_count && at < (narrows(pinning) ? MAX_PINNINGS : MAX_PINNINGS / 2)) {
        pinnings[at] = *pinning;
        pinning_count++;
    }
    pthread_mutex_unlock(&mutex);
    return at < pinning_count ? at + 1 : 0;
}

void note_pinned(struct bytes own, struct bytes pinned) {
    if (own.size != MASK_BYTES || pinned.size != MASK_BYTES)
        return;
    memcpy(&mine.own, own.data, MASK_BYTES);
    memcpy(&mine.pinned, pinned.data, MASK_BYTES);
    verdicts = (struct verdicts){0};
    has_clusters = true;
    if (narrows(&mine))
        number_of(&mine);
}

static struct pinning present(void) {
    struct pinning now = {0};
    sched_getaffinity(0, sizeof now.pinned, &now.pinned);
    now.own = CPU_EQUAL(&now.pinned, &mine.pinned) ? mine.own : now.pinned;
    return now;
}

unsigned pinning_of_thread(void) {
    if (!has_clusters)
        return 0;
    struct pinning now = present();
    return number_of(&now);
}

RARE static enum following follow_afresh(unsigned number) {
    const struct pinning *wanted = &pinnings[number - 1], now = present();
    enum following following = CPU_EQUAL(&now.pinned, &wanted->pinned) ? FOLLOWS : CANNOT_FOLLOW;
    if (!CPU_EQUAL(&now.own, &wanted->own)) {
        following = CANNOT_FOLLOW;
    } else if (following != FOLLOWS && narrows(wanted) &&
               !sched_setaffinity(0, sizeof wanted->pinned, &wanted->pinned)) {
        following = HAS_JUST_FOLLOWED;
        mine = *wanted;
        verdicts.followed = 0;
        if (is_given_up)
            unpin();
    }
    *(following == CANNOT_FOLLOW ? &verdicts.refused : &verdicts.followed) |= UINT64_C(1) << number;
    return following;
}

enum following follow_pinning(unsigned number, uint32_t epoch) {
    struct verdicts *known = &verdicts;
    if (known->epoch != epoch)
        *known = (struct verdicts){.epoch = epoch};
    return known->followed >> number & 1  ? FOLLOWS
           : known->refused >> number & 1 ? CANNOT_FOLLOW
                                          : follow_afresh(number);
}

// A mask other than the one that the mapper gave was set by the program, and stands.
static bool undo(pid_t thread, const struct pinning *pinning) {
    cpu_set_t now;
    return narrows(pinning) && !sched_getaffinity(thread, sizeof now, &now) &&
           CPU_EQUAL(&now, &pinning->pinned) && !sched_setaffinity(thread, sizeof now, &pinning->own);
}

bool unpin(void) { return undo(0, &mine); }

void repin(void) { sched_setaffinity(0, sizeof mine.pinned, &mine.pinned); }

void unpin_all(void) {
    is_given_up = true;
    DIR *tasks = pinning_count ? opendir("/proc/self/task") : NULL;
    for (const struct dirent *task; tasks && (task = readdir(tasks));) {
        pid_t thread = (pid_t)strtol(task->d_name, NULL, 10);
        for (unsigned at = 0; thread && at < pinning_count && !undo(thread, &pinnings[at]); at++) {
        }
    }
    if (tasks)
        closedir(tasks);
}

void guard_masks(void) {
    void (*guard)(bool (*)(void), void (*)(void)) = dlsym(RTLD_DEFAULT, "clmap_guard_masks");
    if (guard)
        guard(unpin, repin);
    else
        dlerror();
}

void affinity_reset_in_child(void) {
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    unpin();
    memset(&mine, 0, sizeof mine);
    verdicts = (struct verdicts){0};
    pinning_count = 0;
}
