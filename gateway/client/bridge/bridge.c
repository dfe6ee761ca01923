#include "gateway/client/bridge/bridge.h"

#include <sodium.h>
#include <sys/signalfd.h>

#include "gateway/base/clock.h"
#include "gateway/base/memory.h"
#include "gateway/client/bridge/askers.h"
#include "gateway/client/bridge/uplink.h"
#include "gateway/net/zeromq/ports.h"
#include "kernelproto/rawjson.h"

#define LAUNCHER_CHECK_MS 500
/* Of what a client sends. A gateway's own limit is 64 MiB unless it is raised. */
#define MAX_MESSAGE_BYTES ((size_t)256 << 20)

typedef enum { RUNNING, SHUT_DOWN, RESTART, LOST } outcome;

typedef struct {
    const gw_remote *remote;
    kp_buffer kernel_path;
    gw_loop *loop;
    void *zeromq;
    gw_ports *ports;
    gw_uplink *uplink;
    gw_askers askers;
    int signals;
    gw_watch signal_watch;
    pid_t launcher;
    bool launcher_is_parent;
    gw_timer launcher_timer;
    unsigned interrupts; /* The one that is on its way, and at most one more. */
    outcome outcome;
    gw_error *error;
} bridge;

static void finish(bridge *self, outcome how)
{
    if (self->outcome != RUNNING)
        return;
    self->outcome = how;
    gw_loop_stop(self->loop);
}

static void answer(bridge *self, const kp_message *request, kp_span route, kp_draft draft)
{
    draft.session = "cellgate";
    draft.unix_us = gw_unix_us();
    draft.parent = request->parts.header;
    kp_message_auto *message = NULL;
    if (!kp_message_compose(&draft, &message))
        gw_ports_send(self->ports, message, route);
}

/* Jupyter waits for this process to end, and the gateway would only replace its kernel. */
static void shut_down(bridge *self, const kp_message *request, kp_span route)
{
    bool restart = kp_json_is_true(kp_json_get(request->parts.content, "restart"));
    kp_span content = restart ? KP_SPAN("{\"status\":\"ok\",\"restart\":true}")
                              : KP_SPAN("{\"status\":\"ok\",\"restart\":false}");
    const kp_draft drafts[] = {
        {.channel = KP_IOPUB,
         .type = "status",
         .content = KP_SPAN("{\"execution_state\":\"busy\"}")},
        {.channel = request->channel, .type = "shutdown_reply", .content = content},
        {.channel = KP_IOPUB, .type = "shutdown_reply", .content = content},
        {.channel = KP_IOPUB,
         .type = "status",
         .content = KP_SPAN("{\"execution_state\":\"idle\"}")},
    };
    for (size_t i = 0; i < sizeof drafts / sizeof *drafts; i++)
        answer(self, request, route, drafts[i]);
    finish(self, restart ? RESTART : SHUT_DOWN);
}

static void on_client_message(void *context, kp_message *message, kp_span route)
{
    bridge *self = context;
    if (self->outcome != RUNNING)
        return;
    if (message->channel != KP_STDIN && kp_message_is(message, "shutdown_request")) {
        shut_down(self, message, route);
        return;
    }
    if (message->channel != KP_STDIN)
        gw_askers_remember(&self->askers, message, route);
    if (!gw_uplink_send(self->uplink, message))
        fputs("cellgate kernel: dropped a message, since too many wait for the gateway\n", stderr);
}

static void on_kernel_message(void *context, kp_message *message)
{
    bridge *self = context;
    gw_ports_send(self->ports, message,
                  message->channel == KP_IOPUB ? (kp_span){0}
                                               : gw_askers_find(&self->askers, message));
    gw_askers_forget_if_done(&self->askers, message);
}

static void on_lost(void *context, const gw_error *why)
{
    bridge *self = context;
    if (self->outcome == RUNNING)
        *self->error = *why;
    finish(self, LOST);
}

static void send_interrupt(void *context)
{
    const bridge *self = context;
    gw_error error;
    if (!gw_remote_kernel_call(self->remote, "POST", self->kernel_path.data, "/interrupt", &error))
        fprintf(stderr, "cellgate kernel: the interrupt failed with %u\n", error.status);
}

static void on_interrupt_sent(void *context)
{
    bridge *self = context;
    if (--self->interrupts && self->outcome == RUNNING)
        gw_work_run(self->loop, send_interrupt, on_interrupt_sent, self);
}

static void on_signal(void *context, uint32_t events)
{
    (void)events;
    bridge *self = context;
    struct signalfd_siginfo signal;
    while (read(self->signals, &signal, sizeof signal) == sizeof signal) {
        if (signal.ssi_signo != SIGINT)
            finish(self, SHUT_DOWN);
        else if (self->interrupts < 2 && self->interrupts++ == 0)
            gw_work_run(self->loop, send_interrupt, on_interrupt_sent, self);
    }
}

/* A parent that was killed keeps its id until it is reaped, but loses its children at once. */
static void check_launcher(void *context)
{
    bridge *self = context;
    if (self->launcher_is_parent ? getppid() != self->launcher
                                 : kill(self->launcher, 0) < 0 && errno == ESRCH)
        finish(self, SHUT_DOWN);
    else
        gw_timer_start(&self->launcher_timer, LAUNCHER_CHECK_MS);
}

static void watch_launcher(bridge *self)
{
    int64_t pid = 0;
    if (!kp_json_read_integer(kp_span_of(getenv("JPY_PARENT_PID")), &pid) || pid <= 1 ||
        pid > INT_MAX)
        return;
    self->launcher = (pid_t)pid;
    self->launcher_is_parent = getppid() == self->launcher;
    gw_timer_init(&self->launcher_timer, self->loop, check_launcher, self);
    gw_timer_start(&self->launcher_timer, LAUNCHER_CHECK_MS);
}

static sigset_t our_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGHUP);
    return signals;
}

void gw_bridge_block_signals(void)
{
    sigset_t signals = our_signals();
    sigprocmask(SIG_BLOCK, &signals, NULL);
}

static bool read_connection(const char *path, kp_connection *out, gw_error *error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return gw_fail(error, 400, "io_error", "cannot read %s: %m", path);
    char text[KP_MAX_CONNECTION_FILE_BYTES + 1];
    size_t size = fread(text, 1, sizeof text, file);
    fclose(file);
    kp_status status = kp_connection_parse((kp_span){text, size}, out);
    sodium_memzero(text, size);
    return !status || gw_fail(error, 400, "invalid_request",
                              "%s is not a Jupyter connection file with a key and five ports: %s",
                              path, kp_status_text(status));
}

/* The ports come first: what clients send waits in them while the session starts. */
static bool start(bridge *self, const gw_remote_kernel_plan *plan, kp_connection *connection)
{
    static const gw_ports_handlers port_handlers = {.message = on_client_message};
    static const gw_uplink_handlers uplink_handlers = {on_kernel_message, on_lost};
    sigset_t signals = our_signals();
    if (!(self->loop = gw_loop_new()) || !(self->zeromq = zmq_ctx_new()) ||
        (self->signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC)) < 0 ||
        gw_watch_start(&self->signal_watch, self->loop, self->signals, EPOLLIN, on_signal, self) <
            0)
        return gw_fail(self->error, 500, "io_error", "cannot start: %m");
    zmq_ctx_set(self->zeromq, ZMQ_IO_THREADS, 0); /* Every socket is inproc. */
    watch_launcher(self);
    const gw_ports_plan ports = {.zeromq = self->zeromq,
                                 .max_message_bytes = MAX_MESSAGE_BYTES,
                                 .handlers = &port_handlers,
                                 .context = self};
    self->ports = gw_ports_open(self->loop, connection, &ports, self->error);
    if (!self->ports ||
        !gw_remote_kernel_start(self->remote, plan, connection, &self->kernel_path, self->error))
        return false;
    int64_t retry_s = plan->linger_s > GW_DEFAULT_LINGER_S ? plan->linger_s - GW_LINGER_MARGIN_S
                                                           : GW_LEAST_RECONNECT_S;
    self->uplink = gw_uplink_new(self->loop, self->remote, self->kernel_path.data, retry_s,
                                 &uplink_handlers, self);
    return true;
}

/* After a restart, a session of our own is left for the next bridge, which restarts it. */
static bool leave_session(bridge *self, bool joined)
{
    const char *path = self->kernel_path.data;
    if (self->outcome == RESTART && joined)
        return gw_remote_kernel_call(self->remote, "POST", path, "/restart", self->error);
    if (self->outcome == SHUT_DOWN && !joined)
        return gw_remote_kernel_call(self->remote, "DELETE", path, "", self->error) ||
               self->error->status == 404;
    return self->outcome != LOST;
}

bool gw_bridge_run(const gw_remote *remote, const gw_remote_kernel_plan *plan, gw_error *error)
{
    kp_connection connection;
    if (!read_connection(plan->connection_file, &connection, error))
        return false;
    bridge self = {.remote = remote, .signals = -1, .error = error};
    bool started = start(&self, plan, &connection);
    kp_connection_release(&connection);
    if (started)
        gw_loop_run(self.loop);
    gw_watch_stop(&self.signal_watch);
    gw_timer_stop(&self.launcher_timer);
    gw_ports_close(&self.ports, true);
    gw_uplink_destroy(&self.uplink, self.outcome == RESTART);
    bool succeeded = started && leave_session(&self, plan->session);
    while (self.zeromq && zmq_ctx_term(self.zeromq) < 0 && errno == EINTR)
        continue;
    if (self.signals >= 0)
        close(self.signals);
    gw_loop_destroy(&self.loop);
    gw_askers_release(&self.askers);
    kp_buffer_release(&self.kernel_path);
    return succeeded;
}
