// What the layer keeps for each kind of OpenCL object, and the files that keep it.
#pragma once
#include "messages.h"
#include "opencl.h"
#include "process.h"
#include "records.h"

// The next dispatch table. The layer's own calls go there, or it would intercept them.
extern struct dispatch driver;

struct steps {
    struct step **items;
    size_t count, room;
};

// An in-order queue of the layer's own.
struct stream {
    cl_command_queue queue;
    struct site *site;
    struct step *last_launch;
    bool needs_finish;       // See `works_in_finish`.
    bool runs_in_the_call;   // See the function of this name.
    int64_t clock_offset_ns; // From the host's clock to the device's; 0 until it is needed.
};

// A context in which buffers have copies: one of the program's, with index 0, or one of the layer's.
struct site {
    cl_context context;
    unsigned index;
    uint64_t devices;
    size_t resident_bytes;
    struct stream *transfers, *streams[MAX_DEVICES];
};

struct context {
    struct record record;
    struct site site;
    struct queue *queues;
    struct steps orphans;          // Markers on queues that the program has released while they were busy.
    struct steps waiting_for_host; // The orphans whose queue had a kernel that waits for the host.
    struct context *next_context;
};

struct queue {
    struct record record;
    struct context *context;
    struct queue *next_queue;
    unsigned device;
    bool in_order, profiles, needs_finish;
    // QUEUE_IDLE if `marker` covers every command, QUEUE_BUSY, or a token of a thread that is waiting.
    _Atomic uint32_t activity;
    struct step *marker;
    // The last launches that ran elsewhere, if no command has come since; and what a batch's must follow.
    _Atomic bool has_moved_launches;
    struct steps moved, before_batch;
    uint64_t batch;
    // The last launch on each stream since the program last waited for the queue.
    _Atomic bool has_sent;
    struct steps sent;
    // Whether a kernel that waits for the host was enqueued after `host_marker`, which ends when the earlier
    // such kernels have.
    _Atomic bool waits_for_host;
    struct step *host_marker;
};

enum { QUEUE_IDLE, QUEUE_BUSY };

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
    _Atomic bool tied;         // To home, for good.
    struct copies *copies;     // NULL if it has only ever been at home.
};

struct sampler {
    struct record record;
    struct context *context;
    cl_uint normalised, addressing, filter;
    cl_sampler copies[MAX_SITES];
};

// A program or kernel of the layer's own, for one device at one site.
struct twin {
    struct twin *next;
    unsigned site, device;
    void *handle;
};

// One build of a program. A kernel stays with the build that it was made from.
struct build {
    uint64_t id;
    struct program *program;
    struct routine *routines;
    struct twin *twins;
    struct build *earlier;
};

// A kernel function of a build. Many programs make a new kernel object for each launch, so grants go by this.
struct routine {
    uint64_t id;
    struct build *build;
    struct routine *next;
    struct twin *twins;
    char name[];
};

struct program {
    struct record record;
    struct context *context;
    enum origin origin;
    struct build *build;
};

struct argument {
    enum argument_kind kind;
    bool is_host_memory;
    size_t size; // Of the value, buffer or image. For a sampler, its traits; see messages.py.
    union {
        unsigned char bytes[16];
        uint64_t bits;
    };
    void *large;           // The value, if it does not fit in `bytes`.
    struct record *object; // A memory or sampler, while it has this id.
    uint64_t object_id;
};

struct kernel {
    struct record record;
    struct routine *routine;
    cl_uint argument_count;
    struct argument *arguments;
    // Both follow the arguments: a hash of their kinds and of the values' sizes, and the buffers' bytes.
    uint64_t signature, memory_bytes;
    bool has_exec_info;
};

extern struct record_kind context_kind, queue_kind, memory_kind, sampler_kind, program_kind, kernel_kind;

// The argument's memory or sampler; NULL if it has none, or the program has released it.
static inline void *argument_object(const struct argument *argument) {
    return argument->object && PEEK(argument->object->id) == argument->object_id ? argument->object : NULL;
}

static inline struct memory *argument_memory(const struct argument *argument) {
    return argument->kind == ARGUMENT_KIND_SAMPLER ? NULL : argument_object(argument);
}

static inline const void *argument_value(const struct argument *argument) {
    if (argument->kind == ARGUMENT_KIND_SIZE_ONLY)
        return NULL;
    return argument->size > sizeof argument->bytes ? argument->large : argument->bytes;
}

// Each of these files puts its hooks in a dispatch table.
void hook_contexts(struct dispatch *table);
void hook_memory(struct dispatch *table);
void hook_programs(struct dispatch *table);
void hook_kernels(struct dispatch *table);
void hook_commands(struct dispatch *table);
void hook_events(struct dispatch *table);
void hook_launches(struct dispatch *table);

// contexts.c. All but the first need the lock.
cl_context context_adopt(cl_context handle, const struct dispatch *loader);
void queue_mark(struct queue *queue, struct steps *steps);
void context_mark(struct context *context, struct steps *steps);
void mark_everything(struct steps *steps);
bool kernels_wait_for_host(void);

// memory.c and programs.c, with the lock.
cl_sampler sampler_at(struct sampler *sampler, const struct site *site, cl_int *error);
struct routine *routine_of(struct program *program, const char *name);
void *twin_find(const struct twin *twins, unsigned site, unsigned device);
bool twin_add(struct twin **twins, unsigned site, unsigned device, void *handle);
