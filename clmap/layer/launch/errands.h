// What the mapper may have the layer do before it decides; see messages.py. Each adds an outcome to `reply`.
// They are called without the lock, and return false for an order that makes no sense.
#pragma once
#include "ipc/codec.h"
#include "launch/launch.h"

bool errand_prepare(const struct launch *launch, const struct prepare_message *order, struct packet *reply);
// `result` is the launch's, if it has been enqueued.
bool errand_fetch(const struct launch *launch, cl_int result, const struct fetch_message *order,
                  struct packet *reply);
void errand_assist(const struct assist_message *order, struct packet *reply);
void errand_drain(const struct drain_message *order, struct packet *reply);
