#include "ipc/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "base/affinity.h"
#include "base/clock.h"
#include "base/records.h"
#include "ipc/device_facts.h"
#include "ipc/python.h"
#include "ipc/shared.h"
#include "ipc/spawn.h"

// A mapper that is waiting for something says so every second. One that is silent is given up on after
// PATIENCE_S in which it has not run, as when it is stopped, or after LONGEST_SILENCE_S in any case.
enum { PATIENCE_S = 4, LONGEST_SILENCE_S = 60, LONGEST_CONVERSATION_S = 1800 };

static struct address address;
static char *start_command, *overrides;
static _Atomic bool closed, greeted;
static pid_t forked_from;
static _Atomic pid_t own_pid; // From the greeting on.
static struct packet news;
static pthread_mutex_t greeting = PTHREAD_MUTEX_INITIALIZER;

struct connection {
    int socket;
    pid_t mapper;
    bool hangs;
};

bool channel_configure(void) {
    lock();
    const char *name = secure_getenv("_CLMAP_MAPPER"), *command = secure_getenv("_CLMAP_START");
    if (!start_command && name && command && address_from_name(name, &address))
        start_command = strdup(command);
    bool is_configured = start_command;
    unlock();
    return is_configured;
}

void channel_forget(void) {
    lock();
    if (!PEEK(greeted)) {
        free(start_command);
        start_command = NULL;
    }
    unlock();
}

static void close_channel(bool warns) {
    static const char warning[] = "clmap: the mapper does not answer, so the program carries on unmapped.\n";
    if (atomic_exchange(&closed, true))
        return;
    shared_abandon();
    unpin_all();
    if (warns && write(STDERR_FILENO, warning, sizeof warning - 1) < 0)
        return;
}

// Until the process has a context, there is nothing to give up, and the next try may succeed.
void channel_lose(void) {
    if (own_pid)
        close_channel(true);
}

// Returns errno, or 0.
static int dial(struct connection *connection) {
    *connection = (struct connection){.socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    if (connection->socket < 0)
        return errno;
    setsockopt(connection->socket, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){PATIENCE_S, 0},
               sizeof(struct timeval));
    int failed;
    while ((failed = connect(connection->socket, (struct sockaddr *)&address.name, address.size)) &&
           errno == EINTR) {
    }
    int error = failed ? errno : 0;
    struct ucred peer;
    socklen_t size = sizeof peer;
    // Anyone can take a name that is free, so the peer must be this user, or root.
    if (!error && (getsockopt(connection->socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) ||
                   (peer.uid != geteuid() && peer.uid != 0)))
        error = EACCES;
    if (error)
        close(connection->socket);
    else
        connection->mapper = peer.pid;
    return error;
}

static int64_t cpu_time_ns(pid_t pid) {
    clockid_t clock;
    return pid <= 0 || clock_getcpuclockid(pid, &clock) ? 0 : clock_ns(clock);
}

// Time is counted in polls that run out, so that a program that was stopped or suspended blames no one.
static bool await(struct connection *connection, short events) {
    struct pollfd watched = {connection->socket, events, 0};
    int64_t cpu_ns = 0, due_ns = now_ns() + 1000000000;
    for (int silent_s = 0, idle_s = 0; silent_s < LONGEST_SILENCE_S && idle_s < PATIENCE_S;) {
        int64_t left_ns = due_ns - now_ns();
        int ready = poll(&watched, 1, left_ns > 0 ? (int)(left_ns / 1000000) + 1 : 0);
        if (ready > 0 || (ready < 0 && errno != EINTR))
            return ready > 0;
        if (now_ns() >= due_ns) {
            int64_t before_ns = cpu_ns;
            cpu_ns = cpu_time_ns(connection->mapper);
            idle_s = before_ns && cpu_ns - before_ns > 5000000 ? 0 : idle_s + 1;
            silent_s++;
            due_ns = now_ns() + 1000000000;
        }
    }
    connection->hangs = true;
    return false;
}

// `descriptors` is NULL, or has two, of which the second may be -1.
static bool send_packet(struct connection *connection, struct packet *packet, const int *descriptors) {
    size_t bytes = !descriptors ? 0 : descriptors[1] < 0 ? sizeof(int) : 2 * sizeof(int);
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(2 * sizeof(int))];
    } control = {0};
    control.header =
        (struct cmsghdr){.cmsg_len = CMSG_LEN(bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    if (descriptors)
        memcpy(CMSG_DATA(&control.header), descriptors, bytes);
    bool is_well = packet_seal(packet);
    for (size_t sent = 0; is_well && sent < packet->size;) {
        struct msghdr message = {.msg_iov = &(struct iovec){packet->data + sent, packet->size - sent},
                                 .msg_iovlen = 1};
        if (descriptors && !sent) {
            message.msg_control = &control;
            message.msg_controllen = CMSG_SPACE(bytes);
        }
        ssize_t count = sendmsg(connection->socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (count >= 0)
            sent += count;
        else
            is_well = errno == EINTR || (errno == EAGAIN && await(connection, POLLOUT));
    }
    packet_free(packet);
    return is_well;
}

static bool receive(struct connection *connection, void *to, size_t size) {
    for (size_t received = 0; received < size;) {
        ssize_t count = recv(connection->socket, (char *)to + received, size - received, MSG_DONTWAIT);
        if (count > 0)
            received += count;
        else if (count == 0 || (errno != EINTR && (errno != EAGAIN || !await(connection, POLLIN))))
            return false;
    }
    return true;
}

enum progress { PROGRESS_GOES_ON, PROGRESS_ENDS, PROGRESS_FAILS };

static enum progress carry_out(struct bytes rest, struct packet *reply, obey_function obey, void *data) {
    union order order;
    while (rest.size) {
        if (!order_read(&rest, &order))
            return PROGRESS_FAILS;
        if (order.message == MESSAGE_END) {
            if (order.end.for_good)
                close_channel(false);
            return PROGRESS_ENDS;
        }
        if (order.message == MESSAGE_NOTICE) {
            python_notify(order.notice.text);
        } else if (order.message == MESSAGE_PINNED) {
            note_pinned(order.pinned.own, order.pinned.pinned);
        } else if (!obey || !obey(&order, reply, data)) {
            return PROGRESS_FAILS;
        }
    }
    return PROGRESS_GOES_ON;
}

static enum progress take_turn(struct connection *connection, struct packet *reply, obey_function obey,
                               void *data) {
    struct packet_header header;
    if (!receive(connection, &header, sizeof header) || header.version != VERSION ||
        header.size > MAX_PACKET_BYTES)
        return PROGRESS_FAILS;
    void *body = malloc(header.size + 1);
    enum progress progress = PROGRESS_FAILS;
    if (body && receive(connection, body, header.size))
        progress = carry_out((struct bytes){body, header.size}, reply, obey, data);
    free(body);
    return progress;
}

// A shortage in this process is no fault of the mapper's, and may pass.
static bool connect_or_lose(struct connection *connection) {
    int error = PEEK(closed) ? EPIPE : dial(connection);
    if (error && error != EMFILE && error != ENFILE && error != ENOMEM && error != ENOBUFS)
        channel_lose();
    return !error;
}

static bool hang_up(struct connection *connection, bool is_well) {
    close(connection->socket);
    if (is_well)
        return true;
    // The keeper then puts the settings back, and a mapper that wakes up cannot change them again.
    if (!PEEK(closed) && connection->mapper > 0 && connection->mapper != getpid() && PEEK(greeted))
        kill(connection->mapper, connection->hangs ? SIGKILL : SIGTERM);
    channel_lose();
    return false;
}

void channel_tell(struct packet *packet) {
    int saved_errno = errno;
    struct connection connection;
    if (!packet->failed && channel_greet() && connect_or_lose(&connection))
        hang_up(&connection, send_packet(&connection, packet, NULL));
    packet_free(packet);
    errno = saved_errno;
}

bool channel_converse(struct packet *packet, obey_function obey, void *data) {
    int saved_errno = errno, cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    struct connection connection;
    enum progress progress = PROGRESS_FAILS;
    if (!packet->failed && connect_or_lose(&connection)) {
        int64_t started_ns = now_ns();
        do {
            progress = send_packet(&connection, packet, NULL) ? take_turn(&connection, packet, obey, data)
                                                              : PROGRESS_FAILS;
        } while (progress == PROGRESS_GOES_ON &&
                 (now_ns() - started_ns) / 1000000000 < LONGEST_CONVERSATION_S);
        hang_up(&connection, progress == PROGRESS_ENDS);
    }
    packet_free(packet);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
    return progress == PROGRESS_ENDS;
}

void channel_start(void) {
    if (channel_configure() && !PEEK(closed) && !PEEK(greeted))
        spawn_mapper(&address, start_command);
}

void channel_add_environment(struct packet *packet, const char *given) {
    size_t size = 0;
    for (char **entry = environ; entry && *entry; entry++)
        size += strlen(*entry) + 1;
    char *joined = malloc(size + 1), *end = joined, folder[PATH_MAX];
    for (char **entry = environ; joined && entry && *entry && end + strlen(*entry) < joined + size; entry++)
        end = stpcpy(end, *entry) + 1;
    lock();
    packet_add(packet, &(struct environment_message){MESSAGE_ENVIRONMENT,
                                                     {joined, end - joined},
                                                     text_bytes(getcwd(folder, sizeof folder)),
                                                     text_bytes(given ? given : overrides)});
    unlock();
    free(joined);
}

void channel_keep_overrides(const char *given) {
    lock();
    free(overrides);
    overrides = strdup(given);
    unlock();
}

static void greet(void) {
    channel_start();
    struct packet packet = {0};
    channel_add_environment(&packet, NULL);
    devices_describe(&packet, true);
    own_pid = getpid();
    packet_add(&packet, &(struct hello_message){MESSAGE_HELLO, own_pid, forked_from});
    struct connection connection;
    // The mapper finds the drivers' threads in this memory. To name it as the tracer instead would replace
    // the program's own.
    int descriptors[] = {shared_create(), open("/proc/self/mem", O_RDONLY | O_CLOEXEC)};
    if (descriptors[0] >= 0 && !dial(&connection))
        hang_up(&connection, send_packet(&connection, &packet, descriptors));
    else
        channel_lose();
    for (int at = 0; at < 2; at++)
        if (descriptors[at] >= 0)
            close(descriptors[at]);
    packet_free(&packet);
}

bool channel_greet(void) {
    if (!atomic_load_explicit(&greeted, memory_order_acquire) && !PEEK(closed)) {
        pthread_mutex_lock(&greeting);
        if (!PEEK(greeted) && !PEEK(closed))
            greet();
        atomic_store(&greeted, true);
        pthread_mutex_unlock(&greeting);
    }
    return !PEEK(closed);
}

void channel_tell_later(const void *message) {
    if (!PEEK(closed))
        packet_add(&news, message);
}

struct packet channel_take_news(void) {
    struct packet taken = news;
    news = (struct packet){0};
    if (taken.failed)
        packet_free(&taken);
    return taken;
}

void channel_part(const struct bye_message *bye) {
    // A child of vfork, or of a bare clone, shares the greeting without being the process that made it.
    if (!PEEK(greeted) || own_pid != getpid())
        return;
    struct packet packet = {0};
    packet_add(&packet, bye);
    channel_converse(&packet, NULL, NULL);
    close_channel(false);
}

void channel_reset_in_child(void) {
    greeting = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    forked_from = PEEK(greeted) ? own_pid : forked_from;
    POKE(greeted, false);
    own_pid = 0;
    shared_abandon();
}
