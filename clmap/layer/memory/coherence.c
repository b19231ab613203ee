#include "memory/coherence.h"

#include <stdlib.h>

#include "base/process.h"
#include "memory/spares.h"
#include "memory/transfer.h"

enum { HOME = 1 }; // Its bit in `valid`.
enum { MAX_TEMPORARY_BYTES = 8 << 20, MAX_VIEWS = 512 };

static struct copies *all_copies;

unsigned coherence_valid(const struct memory *root) { return root->copies ? root->copies->valid : HOME; }

// A root that is lent is valid at its borrower alone.
static struct copy *borrower(const struct memory *root) {
    unsigned site = __builtin_ctz(coherence_valid(root));
    return site && root->copies->at[site].borrowed ? &root->copies->at[site] : NULL;
}

static bool track(struct memory *root) {
    if (root->copies)
        return true;
    struct copies *copies = calloc(1, sizeof *copies);
    if (!copies)
        return false;
    copies->root = root;
    copies->valid = HOME;
    copies->at[0].site = &root->context->site;
    copies->at[0].memory = PEEK(root->record.handle);
    copies->link = &all_copies;
    if ((copies->next = all_copies))
        all_copies->link = &copies->next;
    root->copies = all_copies = copies;
    return true;
}

static void add_uses(struct milestones *waits, const struct copy *copy, bool writes) {
    milestones_add(waits, copy->write);
    if (writes)
        milestones_add_all(waits, &copy->reads);
}

static void note_use(struct copy *copy, bool writes, struct milestone *milestone) {
    if (writes) {
        milestone_replace(&copy->write, milestone);
        milestones_clear(&copy->reads);
    } else {
        milestones_add_latest(&copy->reads, milestone);
    }
}

static void discard(struct memory *root, struct copy *copy) {
    if (copy->memory && copy->site->index)
        transfer_free(root, copy);
    milestone_drop(copy->write);
    milestones_clear(&copy->reads);
    *copy = (struct copy){0};
}

// Makes `to` valid from `from`: by a copy, or by starting or ending a loan.
static cl_int pass(struct memory *root, struct copy *from, struct copy *to, bool is_loan,
                   struct visit *visit) {
    struct milestones waits = {0};
    add_uses(&waits, from, is_loan);
    add_uses(&waits, to, true);
    // Roots go whole, and another of the program's queues may be at work on another part.
    if (from->site->index == 0)
        context_mark(root->context, &waits);
    struct passed passed = {0};
    cl_int error = !is_loan          ? transfer_copy(root, from, to, &waits, visit->timing, &passed)
                   : to->site->index ? transfer_lend(root, from, to, &waits, &passed)
                                     : transfer_give_back(root, from, to, &waits, &passed);
    if (!error) {
        note_use(from, is_loan, passed.from);
        note_use(to, true, passed.to);
        root->copies->valid = (is_loan ? 0 : root->copies->valid) | 1U << to->site->index;
        visit->copied_bytes += is_loan ? 0 : (int64_t)root->size;
    }
    milestone_drop(passed.from);
    milestone_drop(passed.to);
    milestones_clear(&waits);
    return error;
}

static cl_int fetch_home(struct memory *root, struct visit *visit) {
    struct copies *copies = root->copies;
    if (copies->valid & HOME)
        return CL_SUCCESS;
    copies->visitor.queue = 0;
    struct copy *from = &copies->at[__builtin_ctz(copies->valid)];
    return pass(root, from, &copies->at[0], from->borrowed, visit);
}

void coherence_settle(struct memory *root) {
    uint32_t guards = 0;
    if (root->copies) {
        struct copy *home = &root->copies->at[0];
        if (milestone_status(home->write) == CL_COMPLETE)
            milestone_replace(&home->write, NULL);
        if (!(root->copies->valid & HOME) || home->write)
            guards = STATE_GUARDS_READ | STATE_GUARDS_WRITE;
        else if (root->copies->valid != HOME || milestones_pending(&home->reads))
            guards = STATE_GUARDS_WRITE;
    }
    uint32_t state = PEEK(root->state);
    while ((state & ~STATE_USERS) != guards &&
           !atomic_compare_exchange_weak(&root->state, &state, (state & STATE_USERS) | guards)) {
    }
}

cl_int coherence_at_home(struct memory *root, bool writes, struct visit *visit) {
    cl_int error = root->copies ? fetch_home(root, visit) : CL_SUCCESS;
    if (root->copies && !error) {
        add_uses(&visit->waits, &root->copies->at[0], writes);
        if (writes)
            root->copies->valid = HOME;
    }
    coherence_settle(root);
    return error;
}

bool coherence_claim(struct memory *root) {
    return !(atomic_fetch_or(&root->state, STATE_GUARDS_READ | STATE_GUARDS_WRITE) & STATE_USERS);
}

static bool fits(const struct memory *root, const struct visit *visit) {
    return root->size <= visit->room_bytes && visit->site->resident_bytes <= visit->room_bytes - root->size;
}

static bool make_room(const struct memory *root, const struct visit *visit) {
    if (!fits(root, visit))
        spares_free(visit->site);
    return fits(root, visit);
}

// A temporary that is born at the site usually dies there, and then costs nothing at home.
static bool is_better_lent(const struct memory *root, const struct visit *visit) {
    return visit->lend_bytes && root->size >= visit->lend_bytes && transfer_can_lend(root) &&
           (PEEK(root->has_contents) || root->size > MAX_TEMPORARY_BYTES || !make_room(root, visit));
}

// OpenCL promises nothing of a new buffer, but some drivers give zeros, and programs come to rely on that.
static cl_int clear(struct memory *root, struct copy *copy) {
    struct milestones waits = {0};
    struct milestone *milestone = NULL;
    add_uses(&waits, copy, true);
    cl_int error = transfer_clear(root, copy, &waits, &milestone);
    if (!error) {
        note_use(copy, true, milestone);
        root->copies->valid |= 1U << copy->site->index;
    }
    milestone_drop(milestone);
    milestones_clear(&waits);
    return error;
}

static cl_int fetch_away(struct memory *root, bool may_lend, struct visit *visit) {
    struct copies *copies = root->copies;
    struct copy *copy = &copies->at[visit->site->index];
    cl_int error = may_lend || borrower(root) ? fetch_home(root, visit) : CL_SUCCESS;
    if (error)
        return error;
    if (copy->memory && may_lend != !!copy->borrowed)
        discard(root, copy);
    copy->site = visit->site;
    if (may_lend)
        return pass(root, &copies->at[0], copy, true, visit);
    if (!copy->memory && !spares_take(root, copy) && !make_room(root, visit))
        return NO_ROOM;
    if (!copy->memory && (error = transfer_allocate(root, copy)))
        return error;
    // The copy counts as valid only once the launch has been enqueued.
    if (visit->overwrites)
        return CL_SUCCESS;
    if (!PEEK(root->has_contents))
        return clear(root, copy);
    return pass(root, &copies->at[__builtin_ctz(copies->valid)], copy, false, visit);
}

cl_int coherence_bring(struct memory *root, bool writes, struct visit *visit) {
    if (!track(root))
        return CL_OUT_OF_HOST_MEMORY;
    struct copies *copies = root->copies;
    unsigned site = visit->site->index;
    // Views go only with their copy, so one that has gathered too many is made anew.
    bool is_cluttered = copies->at[site].view_count >= MAX_VIEWS;
    cl_int error = site == 0 || is_cluttered ? fetch_home(root, visit) : CL_SUCCESS;
    if (!error && is_cluttered) {
        copies->valid &= ~(1U << site);
        discard(root, &copies->at[site]);
    }
    if (!error && !(copies->valid >> site & 1))
        error = fetch_away(root, is_better_lent(root, visit), visit);
    if (error)
        return error;
    // The copy that comes back will replace what the program's other queues may still be reading.
    if (site && writes && copies->valid & HOME && PEEK(root->has_contents))
        context_mark(root->context, &visit->waits);
    add_uses(&visit->waits, &copies->at[site], writes);
    return CL_SUCCESS;
}

void coherence_used(struct memory *root, bool writes, const struct visit *visit,
                    struct milestone *milestone) {
    unsigned site = visit->site->index;
    note_use(&root->copies->at[site], writes, milestone);
    coherence_count(root, writes);
    if (writes)
        root->copies->valid = 1U << site;
    root->copies->visitor = (struct visitor){site ? PEEK(visit->queue->record.id) : 0, visit->site,
                                             visit->stream, visit->room_bytes};
}

bool coherence_last_visit(const struct memory *root, bool writes, const struct queue *queue,
                          struct visit *visit) {
    const struct copies *copies = root->copies;
    if (!copies || copies->visitor.queue != PEEK(queue->record.id) || (!writes && copies->valid & HOME))
        return false;
    const struct visitor *last = &copies->visitor;
    *visit = (struct visit){queue, last->site, last->stream, .room_bytes = last->room_bytes};
    return copies->valid >> last->site->index & 1;
}

void coherence_bring_all_home(struct milestones *waits) {
    struct visit visit = {.waits = *waits};
    for (struct copies *copies = all_copies; copies; copies = copies->next)
        coherence_at_home(copies->root, true, &visit);
    *waits = visit.waits;
}

void coherence_shed(void) {
    spares_free(NULL);
    for (struct copies *copies = all_copies; copies; copies = copies->next) {
        copies->valid = copies->valid & HOME ? HOME : copies->valid;
        for (unsigned site = 1; site < MAX_SITES; site++)
            if (!(copies->valid >> site & 1))
                discard(copies->root, &copies->at[site]);
        coherence_settle(copies->root);
    }
}

void coherence_forget(struct memory *root) {
    struct copies *copies = root->copies;
    if (!copies)
        return;
    // The end of the loan keeps the storage alive for the launches that are still using it.
    if (borrower(root) && !process_is_fork())
        fetch_home(root, &(struct visit){0});
    for (unsigned site = 0; site < MAX_SITES; site++) {
        if (site)
            spares_keep(root, &copies->at[site]);
        discard(root, &copies->at[site]);
    }
    if ((*copies->link = copies->next))
        copies->next->link = copies->link;
    free(copies);
    root->copies = NULL;
}
