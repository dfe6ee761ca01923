/* Process 1 of every sandbox. It starts the kernel and commands, reaps what they leave, and carries
 * their connections over the stream on its standard input and output. It has no more privilege than
 * the code it serves, and the gateway trusts it no more. */
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sandbox/init/process.h"
#include "sandbox/init/services.h"

#define CONNECT_RETRY_MS 5
/* Egress may not take the channels that the kernel and commands need. */
#define MAX_EGRESS_CHANNELS 96
/* Rounds of reading, after the kernel's end, for the messages that it left in its sockets. */
#define LAST_WORDS_ROUNDS 256

enum { STREAM_IN, STREAM_OUT, SIGNALS, PROXY, KERNEL_OUTPUT, FIXED_WATCHES };

typedef struct {
    struct pollfd fds[FIXED_WATCHES + 3 * SB_MAX_CHANNELS];
    struct {
        init_channel *channel;
        int source; /* -1 for the sink. */
    } owners[FIXED_WATCHES + 3 * SB_MAX_CHANNELS];
    nfds_t count;
    int timeout_ms;
    int signals, proxy;
} watch_list;

static int listen_for_egress(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(SB_PROXY_PORT),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, 128) < 0)
        return -1;
    return fd;
}

static void accept_egress(init_state *state, int listener)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    init_channel *channel = fd < 0 ? NULL : init_services_allot(state);
    if (!channel) {
        if (fd >= 0)
            close(fd);
        return;
    }
    init_channel_begin(channel, ++state->accepted | SB_CHANNEL_FROM_INIT, SB_SERVICE_EGRESS, fd);
    init_wire_send(&state->wire, (sb_frame){SB_FRAME_OPEN, SB_SERVICE_EGRESS, 0, channel->id}, "");
}

static void reap(init_state *state, int signals)
{
    struct signalfd_siginfo pending[8];
    while (read(signals, pending, sizeof pending) > 0)
        continue;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == state->kernel) {
            state->kernel_exited = true;
            state->kernel_status = status;
        }
        for (size_t i = 0; i < state->channel_count; i++) {
            if (state->channels[i].pid == pid) {
                state->channels[i].exited = true;
                state->channels[i].wait_status = status;
            }
        }
    }
}

static void read_kernel_output(init_state *state)
{
    char chunk[16 * INIT_TAIL_BYTES];
    ssize_t got = read(state->kernel_output, chunk, sizeof chunk);
    if (got == 0) {
        close(state->kernel_output);
        state->kernel_output = -1;
    }
    if (got <= 0)
        return;
    size_t fresh = got < INIT_TAIL_BYTES ? (size_t)got : INIT_TAIL_BYTES;
    size_t kept =
        state->tail_size + fresh > INIT_TAIL_BYTES ? INIT_TAIL_BYTES - fresh : state->tail_size;
    memmove(state->tail, state->tail + state->tail_size - kept, kept);
    memcpy(state->tail + kept, chunk + (size_t)got - fresh, fresh);
    state->tail_size = kept + fresh;
}

static void watch(watch_list *list, int fd, short events, init_channel *channel, int source)
{
    list->owners[list->count].channel = channel;
    list->owners[list->count].source = source;
    list->fds[list->count++] = (struct pollfd){.fd = fd, .events = events};
}

static void plan(init_state *state, watch_list *list)
{
    size_t egress = 0;
    list->count = FIXED_WATCHES;
    list->timeout_ms = -1;
    for (size_t i = 0; i < state->channel_count; i++) {
        init_channel *channel = &state->channels[i];
        if (!channel->used)
            continue;
        egress += channel->service == SB_SERVICE_EGRESS;
        if (channel->connecting)
            list->timeout_ms = CONNECT_RETRY_MS;
        if (channel->backlog_size > 0 && channel->sink >= 0)
            watch(list, channel->sink, POLLOUT, channel, -1);
        for (int source = 0; source < 2; source++)
            if (channel->sources[source] >= 0 && init_channel_can_read(channel, &state->wire))
                watch(list, channel->sources[source], POLLIN, channel, source);
        if (init_channel_is_due(channel, &state->wire))
            list->timeout_ms = 0;
    }
    if (state->greeted && state->kernel_exited && !state->exit_reported)
        list->timeout_ms = 0;
    bool accepting = state->greeted && egress < MAX_EGRESS_CHANNELS;
    list->fds[STREAM_IN] = (struct pollfd){STDIN_FILENO, POLLIN, 0};
    list->fds[STREAM_OUT] = (struct pollfd){state->wire.out_size ? STDOUT_FILENO : -1, POLLOUT, 0};
    list->fds[SIGNALS] = (struct pollfd){list->signals, POLLIN, 0};
    list->fds[PROXY] = (struct pollfd){accepting ? list->proxy : -1, POLLIN, 0};
    list->fds[KERNEL_OUTPUT] = (struct pollfd){state->kernel_output, POLLIN, 0};
}

static void serve_channels(init_state *state, const watch_list *list)
{
    for (nfds_t i = FIXED_WATCHES; i < list->count; i++) {
        init_channel *channel = list->owners[i].channel;
        if (!list->fds[i].revents || !channel->used)
            continue;
        if (list->owners[i].source < 0)
            init_channel_write(channel, &state->wire, "", 0);
        else if (init_channel_can_read(channel, &state->wire))
            (void)init_channel_read(channel, &state->wire, list->owners[i].source);
    }
    for (size_t i = 0; i < state->channel_count; i++) {
        if (state->channels[i].connecting)
            init_channel_try_connect(&state->channels[i], &state->wire);
        init_channel_settle(&state->channels[i], &state->wire);
    }
}

static void serve(init_state *state, const watch_list *list)
{
    if (list->fds[SIGNALS].revents)
        reap(state, list->signals);
    if (list->fds[KERNEL_OUTPUT].revents)
        read_kernel_output(state);
    /* Channels first: a frame or a new connection may give a listed slot to someone else. */
    serve_channels(state, list);
    if (list->fds[PROXY].revents)
        accept_egress(state, list->proxy);
    if (list->fds[STREAM_IN].revents) {
        init_wire_fill(&state->wire);
        sb_frame frame;
        for (const char *payload; init_wire_next(&state->wire, &frame, &payload);)
            init_services_handle(state, frame, payload);
    }
}

static int fail(const char *step, int error)
{
    dprintf(STDERR_FILENO, "cellgate-init: %s: %s\n", step, strerror(error));
    return 1;
}

int main(void)
{
    static init_state state;
    static watch_list list;
    int result = init_process_leave_root();
    if (result < 0)
        return fail("leaving the root user", -result);
    sigset_t blocked, children;
    sigfillset(&blocked);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    state.kernel_output = -1;
    list.signals = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    list.proxy = listen_for_egress();
    if (list.signals < 0 || list.proxy < 0 || fcntl(STDIN_FILENO, F_SETFL, O_NONBLOCK) < 0 ||
        fcntl(STDOUT_FILENO, F_SETFL, O_NONBLOCK) < 0)
        return fail("setting up", errno);

    for (int rounds = 0;;) {
        plan(&state, &list);
        int ready = poll(list.fds, list.count, list.timeout_ms);
        bool ending = state.greeted && state.kernel_exited && !state.exit_reported;
        serve(&state, &list);
        if (ending && (ready == 0 || ++rounds > LAST_WORDS_ROUNDS)) {
            init_wire_answer(&state.wire, SB_FRAME_KERNEL_EXIT, 0, state.kernel_status, state.tail,
                             state.tail_size);
            state.exit_reported = true;
        }
        init_wire_flush(&state.wire);
    }
}
