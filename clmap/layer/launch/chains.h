// Which buffers and kernels' arguments meet. The mapper follows inexact values from kernel to kernel, but a
// grant's launches never reach it. So it gives each argument the number of a chain, and a buffer takes the
// number of the first argument that it meets. A launch that brings two chains together is asked about.
#pragma once
#include "launch/launch.h"

// Whether each of the launch's buffers is in its argument's chain, once those that had none have joined it.
bool chains_hold(const struct launch *launch);
// Returns false if the message makes no sense, or there is no memory to keep it in.
bool chains_accept(const struct launch *launch, const struct chains_message *message);
// For a command that copies one root to another.
void chains_note_copy(struct memory *from, struct memory *to);
// For a command that gives the host a root's contents.
void chains_note_read(const struct memory *root);
// As `bye_message` has them.
struct bytes chains_read(void);
