// The mapper pins the threads that ask it. The layer keeps the masks, so that other threads can follow, and
// to undo all that where the mapper cannot.
#pragma once
#include <stdbool.h>

#include "messages.h"

void note_pinned(struct bytes own, struct bytes pinned);
// A number for the calling thread's own mask and its present one; 0 where there are no clusters to choose
// from.
unsigned pinning_of_thread(void);
enum following { CANNOT_FOLLOW, FOLLOWS, HAS_JUST_FOLLOWED };
// Pins the calling thread as that one was, if their own masks are the same. It looks once in each epoch.
enum following follow_pinning(unsigned number, uint32_t epoch);
void unpin_all(void);
// Gives the calling thread the program's own mask. Returns whether it was pinned, and `repin` must follow.
bool unpin(void);
void repin(void);
// Has preload/masks.c, if it is there, call those two around the start of each thread and child.
void guard_masks(void);
void affinity_reset_in_child(void);
