#include "gateway/net/zeromq/ports.h"

#include "gateway/base/clock.h"
#include "gateway/base/log.h"
#include "gateway/base/memory.h"
#include "gateway/net/frontend/backlog.h"
#include "gateway/net/frontend/prompt.h"
#include "gateway/net/zeromq/frames.h"
#include "gateway/net/zeromq/listener.h"
#include "gateway/net/zeromq/sockets.h"

/* Then others get their turn. */
#define MESSAGES_PER_TURN 64
/* Asking libzmq for a socket's events can swallow the news that it has room again. */
#define RETRY_MS 2
#define STALLED_RETRY_MS 200

typedef struct {
    gw_ports *ports;
    kp_channel channel;
    gw_listener *listener;
    void *socket; /* NULL for the heartbeat, which each peer echoes. */
    gw_backlog *backlog;
    gw_watch watch;
    gw_timer timer;
    int64_t blocked_since_us; /* Zero while messages go out. */
} port;

struct gw_ports {
    gw_ports_plan plan;
    kp_signer *signer;
    port each[KP_CHANNELS];
    gw_peers *peers;
    size_t subscribers;
    kp_message *prompt;
    bool serving, closed; /* One that a handler closes is freed when its turn ends. */
};

static void count_dropped(void *context, const char *reason)
{
    const gw_ports *ports = context;
    if (ports->plan.metrics)
        gw_metrics_count(ports->plan.metrics, GW_COUNT_DROPPED_MESSAGES, reason);
    gw_log(GW_LOG_DEBUG, "zeromq.drop", "reason", reason);
}

static const char *reason_for(kp_status status)
{
    switch (status) {
    case KP_UNSIGNED:
        return "unsigned";
    case KP_BAD_SIGNATURE:
        return "bad_signature";
    case KP_REPLAYED:
        return "replayed";
    case KP_TOO_LARGE:
        return "too_large";
    default:
        return "malformed";
    }
}

static void end_input(gw_ports *ports)
{
    kp_message_auto *reply = gw_prompt_end_input(&ports->prompt);
    if (reply && !ports->closed)
        ports->plan.handlers->message(ports->plan.context, reply, (kp_span){0});
}

static bool take_request(void *context, kp_channel channel, kp_span sender,
                         const kp_zmtp_message *raw)
{
    gw_ports *ports = context;
    kp_buffer_auto route = {0};
    kp_message_auto *message = NULL;
    kp_status status = gw_frames_decode(raw, sender, ports->signer, channel, &route, &message);
    if (status) {
        count_dropped(ports, reason_for(status));
        return false;
    }
    gw_prompt_track(&ports->prompt, message);
    if (!ports->closed)
        ports->plan.handlers->message(ports->plan.context, message, kp_buffer_span(&route));
    return true;
}

/* Tells a client that its subscription is in force (protocol 5.5), as ipykernel does. */
static void welcome(gw_ports *ports)
{
    const kp_draft draft = {.channel = KP_IOPUB,
                            .type = "iopub_welcome",
                            .session = "cellgate",
                            .unix_us = gw_unix_us(),
                            .content = KP_SPAN("{\"subscription\":\"\"}")};
    kp_message_auto *message = NULL;
    if (!kp_message_compose(&draft, &message))
        gw_ports_send(ports, message, (kp_span){0});
}

/* A first byte of one subscribes, and of zero unsubscribes. libzmq does the latter for a peer that
 * has gone, and passes on none that was not subscribed. */
static void take_subscription(gw_ports *ports, zframe_t *frame)
{
    bool was_watched = ports->subscribers;
    if (*zframe_data(frame))
        ports->subscribers++;
    else if (ports->subscribers)
        ports->subscribers--;
    if (*zframe_data(frame) && zframe_size(frame) == 1)
        welcome(ports);
    if (was_watched == (ports->subscribers > 0))
        return;
    if (ports->plan.handlers->watched)
        ports->plan.handlers->watched(ports->plan.context, !was_watched);
    if (was_watched)
        end_input(ports);
}

/* Receiving also makes libzmq take note of peers that came or went, on any channel. */
static void receive(void *context, kp_channel channel)
{
    gw_ports *ports = context;
    for (zframe_t *frame; !ports->closed && (frame = zframe_recv(ports->each[channel].socket));) {
        take_subscription(ports, frame);
        zframe_destroy(&frame);
    }
}

static bool is_stalled(const port *self)
{
    return self->blocked_since_us && gw_clock_us() - self->blocked_since_us >= GW_STALL_MS * 1000;
}

/* False if the message must wait. */
static bool deal_with_refusal(port *self, const kp_message *message, int refusal)
{
    gw_ports *ports = self->ports;
    /* A client's stdin socket may connect a moment after its shell socket. */
    bool may_pass = refusal == -EAGAIN || (refusal == -EHOSTUNREACH && self->channel == KP_STDIN);
    bool others_wait = self->channel == KP_IOPUB ? ports->subscribers > 1
                                                 : gw_backlog_has_other_route(self->backlog);
    if (may_pass && (!is_stalled(self) || (refusal == -EAGAIN && !others_wait)))
        return false;
    count_dropped(ports, refusal == -EAGAIN ? "slow_client" : "client_gone");
    if (self->channel == KP_IOPUB) {
        /* libzmq now leaves out each subscriber that is full, until it has read its queue. */
        gw_zeromq_set(self->socket, ZMQ_XPUB_NODROP, 0);
        (void)gw_frames_send(self->socket, ports->signer, message, (kp_span){0});
        gw_zeromq_set(self->socket, ZMQ_XPUB_NODROP, 1);
    }
    return true;
}

/* True if more could be sent at once. */
static bool send_backlog(port *self)
{
    gw_ports *ports = self->ports;
    for (int i = 0; i < MESSAGES_PER_TURN; i++) {
        kp_span route;
        kp_message *message = gw_backlog_peek(self->backlog, &route);
        if (!message) {
            self->blocked_since_us = 0;
            return false;
        }
        int result = gw_frames_send(self->socket, ports->signer, message, route);
        if (result == 0)
            self->blocked_since_us = 0;
        else if (!self->blocked_since_us)
            self->blocked_since_us = gw_clock_us();
        if (result < 0 && !deal_with_refusal(self, message, result))
            return false;
        bool prompt_is_lost = result < 0 && message == ports->prompt;
        gw_backlog_pop(self->backlog);
        if (prompt_is_lost)
            end_input(ports);
    }
    return true;
}

static void free_ports(gw_ports *ports)
{
    gw_peers_destroy(&ports->peers);
    for (port *each = ports->each; each < ports->each + KP_CHANNELS; each++) {
        gw_listener_destroy(&each->listener);
        gw_watch_stop(&each->watch);
        gw_timer_stop(&each->timer);
        gw_backlog_destroy(&each->backlog);
        if (each->socket)
            zmq_close(each->socket);
    }
    kp_signer_destroy(&ports->signer);
    kp_message_release(&ports->prompt);
    free(ports);
}

static void begin_turn(void *ports)
{
    ((gw_ports *)ports)->serving = true;
}

/* False if the ports are gone. */
static bool end_turn(void *context)
{
    gw_ports *ports = context;
    ports->serving = false;
    if (!ports->closed)
        return true;
    free_ports(ports);
    return false;
}

/* ZMQ_FD signals only changes, so whatever is left to do here gets a timer. */
static void serve(void *context)
{
    port *self = context;
    gw_ports *ports = self->ports;
    begin_turn(ports);
    receive(ports, self->channel);
    bool more = !ports->closed && send_backlog(self);
    if (!end_turn(ports))
        return;
    if (gw_zeromq_get(self->socket, ZMQ_EVENTS) & ZMQ_POLLIN || more)
        gw_timer_start(&self->timer, 0);
    else if (self->blocked_since_us)
        gw_timer_start(&self->timer, is_stalled(self) ? STALLED_RETRY_MS : RETRY_MS);
}

static void on_ready(void *context, uint32_t events)
{
    (void)events;
    serve(context);
}

static void on_accepted(void *context, int fd)
{
    port *self = context;
    gw_peers_add(self->ports->peers, fd, self->channel, self->socket);
}

static bool open_port(port *self, gw_loop *loop, kp_connection *connection, gw_error *error)
{
    const gw_ports_plan *plan = &self->ports->plan;
    const gw_listener_plan listener = {loop, plan->first_port, plan->last_port, on_accepted, self};
    self->listener = gw_listener_open(connection, self->channel, &listener, error);
    if (!self->listener || self->channel == KP_HEARTBEAT)
        return self->listener;
    self->socket = gw_zeromq_bind(plan->zeromq, self->channel);
    if (!self->socket)
        return gw_fail(error, 503, "cannot_bind", "Cannot make a ZeroMQ socket: %s.",
                       zmq_strerror(errno));
    self->backlog = gw_backlog_new(GW_BACKLOG_BYTES + plan->max_message_bytes, plan->metrics);
    gw_timer_init(&self->timer, loop, serve, self);
    gw_timer_start(&self->timer, 0);
    int result = gw_watch_start(&self->watch, loop, gw_zeromq_get(self->socket, ZMQ_FD), EPOLLIN,
                                on_ready, self);
    return result == 0 ||
           gw_fail(error, 503, "cannot_bind", "Cannot watch a socket: %s.", strerror(-result));
}

gw_ports *gw_ports_open(gw_loop *loop, kp_connection *connection, const gw_ports_plan *plan,
                        gw_error *error)
{
    static const gw_peers_handlers handlers = {begin_turn, take_request, receive, count_dropped,
                                               end_turn};
    gw_ports *ports = gw_alloc(sizeof *ports);
    ports->plan = *plan;
    ports->peers = gw_peers_new(&(gw_peers_plan){.loop = loop,
                                                 .zeromq = plan->zeromq,
                                                 .shared_totals = plan->shared_totals,
                                                 .admit_local_signers = plan->admit_local_signers,
                                                 .max_message_bytes = plan->max_message_bytes,
                                                 .handlers = &handlers,
                                                 .context = ports});
    kp_status status = kp_signer_new(connection->scheme, kp_buffer_span(&connection->key),
                                     KP_REPLAY_WINDOW, &ports->signer);
    bool opened = !status || gw_fail(error, 400, "invalid_request", "Cannot sign with %s: %s.",
                                     connection->scheme, kp_status_text(status));
    for (kp_channel channel = KP_SHELL; opened && channel < KP_CHANNELS; channel++) {
        ports->each[channel] = (port){.ports = ports, .channel = channel};
        opened = open_port(&ports->each[channel], loop, connection, error);
    }
    if (!opened)
        gw_ports_close(&ports, false);
    return ports;
}

void gw_ports_admit(gw_ports *ports, gw_principal principal)
{
    gw_peers_admit(ports->peers, principal);
}

static void flush_backlogs(gw_ports *ports)
{
    do {
        for (port *each = ports->each; each < ports->each + KP_CHANNELS; each++) {
            if (!each->socket)
                continue;
            (void)gw_zeromq_get(each->socket, ZMQ_EVENTS); /* Learns which peers have room. */
            while (send_backlog(each))
                continue;
        }
    } while (gw_peers_flush(ports->peers));
}

void gw_ports_close(gw_ports **ports_p, bool flush)
{
    gw_ports *ports = *ports_p;
    if (!ports)
        return;
    *ports_p = NULL;
    ports->closed = true;
    if (flush)
        flush_backlogs(ports);
    if (!ports->serving)
        free_ports(ports);
}

void gw_ports_send(gw_ports *ports, kp_message *message, kp_span route)
{
    port *self = &ports->each[message->channel];
    gw_prompt_track(&ports->prompt, message);
    if (message->channel == KP_IOPUB && !ports->subscribers)
        return;
    if (!gw_backlog_push(self->backlog, message,
                         message->channel == KP_IOPUB ? (kp_span){0} : route, 0))
        count_dropped(ports, "slow_client");
    if (!gw_timer_is_running(&self->timer))
        gw_timer_start(&self->timer, 0);
}
