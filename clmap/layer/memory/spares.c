#include "memory/spares.h"

#include <string.h>

#include "base/process.h"

// An allocator reuses smaller blocks by itself.
enum { MAX_SPARES = 8, MIN_BYTES = 64 << 10, MAX_TOTAL_BYTES = 32 << 20 };

// Oldest first. Their bytes still count as their site's.
static struct spare {
    struct site *site;
    cl_mem memory;
    size_t size;
    struct milestones uses;
} spares[MAX_SPARES];
static unsigned count;
static size_t total_bytes;

static struct spare take_out(unsigned at) {
    struct spare spare = spares[at];
    memmove(&spares[at], &spares[at + 1], (--count - at) * sizeof *spares);
    total_bytes -= spare.size;
    return spare;
}

static void free_spare(unsigned at) {
    struct spare spare = take_out(at);
    spare.site->resident_bytes -= spare.size;
    milestones_clear(&spare.uses);
    if (!process_is_fork())
        driver.clReleaseMemObject(spare.memory);
}

void spares_keep(const struct memory *root, struct copy *copy) {
    if (!copy->memory || copy->borrowed || copy->views || root->image || root->size < MIN_BYTES ||
        root->size > MAX_TOTAL_BYTES / 4)
        return;
    while (count == MAX_SPARES || total_bytes + root->size > MAX_TOTAL_BYTES)
        free_spare(0);
    struct spare spare = {copy->site, copy->memory, root->size, {0}};
    milestones_add(&spare.uses, copy->write);
    milestones_add_all(&spare.uses, &copy->reads);
    spares[count++] = spare;
    total_bytes += spare.size;
    copy->memory = NULL;
}

bool spares_take(const struct memory *root, struct copy *copy) {
    for (unsigned at = 0; at < count && !root->image; at++) {
        if (spares[at].site == copy->site && spares[at].size == root->size) {
            struct spare spare = take_out(at);
            copy->memory = spare.memory;
            milestones_add_all(&copy->reads, &spare.uses);
            milestones_clear(&spare.uses);
            return true;
        }
    }
    return false;
}

void spares_free(const struct site *site) {
    for (unsigned at = count; at--;)
        if (!site || spares[at].site == site)
            free_spare(at);
}
