// Asking the mapper about launches that no grant covers, and doing as it says.
#pragma once
#include "launch.h"

// Returns whether the launch has been run or held, with the program's result in `result`.
bool orders_ask(struct launch *launch, cl_int *result);
// Every launch has been enqueued when this returns, whatever the mapper does.
void orders_ask_for_batch(struct launch **launches, size_t count);
// Lets the mapper change the cluster and the clocks, if it wants to, before a frame that the program marks.
void orders_ask_for_turn(void);
// What the thread has done since its last launch is no sign of the host's work between launches.
void host_time_forget(void);
