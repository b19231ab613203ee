// guest STEP...: an ordinary program, which takes the steps that `main` lists and prints what it sees.
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <threads.h>

#include "program.h"

enum { ITEMS = 256 };

static const char SOURCE[] = "kernel void add(global int *a, int x) { a[get_global_id(0)] += x; }"
                             "__attribute__((noinline)) int part(int a, int x) { return a % x; }"
                             "kernel void divide(global int *a, int x) { int i = get_global_id(0); if (i) "
                             "a[i] = a[i] / x + part(i, x); }"
                             "kernel void invert(global int *a, int x) {"
                             "    a[get_global_id(0)] = isinf((float)x / a[get_global_id(0)]);"
                             "}"
                             "kernel void spin(global uint *a, int x) {"
                             "    uint i = get_global_id(0), r = a[i];"
                             "    for (int j = 0; i && j < x; j++) r = (r ^ r >> 7) * 5 + 1;"
                             "    a[i] = r + 1;"
                             "}";

static cl_context context;
static cl_command_queue queue;
static cl_program program;
static cl_mem buffer;

static void open_driver(const char *name) {
    cl_device_id device = device_of(name);
    context = MADE(clCreateContext, NULL, 1, &device, NULL, NULL);
    queue = MADE(clCreateCommandQueue, context, device, 0);
    program = built(context, SOURCE);
    buffer = MADE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, ITEMS * sizeof(int), (int[ITEMS]){0});
}

static void launch(const char *name, int x) {
    cl_kernel kernel = MADE(clCreateKernel, program, name);
    OK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    OK(clSetKernelArg(kernel, 1, sizeof x, &x));
    OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){ITEMS}, NULL, 0, NULL, NULL));
    OK(clReleaseKernel(kernel));
}

static void print_value(void) {
    int value;
    OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof value, &value, 0, NULL, NULL));
    printf("%d\n", value);
}

static bool has_mapper(void) {
    FILE *sockets = fopen("/proc/net/unix", "r");
    char line[512];
    bool is_found = false;
    while (fgets(line, sizeof line, sockets))
        is_found |= strstr(line, getenv("_CLMAP_MAPPER")) != NULL;
    fclose(sockets);
    return is_found;
}

static int print_mask(void *label) {
    cpu_set_t mask;
    CHECK(!sched_getaffinity(0, sizeof mask, &mask));
    return printf("%s:%s%s\n", (char *)label, CPU_ISSET(0, &mask) ? "0" : "",
                  CPU_ISSET(1, &mask) ? "1" : "") < 0;
}

static void *print_threads_mask(void *label) { return print_mask(label), NULL; }

static pthread_attr_t new_threads;

static void in_thread(void *(*run)(void *), void *data) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, &new_threads, run, data) && !pthread_join(thread, NULL));
}

// The children have an empty environment where they can, so nothing of clmap's is in them.
static void start_in_every_way(char *self) {
    in_thread(print_threads_mask, "pthread");
    thrd_t thread;
    CHECK(thrd_create(&thread, print_mask, "thrd") == thrd_success &&
          thrd_join(thread, NULL) == thrd_success);
    static _Alignas(16) char stack[1 << 16];
    char *nothing[] = {NULL}, command[4096];
    pid_t child;
    CHECK(waitpid(clone(print_mask, stack + sizeof stack, SIGCHLD, "clone"), NULL, 0) > 0);
    CHECK(!posix_spawn(&child, self, NULL, NULL, (char *[]){self, "mask=spawn", NULL}, nothing) &&
          wait(NULL) == child);
    snprintf(command, sizeof command, "%s mask=shell", self);
    CHECK(!system(command) && !pclose(popen(command, "w")));
    if (!(child = fork()))
        _exit(print_mask("fork"));
    CHECK(wait(NULL) == child);
    if (!(child = vfork()))
        _exit(execle(self, self, "mask=vfork", (char *)NULL, nothing));
    CHECK(wait(NULL) == child);
}

// With "narrow", the thread first keeps itself to CPU 1.
static void *launch_once(void *how) {
    if (how)
        CHECK(!sched_setaffinity(0, sizeof(long), (cpu_set_t *)&(long){2}));
    launch("add", 1);
    OK(clFinish(queue));
    return print_threads_mask("launcher");
}

static void *launch_and_stay(void *time_ms) {
    launch_once(NULL);
    usleep(1000 * atoi(time_ms));
    return print_threads_mask("later");
}

static void signal_mapper(int number) {
    struct sockaddr_un address = {AF_UNIX, ""};
    int size = sprintf(address.sun_path + 1, "%s", getenv("_CLMAP_MAPPER")),
        link = socket(AF_UNIX, SOCK_STREAM, 0);
    struct ucred peer;
    CHECK(!connect(link, (struct sockaddr *)&address, sizeof address.sun_family + 1 + size));
    CHECK(!getsockopt(link, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}));
    CHECK(!kill(peer.pid, number) && !close(link));
}

static struct sigaction replaced;

static void on_fault(int number) { _exit(printf("handled %d\n", number) < 0); }

static void on_fault_pass_on(int number, siginfo_t *fault, void *state) {
    puts("passing");
    replaced.sa_flags &SA_SIGINFO ? replaced.sa_sigaction(number, fault, state) : replaced.sa_handler(number);
}

static void print_handler(void) {
    struct sigaction now;
    sigaction(SIGFPE, NULL, &now);
    puts(now.sa_handler == on_fault ? "mine" : now.sa_handler == SIG_DFL ? "default" : "other");
}

static void on_child(int number) { printf("child %d\n", number); }

static void trap_floats(void) {
#ifdef __SSE__
    enum { INVALID = 1 << 7, BY_ZERO = 1 << 9 };
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() & ~(INVALID | BY_ZERO));
#endif
}

static void divide_by_zero(void) {
    volatile int zero = 0, thousand = 1000;
    printf("quotient %d\n", thousand / zero);
}

static void leave_queued(int count) {
    for (int turn = 0; turn < count; turn++)
        launch("spin", atoi(getenv("TURNS")));
    OK(clFlush(queue));
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("%ld\n", (long)now.tv_sec);
}

int main(int count, char **words) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    pthread_attr_init(&new_threads);
    for (int at = 1; at < count; at++) {
        char *value = words[at];
        const char *step = strsep(&value, "=");
        int number = value ? atoi(value) : 1;
#define STEP(name) else if (!strcmp(step, name))
        if (!strcmp(step, "open"))
            open_driver(value);
        STEP("add") launch("add", number);
        STEP("read") print_value();
        STEP("barrier") OK(clEnqueueBarrierWithWaitList(queue, 0, NULL, NULL));
        STEP("sleep") usleep(1000 * number);
        STEP("build") built(context, getenv("SOURCE") ?: SOURCE);
        STEP("mapper") puts(has_mapper() ? "mapper" : "alone");
        STEP("divide") launch("divide", 0);
        STEP("spin") launch("spin", number);
        STEP("handle") signal(SIGFPE, value ? SIG_DFL : on_fault);
        STEP("chain")
        sigaction(SIGFPE, &(struct sigaction){.sa_sigaction = on_fault_pass_on, .sa_flags = SA_SIGINFO},
                  &replaced);
        STEP("trap") trap_floats();
        STEP("invert") launch("invert", number);
        STEP("reap") signal(SIGCHLD, value ? SIG_IGN : on_child);
        STEP("stack") CHECK(!pthread_attr_setstacksize(&new_threads, number));
        STEP("handler") print_handler();
        STEP("fault") divide_by_zero();
        STEP("queue") leave_queued(number);
        STEP("late") atexit(print_value);
        STEP("adopt") CHECK(!prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0));
        STEP("children") puts(waitpid(-1, NULL, WNOHANG) < 0 ? "childless" : "parent");
        STEP("tracer") prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
        STEP("stop") signal_mapper(SIGSTOP);
        STEP("resume") signal_mapper(SIGCONT);
        STEP("mask") print_mask(value);
        STEP("start") start_in_every_way(words[0]);
        STEP("thread") in_thread(launch_once, value);
        STEP("stay") in_thread(launch_and_stay, value);
        else CHECK(!"a known step");
    }
}
