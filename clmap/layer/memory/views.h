// Sub-buffers, and images over buffers, at the layer's own sites. All need the lock.
//
// A view lasts as long as its root's copy: PoCL 7 aborts if a buffer is used after a part has been released.
#pragma once
#include "memory/coherence.h"

// What a kernel gets for this memory at the visit's site, to which its root has been brought.
cl_mem view_at(const struct memory *memory, const struct visit *visit, cl_int *error);

// PoCL cannot lay a 2D image over a buffer, or any image over a sub-buffer. So such a view has storage of its
// own, which is filled from the buffer before each launch, and copied back after one that may write it.
bool view_is_staged(const struct memory *memory);
cl_int view_fill(const struct memory *memory, struct visit *visit);
// `last` is the launch, or a later milestone of its stream. It becomes the milestone with which the view's
// use ends.
void view_used(const struct memory *memory, bool writes, struct visit *visit, struct milestone **last);
