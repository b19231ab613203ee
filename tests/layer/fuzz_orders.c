// A libFuzzer target: a small program runs through the whole layer, and the input is all that its mapper
// says. Nothing may crash, leak or warn twice. Unless the mapper says what is not so of the buffer that is
// updated, which the layer has to believe, the results must be right too.
//
// The input's first byte chooses the buffers' flags. The rest is the bodies of packets, with SEPARATOR
// between.
#include <sys/socket.h>

// libFuzzer saves the input of a check that aborts.
#include <unistd.h>
#define _exit(status) abort()

#include "base/process.h"
#include "base/surroundings.h"
#include "check.h"
#include "ipc/codec.h"
#include "ipc/spawn.h"
#include "toy_driver.h"

static const char SEPARATOR[4] = "NEXT";

static struct bytes unread, body;
static bool is_header_next, has_lied;
static int warnings;

static void look_for_lies(struct bytes rest) {
    union order order;
    while (order_read(&rest, &order)) {
        has_lied |=
            order.message == MESSAGE_GRANT &&
            ((order.grant.read_only | order.grant.read_only_at_home) & 1 || order.grant.overwritten & 3);
    }
}

static ssize_t hear(void *to, size_t size) {
    if (!is_header_next)
        return memcpy(to, body.data, size), (ssize_t)size;
    const char *start = unread.data, *end = memmem(start, unread.size, SEPARATOR, sizeof SEPARATOR);
    if (!end)
        return 0;
    body = (struct bytes){start, end - start};
    unread = (struct bytes){end + sizeof SEPARATOR, unread.size - body.size - sizeof SEPARATOR};
    look_for_lies(body);
    is_header_next = false;
    return memcpy(to, (uint32_t[]){VERSION, body.size}, size), (ssize_t)size;
}

static ssize_t speak(const struct msghdr *message) {
    is_header_next = true;
    return (ssize_t)message->msg_iov->iov_len;
}

// These files are compiled here, without their system calls, and so that their state can be reset.
#define socket(...) 1000
#define close(descriptor) (void)(descriptor)
#define setsockopt(...) (void)0
#define connect(...) 0
#define getsockopt(socket, level, name, peer, size) ((void)(size), *(peer) = (struct ucred){0}, 0)
#define sendmsg(socket, message, flags) speak(message)
#define recv(socket, to, size, flags) hear(to, size)
#define write(descriptor, text, size) ((void)(text), ++warnings)
#define spawn_mapper(...) (void)0
#define process_renew_exit_handler() (void)0
#define surroundings_save(before) (void)(before)
#define surroundings_restore(before) (void)(before)
#define note_division_handler(before) (void)0
#include "base/devices.c"
#include "ipc/channel.c"
#include "sync/sites.c"

cl_int clInitLayer(cl_uint, const struct dispatch *, cl_uint *, const struct dispatch **);
static const struct dispatch *cl;

enum { ITEMS = 16, LAUNCHES = 5 };

static void run_program(unsigned choices) {
    unsigned char host[2 * ITEMS] = {0}, x[ITEMS] = {1, 2, 3}, expected[ITEMS] = {0}, found[ITEMS];
    cl_device_id both[] = {toy_device(0), toy_device(1)};
    cl_context context = cl->clCreateContext(NULL, 2, both, NULL, NULL, NULL);
    cl_command_queue queue = cl->clCreateCommandQueue(context, both[0], 0, NULL);
    cl_program program = cl->clCreateProgramWithSource(context, 1, (const char *[]){"k"}, &(size_t){1}, NULL);
    cl->clBuildProgram(program, 0, NULL, "", NULL, NULL);
    cl_kernel kernel = cl->clCreateKernel(program, "k", NULL);
    cl_mem whole = cl->clCreateBuffer(context, choices & 1 ? CL_MEM_USE_HOST_PTR : CL_MEM_COPY_HOST_PTR,
                                      sizeof host, host, NULL);
    cl_mem buffers[] = {cl->clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION,
                                              &(cl_buffer_region){ITEMS, ITEMS}, NULL),
                        cl->clCreateBuffer(context,
                                           CL_MEM_COPY_HOST_PTR | (choices & 2 ? CL_MEM_HOST_NO_ACCESS : 0),
                                           ITEMS, x, NULL)};
    for (cl_uint at = 0; at < 2; at++)
        cl->clSetKernelArg(kernel, at, sizeof(cl_mem), &buffers[at]);
    cl_event events[LAUNCHES];
    for (unsigned char turn = 0; turn < LAUNCHES; turn++) {
        cl->clSetKernelArg(kernel, 2, 1, &turn);
        CHECK(!cl->clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){ITEMS}, NULL, turn,
                                          turn ? events : NULL, &events[turn]));
        for (int at = 0; at < ITEMS; at++)
            expected[at] += x[at] + turn;
        if (turn == 1) {
            CHECK(!cl->clEnqueueReadBuffer(queue, buffers[0], CL_TRUE, 0, ITEMS, found, 1, &events[1], NULL));
            CHECK(has_lied || !memcmp(found, expected, ITEMS));
        }
    }
    // Otherwise all is released while launches are held, or buffers are away.
    if (choices & 4) {
        CHECK(!cl->clWaitForEvents(LAUNCHES, events));
        CHECK(!cl->clEnqueueReadBuffer(queue, buffers[0], CL_TRUE, 0, ITEMS, found, 0, NULL, NULL));
        CHECK(has_lied || !memcmp(found, expected, ITEMS));
    }
    cl->clReleaseContext(context);
    cl->clReleaseProgram(program);
    cl->clReleaseMemObject(whole);
    cl->clReleaseMemObject(buffers[0]);
    cl->clReleaseMemObject(buffers[1]);
    cl->clReleaseKernel(kernel);
    for (int turn = 0; turn < LAUNCHES; turn++)
        cl->clReleaseEvent(events[turn]);
    cl->clFlush(queue);
    cl->clReleaseCommandQueue(queue);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct shared *shared;
    if (!cl) {
        setenv("_CLMAP_MAPPER", "none", 1);
        setenv("_CLMAP_START", "none", 1);
        clInitLayer(DISPATCH_ENTRIES, &toy_driver, &(cl_uint){0}, &cl);
        channel_greet();
        shared = shared_memory();
        shared->wants_touches = 1;
    }
    if (!size)
        return 0;
    unread = (struct bytes){data + 1, size - 1};
    has_lied = false;
    closed = false;
    warnings = 0;
    shared->consumed = shared->reserved = 0;
    shared_now = shared;

    run_program(data[0]);

    toy_settle();
    for (unsigned index = 1; index < MAX_SITES; index++) {
        if (sites[index].context) {
            CHECK(sites[index].resident_bytes == 0);
            site_close(&sites[index]);
            driver.clReleaseContext(sites[index].context);
        }
        sites[index] = (struct site){0};
    }
    CHECK(toy_settle() == 0 && warnings <= 1);
    packet_free(&news);
    closed = true;
    return 0;
}
