#include "ipc/waking.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/devices.h"
#include "base/process.h"
#include "base/records.h"
#include "ipc/channel.h"
#include "ipc/shared.h"

// Past these, the program waits for its mapper.
enum { MAX_KEPT = 2048, MAX_KEPT_BYTES = 32 << 20 };

enum state { UNREAD, ASLEEP, STARTING, AWAKE };

// The state changes under the lock, and only forwards.
static _Atomic enum state state;
static int64_t wake_at_ns;
static char *known; // That time, and then a line for each of clmap's variables and each build.
static char *record;
static bool has_context;
static struct packet kept[MAX_KEPT];
static size_t kept_count, kept_bytes;

RARE static enum state read_state(void) {
    lock();
    if (state == UNREAD) {
        const char *given = secure_getenv("_CLMAP_LATE");
        known = given ? strdup(given) : NULL;
        given = known ? secure_getenv("_CLMAP_RECORD") : NULL;
        record = given ? strdup(given) : NULL;
        wake_at_ns = known ? strtoll(known, NULL, 10) : 0;
        state = !known ? AWAKE : wake_at_ns ? ASLEEP : STARTING;
    }
    unlock();
    return state;
}

static enum state current(void) {
    enum state found = atomic_load_explicit(&state, memory_order_acquire);
    return found == UNREAD ? read_state() : found;
}

static bool is_known(const char *line) {
    for (const char *at = known; (at = strstr(at, line)); at++)
        if (at > known && at[-1] == '\n' && at[strlen(line)] == '\n')
            return true;
    return false;
}

// A script may give one of its children a log or a policy.
static bool has_new_settings(void) {
    for (char **entry = environ; entry && *entry; entry++)
        if (!strncmp(*entry, "CLMAP_", strlen("CLMAP_")) && !is_known(*entry))
            return true;
    return false;
}

RARE static void advance(enum state to) {
    lock();
    // Setting up the other drivers was put off too.
    for (unsigned number = 0, count = state == ASLEEP && !process_is_fork() ? device_count() : 0;
         number < count; number++)
        if (!number || device_loader(number) != device_loader(number - 1))
            devices_discover(device_loader(number));
    if (has_context)
        channel_greet();
    else
        channel_start();
    for (size_t at = 0; to == AWAKE && at < kept_count; at++)
        channel_tell(&kept[at]);
    kept_count = to == AWAKE ? 0 : kept_count;
    state = to > state ? to : state;
    unlock();
}

bool waking_is_asleep(void) { return current() == ASLEEP; }

static bool is_served(void) {
    struct shared *shared = shared_memory();
    return shared && PEEK(shared->is_served);
}

bool waking_is_over(void) {
    if (current() == STARTING && is_served())
        advance(AWAKE);
    return state == AWAKE;
}

static bool has_overslept(void) {
    return current() == ASLEEP && clock_ns(CLOCK_MONOTONIC_COARSE) > wake_at_ns;
}

bool waking_may_ask(void) {
    if (has_overslept())
        advance(STARTING);
    // A forked child has still to greet.
    if (state == STARTING && !channel_greet())
        advance(AWAKE);
    return waking_is_over();
}

void waking_part(const struct bye_message *bye) {
    if (waking_is_over())
        channel_part(bye);
    else if (has_context && has_overslept() && record)
        unlink(record);
}

void waking_insist(void) {
    if (current() != AWAKE)
        advance(AWAKE);
}

void waking_note_context(void) {
    lock();
    has_context = true;
    unlock();
    if (current() != AWAKE && has_new_settings())
        advance(AWAKE);
    if (state != ASLEEP)
        channel_greet();
}

void waking_note_build(uint32_t digest) {
    char line[16];
    (void)snprintf(line, sizeof line, "%" PRIx32, digest);
    if (current() == ASLEEP && !is_known(line))
        advance(STARTING);
}

void waking_tell(struct packet *packet) {
    lock();
    bool is_kept = !waking_is_over() && kept_count < MAX_KEPT && kept_bytes + packet->size <= MAX_KEPT_BYTES;
    if (is_kept) {
        kept_bytes += packet->size;
        kept[kept_count++] = *packet;
        *packet = (struct packet){0};
    }
    unlock();
    if (!is_kept) {
        waking_insist();
        channel_tell(packet);
    }
}
