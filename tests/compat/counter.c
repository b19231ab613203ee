// A loader's layer that knows nothing of clmap. It appends a letter to the file that COUNTS names: L for each
// launch that succeeds, and S for each program that is made from source.
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Places in the dispatch table of cl_icd.h.
enum { FROM_SOURCE = 26, LAUNCH = 59, TASK = 60, MAX_ENTRIES = 512 };

static void *next[MAX_ENTRIES], *own[MAX_ENTRIES];
static int counts;

static void count(const char *letter) {
    if (write(counts, letter, 1) != 1)
        abort();
}

static int counted(int error) {
    if (!error)
        count("L");
    return error;
}

static int launch(void *queue, void *kernel, uint32_t dimensions, void *offset, void *global, void *local,
                  uint32_t wait_count, void *waits, void *event) {
    __typeof__(launch) *function = next[LAUNCH];
    return counted(function(queue, kernel, dimensions, offset, global, local, wait_count, waits, event));
}

static int task(void *queue, void *kernel, uint32_t wait_count, void *waits, void *event) {
    __typeof__(task) *function = next[TASK];
    return counted(function(queue, kernel, wait_count, waits, event));
}

static void *from_source(void *context, uint32_t text_count, void *texts, void *sizes, void *error) {
    __typeof__(from_source) *function = next[FROM_SOURCE];
    count("S");
    return function(context, text_count, texts, sizes, error);
}

// A loader asks only for the version of the layers' interface.
int clGetLayerInfo(uint32_t query, size_t room, uint32_t *value, size_t *size) {
    if (query != 0x4240 || (value && room < sizeof *value))
        return -30;
    if (value)
        *value = 100;
    if (size)
        *size = sizeof *value;
    return 0;
}

int clInitLayer(uint32_t entries, void **target, uint32_t *entries_found, void ***table) {
    counts = open(getenv("COUNTS"), O_WRONLY | O_APPEND | O_CREAT, 0600);
    memcpy(next, target, entries * sizeof *next);
    memcpy(own, next, sizeof own);
    own[LAUNCH] = launch;
    own[TASK] = task;
    own[FROM_SOURCE] = from_source;
    *entries_found = entries;
    *table = own;
    return 0;
}
