// A library of its own, which `clmap run` preloads where there are clusters to pin threads to. A thread or a
// child is born with its parent's CPU mask, so a pinned thread has the program's own while it starts one.
//
// It wraps each way to do that, since the C library's calls to itself do not come here. The layer sees to
// `fork`. A child of `vfork` is given the mask as it executes its program.
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <threads.h>
#include <unistd.h>
#include <wordexp.h>

#include "base/opencl.h"

static bool (*_Atomic unpin)(void);
static void (*_Atomic repin)(void);

// The layer calls this before it lets any thread be pinned.
EXPORTED void clmap_guard_masks(bool (*unpin_thread)(void), void (*repin_thread)(void)) {
    repin = repin_thread;
    unpin = unpin_thread;
}

static void leave(bool was_pinned) {
    int saved_errno = errno;
    if (was_pinned)
        repin();
    errno = saved_errno;
}

// The next definition is looked up at the start, as a child of `vfork` must not do that. Another library's
// constructor may come sooner still.
#define NEXT(name)                                                                                           \
    static __typeof__(name) *_Atomic next_##name;                                                            \
    __attribute__((constructor)) static void find_##name(void) {                                             \
        next_##name = (__typeof__(name) *)dlsym(RTLD_NEXT, #name);                                           \
    }

#define CALL(result, name, arguments)                                                                        \
    if (!next_##name)                                                                                        \
        find_##name();                                                                                       \
    bool was_pinned = unpin && unpin();                                                                      \
    result outcome = next_##name arguments;                                                                  \
    leave(was_pinned);                                                                                       \
    return outcome

#define WRAP(result, name, parameters, arguments)                                                            \
    NEXT(name)                                                                                               \
    EXPORTED result name parameters { CALL(result, name, arguments); }

#define WORDS char *const *
#define SPAWN(name)                                                                                          \
    WRAP(int, name,                                                                                          \
         (pid_t * child, const char *path, const posix_spawn_file_actions_t *actions,                        \
          const posix_spawnattr_t *options, WORDS words, WORDS variables),                                   \
         (child, path, actions, options, words, variables))

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved.
// clang-format off
WRAP(int, pthread_create, (pthread_t *thread, const pthread_attr_t *options, void *(*run)(void *), void *data),
     (thread, options, run, data))
WRAP(int, thrd_create, (thrd_t *thread, thrd_start_t run, void *data), (thread, run, data))
SPAWN(posix_spawn)
SPAWN(posix_spawnp)
WRAP(int, system, (const char *command), (command))
WRAP(FILE *, popen, (const char *command, const char *mode), (command, mode))
WRAP(int, wordexp, (const char *text, wordexp_t *found, int flags), (text, found, flags))
WRAP(int, execv, (const char *path, WORDS words), (path, words))
WRAP(int, execvp, (const char *name, WORDS words), (name, words))
WRAP(int, execve, (const char *path, WORDS words, WORDS variables), (path, words, variables))
WRAP(int, execvpe, (const char *name, WORDS words, WORDS variables), (name, words, variables))
WRAP(int, fexecve, (int file, WORDS words, WORDS variables), (file, words, variables))
NEXT(clone)
// clang-format on

EXPORTED int clone(int (*run)(void *), void *stack, int flags, void *data, ...) {
    va_list rest;
    va_start(rest, data);
    void *parent_id = va_arg(rest, void *), *storage = va_arg(rest, void *), *child_id = va_arg(rest, void *);
    va_end(rest);
    CALL(int, clone, (run, stack, flags, data, parent_id, storage, child_id));
}

// For those that take their words as arguments, up to a null pointer. `rest` has what follows that.
#define LISTED(name, call)                                                                                   \
    EXPORTED int name(const char *path, const char *first, ...) {                                            \
        va_list rest;                                                                                        \
        size_t count = 1;                                                                                    \
        va_start(rest, first);                                                                               \
        for (const char *word = first; word; word = va_arg(rest, const char *))                              \
            count++;                                                                                         \
        va_end(rest);                                                                                        \
        char *words[count];                                                                                  \
        va_start(rest, first);                                                                               \
        for (size_t at = 0; at < count; at++)                                                                \
            words[at] = at ? va_arg(rest, char *) : (char *)first;                                           \
        int outcome = call;                                                                                  \
        va_end(rest);                                                                                        \
        return outcome;                                                                                      \
    }

LISTED(execl, execv(path, words))
LISTED(execlp, execvp(path, words))
LISTED(execle, execve(path, words, va_arg(rest, WORDS)))
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
