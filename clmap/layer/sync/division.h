// On x86, a kernel that divides an integer by zero traps on PoCL, and relies on PoCL's handler of SIGFPE to
// go on. So while launches that clmap has moved there are in flight, and only then, a handler of the layer's
// gives their faults to PoCL's, and all others to whatever the program has set.
#pragma once
#include "sync/milestones.h"

// Before a launch on a stream of one of the layer's own sites. Needs the lock.
void division_guard_raise(const struct stream *stream);
// Puts the program's own handler back, if all those launches have ended.
void division_guard_lower(void);
