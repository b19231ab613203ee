// The layer's own contexts and queues.
#pragma once
#include "messages.h"
#include "sync/milestones.h"

// A context in which buffers have copies: one of the program's, with index 0, or one of the layer's.
struct site {
    cl_context context;
    unsigned index;
    uint64_t devices;
    size_t resident_bytes;
    struct stream *transfers, *streams[MAX_DEVICES];
};

enum { MAX_LISTED_QUEUES = 8 };

struct queue_list {
    cl_command_queue handles[MAX_LISTED_QUEUES];
    size_t count;
};

// Retains the queue, if the list has room.
void queue_list_add(struct queue_list *list, cl_command_queue handle);

// Makes the layer's context for a site, if it has none. Called without the lock.
cl_int site_open(unsigned index, uint64_t mask);

// These need the lock, and return NULL on failure.
struct site *site_find(struct site *home, int64_t index);
struct stream *site_stream(struct site *site, int64_t device);
struct stream *site_transfers(struct site *site);
void site_mark(const struct site *site, struct milestones *milestones);
void mark_own_sites(struct milestones *milestones);
void list_streams_to_finish(struct queue_list *list);
// For the stream's last launch: a number that is the same for those that need the same machine code.
void stream_note_shape(struct stream *stream, uint64_t shape);
// The launches at the layer's own sites for which a driver may still have to run its compiler.
void mark_compiling(struct milestones *milestones);
void site_close(struct site *site);
