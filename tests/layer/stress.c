// stress DRIVER SEED THREADS TURNS: threads work at random on shared objects, and check what they read
// against a model in plain C. Prints how many kernels were launched. With STRESS_BATCHES set, most are in
// batches.
//
// A *cell* is a buffer, sub-buffer or image with its model. A thread holds a cell only while it enqueues, and
// orders its command after the cell's last one, so commands of many threads and queues are in flight at once.
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "program.h"
#include "scopes.h"

enum { WORDS = 1024, BYTES = 4 * WORDS, SIDE = 16, GROUP = 32, TABLE = 16, MAX_THREADS = 64 };
enum { WORLDS = 2, QUEUES = 3, OUT_OF_ORDER = 2, PARTS = 4, BUFFERS = 12, CELLS = BUFFERS + 2 };
enum { ON_HOST = PARTS, CLOSED_TO_HOST };

static const char SOURCE[] =
    "kernel void mix_in(global uint *y, global const uint *x, constant uint *table, uint a) {\n"
    "    size_t i = get_global_id(0);\n"
    "    y[i] = y[i] * 3 + x[i] + table[i % 16] + a;\n"
    "}\n"
    "kernel void reverse(global uint *y, global const uint *x, local uint *group) {\n"
    "    group[get_local_id(0)] = x[get_global_id(0)];\n"
    "    barrier(CLK_LOCAL_MEM_FENCE);\n"
    "    y[get_global_id(0)] = group[31 - get_local_id(0)];\n"
    "}\n"
    "kernel void paint(write_only image2d_t y, global const uint4 *x) {\n"
    "    int i = get_global_id(0);\n"
    "    write_imageui(y, (int2)(i % 16, i / 16), x[i] + 1);\n"
    "}\n"
    "kernel void look(global uint4 *y, read_only image2d_t x, sampler_t sampler) {\n"
    "    int i = get_global_id(0);\n"
    "    y[i] ^= read_imageui(x, sampler, (int2)(i % 16, i / 16));\n"
    "}\n";

enum kernel { MIX_IN, REVERSE, PAINT, LOOK, KERNELS };
static const char *const NAMES[] = {"mix_in", "reverse", "paint", "look"};
static const size_t ORIGIN[3], REGION[3] = {SIDE, SIDE, 1};

struct cell {
    pthread_mutex_t mutex;
    cl_mem memory;
    cl_event last;
    cl_command_queue queue; // That of `last`. The cell keeps a reference.
    uint32_t model[WORDS];
};

static struct world {
    cl_context context;
    cl_command_queue queues[QUEUES];
    cl_program program;
    cl_sampler sampler;
    cl_mem table;
    struct cell cells[CELLS];
    _Alignas(4096) uint32_t host[WORDS];
} worlds[WORLDS];

struct worker {
    pthread_t thread;
    unsigned seed;
    cl_kernel kernels[WORLDS][KERNELS];
};

// One turn's command, which writes `to` and reads `from`. They may be the same.
struct turn {
    struct worker *worker;
    struct world *world;
    struct cell *to, *from;
    cl_command_queue queue;
    cl_uint wait_count;
    cl_event waits[3], event;
};

#define WAITS(turn) (turn)->wait_count, (turn)->wait_count ? (turn)->waits : NULL, &(turn)->event

static cl_device_id device;
static uint32_t table[TABLE];
static int turns;
static bool keeps_events; // Intel's driver refuses a released event, even in its own callback.
// With or without clmap, Intel's driver may deadlock when two threads wait on an out-of-order queue.
static bool has_any_order;
static _Atomic int launches, callbacks_due, workers_left;

static unsigned pick(struct turn *turn, unsigned count) { return (rand_r(&turn->worker->seed) >> 4) % count; }

static bool is_image(const struct turn *turn, const struct cell *cell) {
    return cell >= turn->world->cells + BUFFERS;
}

static void follow(struct turn *turn, const struct cell *cell) {
    // An in-order queue needs no wait list, and a wait across queues needs a flush.
    if (!cell->last || (cell->queue == turn->queue && cell->queue != turn->world->queues[OUT_OF_ORDER]))
        return;
    if (cell->queue != turn->queue)
        OK(clFlush(cell->queue));
    turn->waits[turn->wait_count++] = cell->last;
}

static void note(const struct turn *turn, struct cell *cell) {
    OK(clRetainEvent(turn->event));
    OK(clRetainCommandQueue(turn->queue));
    if (cell->last) {
        OK(clReleaseEvent(cell->last));
        OK(clReleaseCommandQueue(cell->queue));
    }
    cell->last = turn->event;
    cell->queue = turn->queue;
}

// The turn's next command follows the one just enqueued.
static void carry_on(struct turn *turn) {
    note(turn, turn->to);
    note(turn, turn->from);
    OK(clReleaseEvent(turn->event));
    turn->wait_count = 0;
    follow(turn, turn->to);
}

static void launch(struct turn *turn, enum kernel name, cl_mem to, cl_mem from, size_t first, size_t items,
                   uint32_t scalar) {
    cl_kernel *kernel = &turn->worker->kernels[turn->world - worlds][name];
    if (*kernel && !pick(turn, 8)) {
        OK(clReleaseKernel(*kernel));
        *kernel = NULL;
    }
    if (!*kernel)
        *kernel = MADE(clCreateKernel, turn->world->program, NAMES[name]);
    OK(clSetKernelArg(*kernel, 0, sizeof to, &to));
    OK(clSetKernelArg(*kernel, 1, sizeof from, &from));
    if (name == MIX_IN) {
        OK(clSetKernelArg(*kernel, 2, sizeof(cl_mem), &turn->world->table));
        OK(clSetKernelArg(*kernel, 3, sizeof scalar, &scalar));
    } else if (name == REVERSE) {
        OK(clSetKernelArg(*kernel, 2, 4 * GROUP, NULL));
    } else if (name == LOOK) {
        OK(clSetKernelArg(*kernel, 2, sizeof(cl_sampler), &turn->world->sampler));
    }
    OK(clEnqueueNDRangeKernel(turn->queue, *kernel, 1, &first, &items, &(size_t){GROUP}, WAITS(turn)));
    launches++;
}

static void mix_from(struct turn *turn, cl_mem from, const uint32_t *model) {
    size_t first = pick(turn, 2) * WORDS / 4, items = WORDS - first - pick(turn, 2) * WORDS / 4;
    uint32_t scalar = pick(turn, 1000);
    launch(turn, MIX_IN, turn->to->memory, from, first, items, scalar);
    for (size_t at = first; at < first + items; at++)
        turn->to->model[at] = turn->to->model[at] * 3 + model[at] + table[at % TABLE] + scalar;
}

static void run_kernel(struct turn *turn) {
    struct cell *to = turn->to, *from = turn->from;
    if (is_image(turn, to) || is_image(turn, from)) {
        launch(turn, is_image(turn, to) ? PAINT : LOOK, to->memory, from->memory, 0, SIDE * SIDE, 0);
        for (int at = 0; at < WORDS; at++)
            to->model[at] = is_image(turn, to) ? from->model[at] + 1 : to->model[at] ^ from->model[at];
    } else {
        mix_from(turn, from->memory, from->model);
    }
}

// The buffer is born with no contents, and is released while kernels still use it.
static void use_temporary(struct turn *turn) {
    cl_mem temporary = MADE(clCreateBuffer, turn->world->context, CL_MEM_READ_WRITE, BYTES, NULL);
    uint32_t model[WORDS];
    for (int at = 0; at < WORDS; at++)
        model[at] = turn->from->model[at ^ (GROUP - 1)];
    launch(turn, REVERSE, temporary, turn->from->memory, 0, WORDS, 0);
    carry_on(turn);
    mix_from(turn, temporary, model);
    OK(clReleaseMemObject(temporary));
}

static void wait_for_host(struct turn *turn) {
    cl_event gate = turn->waits[turn->wait_count++] = MADE(clCreateUserEvent, turn->world->context);
    run_kernel(turn);
    carry_on(turn);
    run_kernel(turn);
    OK(clSetUserEventStatus(gate, CL_COMPLETE));
    OK(clReleaseEvent(gate));
}

static void check_kernel_event(cl_event event) {
    cl_command_type type;
    cl_ulong start_ns, end_ns;
    OK(clGetEventInfo(event, CL_EVENT_COMMAND_TYPE, sizeof type, &type, NULL));
    OK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start_ns, &start_ns, NULL));
    OK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end_ns, &end_ns, NULL));
    CHECK(type == CL_COMMAND_NDRANGE_KERNEL && start_ns <= end_ns);
}

// Without `keeps_events`, the program may have released the event by now.
static void on_complete(cl_event event, cl_int status, void *memory) {
    CHECK(status == CL_COMPLETE);
    check_kernel_event(event);
    OK(clReleaseMemObject(memory));
    if (keeps_events)
        OK(clReleaseEvent(event));
    callbacks_due--;
}

static void call_back(struct turn *turn) {
    run_kernel(turn);
    callbacks_due++;
    if (keeps_events)
        OK(clRetainEvent(turn->event));
    OK(clRetainMemObject(turn->to->memory));
    OK(clSetEventCallback(turn->event, CL_COMPLETE, on_complete, turn->to->memory));
    carry_on(turn);
    run_kernel(turn);
}

static void wait_for_kernel(struct turn *turn) {
    run_kernel(turn);
    OK(pick(turn, 2) ? clWaitForEvents(1, &turn->event) : clFinish(turn->queue));
    cl_int status;
    OK(clGetEventInfo(turn->event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
    CHECK(status == CL_COMPLETE);
    check_kernel_event(turn->event);
}

static void copy(struct turn *turn) {
    // PoCL 3.1 crashes in copies between an image and a sub-buffer.
    const struct cell *buffers = turn->world->cells + PARTS;
    if ((turn->to < buffers || turn->from < buffers) &&
        (is_image(turn, turn->to) || is_image(turn, turn->from))) {
        run_kernel(turn);
        return;
    }
    cl_mem to = turn->to->memory, from = turn->from->memory;
    uint32_t pattern = pick(turn, 1000);
    if (is_image(turn, turn->to))
        OK(clEnqueueCopyBufferToImage(turn->queue, from, to, 0, ORIGIN, REGION, WAITS(turn)));
    else if (is_image(turn, turn->from))
        OK(clEnqueueCopyImageToBuffer(turn->queue, from, to, ORIGIN, REGION, 0, WAITS(turn)));
    else if (to != from)
        OK(clEnqueueCopyBuffer(turn->queue, from, to, 0, 0, BYTES, WAITS(turn)));
    else
        OK(clEnqueueFillBuffer(turn->queue, to, &pattern, sizeof pattern, 0, BYTES / 2, WAITS(turn)));
    for (int at = 0; at < (to == from ? WORDS / 2 : WORDS); at++)
        turn->to->model[at] = to == from ? pattern : turn->from->model[at];
}

static void read_back(struct turn *turn) {
    struct cell *cell = turn->to;
    uint32_t found[WORDS];
    cl_bool blocks = pick(turn, 2);
    if (is_image(turn, cell)) {
        OK(clEnqueueReadImage(turn->queue, cell->memory, blocks, ORIGIN, REGION, 0, 0, found, WAITS(turn)));
    } else if (cell == &turn->world->cells[CLOSED_TO_HOST]) {
        cl_mem open = MADE(clCreateBuffer, turn->world->context, CL_MEM_READ_WRITE, BYTES, NULL);
        OK(clEnqueueCopyBuffer(turn->queue, cell->memory, open, 0, 0, BYTES, WAITS(turn)));
        carry_on(turn);
        OK(clEnqueueReadBuffer(turn->queue, open, blocks, 0, BYTES, found, WAITS(turn)));
        OK(clReleaseMemObject(open));
    } else {
        OK(clEnqueueReadBuffer(turn->queue, cell->memory, blocks, 0, BYTES, found, WAITS(turn)));
    }
    if (!blocks)
        OK(clWaitForEvents(1, &turn->event));
    if (memcmp(found, cell->model, BYTES) != 0)
        fprintf(stderr, "Cell %td is wrong.\n", cell - turn->world->cells);
    CHECK(!memcmp(found, cell->model, BYTES));
}

static void write_part(struct turn *turn) {
    size_t at = pick(turn, WORDS);
    turn->to->model[at] = pick(turn, 1000);
    OK(clEnqueueWriteBuffer(turn->queue, turn->to->memory, CL_TRUE, 4 * at, 4, &turn->to->model[at],
                            WAITS(turn)));
}

static void map(struct turn *turn) {
    bool writes = pick(turn, 2);
    uint32_t *found = MADE(clEnqueueMapBuffer, turn->queue, turn->to->memory, CL_TRUE,
                           CL_MAP_READ | (writes ? CL_MAP_WRITE : 0), 0, BYTES, WAITS(turn));
    CHECK(!memcmp(found, turn->to->model, BYTES));
    if (writes)
        found[7] = ++turn->to->model[7];
    carry_on(turn);
    OK(clEnqueueUnmapMemObject(turn->queue, turn->to->memory, found, WAITS(turn)));
}

static void replace_buffer(struct turn *turn) {
    OK(clReleaseMemObject(turn->to->memory));
    turn->to->memory =
        MADE(clCreateBuffer, turn->world->context, CL_MEM_COPY_HOST_PTR, BYTES, turn->to->model);
    run_kernel(turn);
}

// The kernel outlives the program's reference to its program.
static void build_anew(struct turn *turn) {
    cl_kernel *kernel = &turn->worker->kernels[turn->world - worlds][MIX_IN];
    cl_program program = built(turn->world->context, SOURCE);
    if (*kernel)
        OK(clReleaseKernel(*kernel));
    *kernel = MADE(clCreateKernel, program, NAMES[MIX_IN]);
    OK(clReleaseProgram(program));
    run_kernel(turn);
}

static void (*choose(struct turn *turn))(struct turn *) {
    static void (*const any[])(struct turn *) = {run_kernel, run_kernel, run_kernel, run_kernel,     copy,
                                                 read_back,  read_back,  call_back,  wait_for_kernel};
    size_t index = turn->to - turn->world->cells;
    bool is_plain = index < BUFFERS && !is_image(turn, turn->from);
    unsigned draw = pick(turn, 100);
    if (draw < 2)
        return wait_for_host;
    if (is_plain && draw < 12)
        return use_temporary;
    if (index < BUFFERS && index != CLOSED_TO_HOST && draw >= 12 && draw < 27)
        return draw < 17 ? write_part : map;
    if (is_plain && index > CLOSED_TO_HOST && draw >= 27 && draw < 32)
        return replace_buffer;
    return any[pick(turn, COUNT(any))];
}

static void take_turn(struct turn *turn, void (*act)(struct turn *)) {
    struct cell *first = turn->to < turn->from ? turn->to : turn->from;
    struct cell *second = turn->to < turn->from ? turn->from : turn->to;
    pthread_mutex_lock(&first->mutex);
    if (second != first)
        pthread_mutex_lock(&second->mutex);
    follow(turn, first);
    if (second != first)
        follow(turn, second);
    act(turn);
    carry_on(turn);
    if (second != first)
        pthread_mutex_unlock(&second->mutex);
    pthread_mutex_unlock(&first->mutex);
}

static void *work(void *data) {
    struct worker *worker = data;
    for (int count = 0; count < turns; count++) {
        struct turn turn = {.worker = worker};
        struct world *world = turn.world = &worlds[pick(&turn, 4) == 0];
        turn.to = &world->cells[pick(&turn, CELLS)];
        turn.from = &world->cells[pick(&turn, is_image(&turn, turn.to) ? BUFFERS : CELLS)];
        bool has_own_queue = !pick(&turn, 30), builds = count == turns / 2 && pick(&turn, 4) == 0;
        turn.queue = has_own_queue
                         ? MADE(clCreateCommandQueue, world->context, device, CL_QUEUE_PROFILING_ENABLE)
                         : world->queues[pick(&turn, QUEUES)];
        scope = pick(&turn, 4) ? SCOPE_BATCH : 0;
        take_turn(&turn, builds ? build_anew : choose(&turn));
        if (has_own_queue)
            OK(clReleaseCommandQueue(turn.queue));
    }
    for (int world = 0; world < WORLDS; world++)
        for (int name = 0; name < KERNELS; name++)
            if (worker->kernels[world][name])
                OK(clReleaseKernel(worker->kernels[world][name]));
    workers_left--;
    return NULL;
}

static void create(struct world *world) {
    cl_context context = world->context = MADE(clCreateContext, NULL, 1, &device, NULL, NULL);
    cl_command_queue_properties any_order = has_any_order ? CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE : 0;
    for (int at = 0; at < QUEUES; at++)
        world->queues[at] = MADE(clCreateCommandQueue, context, device,
                                 CL_QUEUE_PROFILING_ENABLE | (at == OUT_OF_ORDER ? any_order : 0));
    world->program = built(context, SOURCE);
    world->sampler = MADE(clCreateSampler, context, CL_FALSE, CL_ADDRESS_CLAMP_TO_EDGE, CL_FILTER_NEAREST);
    world->table =
        MADE(clCreateBuffer, context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, sizeof table, table);
    static uint32_t zeros[PARTS * WORDS];
    cl_mem whole = MADE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, sizeof zeros, zeros);
    for (size_t at = 0; at < CELLS; at++) {
        struct cell *cell = &world->cells[at];
        pthread_mutex_init(&cell->mutex, NULL);
        cl_mem_flags flags = CL_MEM_COPY_HOST_PTR | (at == CLOSED_TO_HOST ? CL_MEM_HOST_NO_ACCESS : 0);
        if (at < PARTS)
            cell->memory = MADE(clCreateSubBuffer, whole, 0, CL_BUFFER_CREATE_TYPE_REGION,
                                (&(cl_buffer_region){at * BYTES, BYTES}));
        else if (at == ON_HOST)
            cell->memory = MADE(clCreateBuffer, context, CL_MEM_USE_HOST_PTR, BYTES, world->host);
        else if (at < BUFFERS)
            cell->memory = MADE(clCreateBuffer, context, flags, BYTES, zeros);
        else
            cell->memory = MADE(clCreateImage2D, context, flags,
                                (&(cl_image_format){CL_RGBA, CL_UNSIGNED_INT32}), SIDE, SIDE, 0, zeros);
    }
    OK(clReleaseMemObject(whole));
}

static void destroy(struct world *world) {
    for (int at = 0; at < CELLS; at++) {
        OK(clReleaseEvent(world->cells[at].last));
        OK(clReleaseCommandQueue(world->cells[at].queue));
        OK(clReleaseMemObject(world->cells[at].memory));
    }
    for (int at = 0; at < QUEUES; at++) {
        OK(clFinish(world->queues[at]));
        OK(clReleaseCommandQueue(world->queues[at]));
    }
    OK(clReleaseMemObject(world->table));
    OK(clReleaseSampler(world->sampler));
    OK(clReleaseProgram(world->program));
    OK(clReleaseContext(world->context));
}

static void on_signal(int number) { (void)number; }

// Meanwhile clmap makes contexts and programs on another driver, and undoes what that does to handlers.
static void keep_setting_handlers(void) {
    for (void (*handler)(int) = SIG_DFL; workers_left; usleep(2000)) {
        void (*next)(int) = handler == on_signal ? SIG_IGN : on_signal;
        CHECK(signal(SIGWINCH, next) == handler);
        handler = next;
    }
}

int main(int count, char **words) {
    CHECK(count == 5);
    static struct worker workers[MAX_THREADS];
    int seed = atoi(words[2]), threads = atoi(words[3]);
    CHECK(threads <= MAX_THREADS);
    turns = atoi(words[4]);
    device = device_of(words[1]);
    if (getenv("STRESS_BATCHES"))
        act_as_python(getenv("OPENCL_LAYERS"));
    keeps_events = strstr(words[1], "Intel");
    has_any_order = !strstr(words[1], "Intel");
    for (int at = 0; at < TABLE; at++)
        table[at] = 7919 * at;
    for (int at = 0; at < WORLDS; at++)
        create(&worlds[at]);
    workers_left = threads;
    for (int at = 0; at < threads; at++) {
        workers[at].seed = MAX_THREADS * seed + at;
        CHECK(!pthread_create(&workers[at].thread, NULL, work, &workers[at]));
    }
    keep_setting_handlers();
    for (int at = 0; at < threads; at++)
        pthread_join(workers[at].thread, NULL);
    for (struct world *world = worlds; world < worlds + WORLDS; world++)
        for (struct cell *cell = world->cells; cell < world->cells + CELLS; cell++)
            take_turn(&(struct turn){workers, world, cell, cell, .queue = world->queues[0]}, read_back);
    for (int waited_ms = 0; callbacks_due; waited_ms++) {
        CHECK(waited_ms < 20000);
        usleep(1000);
    }
    for (int at = 0; at < WORLDS; at++)
        destroy(&worlds[at]);
    printf("%d\n", launches);
}
