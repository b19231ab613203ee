// The program's buffers and images, and their copies at other sites.
#pragma once
#include "sync/queues.h"

struct image {
    cl_image_format format;
    cl_image_desc description;
    size_t region[3], pixel_bytes;
};

// A buffer or image. A root has storage of its own; the others are views of a root.
struct memory {
    struct record record;
    struct context *context;
    struct memory *root;
    size_t offset, size;
    enum argument_kind kind;
    struct image *image;
    // The rest is for roots.
    cl_bitfield flags;
    _Atomic uint32_t state;    // See coherence.h.
    _Atomic bool has_contents; // It was made with some, or a command has used it.
    _Atomic uint32_t writes;   // Counts the commands that may have changed it.
    _Atomic bool tied;         // To home, for good.
    _Atomic uint32_t chain;    // See launch/chains.h.
    _Atomic bool has_destructor;
    _Atomic uint64_t traced_queue; // That of its last launch, while the mapper wants to hear of uses.
    struct copies *copies;         // NULL if it has only ever been at home.
};

// A part of a buffer's copy, or an image over it. See views.h.
struct view {
    struct view *next;
    size_t offset, size, own_bytes;
    struct image image; // Zeros for a sub-buffer.
    cl_mem buffer, pixels;
};

struct copy {
    struct site *site;
    cl_mem memory;
    void *borrowed; // The home buffer's mapped storage, if this copy is made on it and has none of its own.
    struct view *views;
    unsigned view_count;
    struct milestone *write;
    struct milestones reads;
};

// The last command that used a root away from home.
struct visitor {
    uint64_t queue; // The program's. It is 0 if there was none, or if the root has gone home since.
    struct site *site;
    struct stream *stream;
    size_t room_bytes;
};

struct copies {
    struct memory *root;
    unsigned valid; // A bit for each site.
    struct copy at[MAX_SITES];
    struct visitor visitor;
    struct copies *next, **link;
};
