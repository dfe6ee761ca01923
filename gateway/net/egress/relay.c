#include "gateway/net/egress/relay.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "gateway/base/clock.h"
#include "gateway/base/memory.h"

#define CHUNK_BYTES ((size_t)64 << 10)
#define NEXT_ADDRESS_MS 3000
#define LINGER_MS 5000

typedef enum {
    READING,  /* The request's head. */
    DECIDING, /* The owner has been asked. */
    CONNECTING,
    RELAYING,
    FLUSHING,  /* The sandbox has closed, and the server gets the rest. */
    LINGERING, /* Refused. Closing on a body that is still coming would lose the answer. */
    CLOSING,   /* The sandbox gets the rest, and then closes. */
    ENDED,
} relay_state;

struct gw_egress_relay {
    gw_loop *loop;
    const gw_egress_relay_handlers *handlers;
    void *context;
    relay_state state;
    sb_channel *channel;
    int fd;
    gw_watch watch;
    gw_timer timer;
    int64_t connect_by_us;
    gw_proxy_request request;
    gw_address addresses[GW_RELAY_MAX_ADDRESSES];
    size_t address_count, tried;
    kp_buffer outbound, response_head;
    bool answered; /* The sandbox has the head of its answer, and all else is passed as it is. */
    bool server_deaf;
};

static void disconnect(gw_egress_relay *relay)
{
    gw_watch_stop(&relay->watch);
    if (relay->fd >= 0)
        close(relay->fd);
    relay->fd = -1;
}

static void enter(gw_egress_relay *relay, relay_state state, int64_t deadline_ms)
{
    relay->state = state;
    gw_timer_start(&relay->timer, deadline_ms);
    if (state < LINGERING)
        return;
    disconnect(relay);
    kp_buffer_release(&relay->outbound);
    if (state == ENDED)
        sb_channel_close(&relay->channel);
    else
        sb_channel_hold(relay->channel, false);
    if (state == CLOSING)
        sb_channel_end(relay->channel);
}

static void end(gw_egress_relay *relay)
{
    enter(relay, ENDED, 0);
}

static bool tell_sandbox(gw_egress_relay *relay, kp_span bytes)
{
    if (!bytes.size || sb_channel_write(relay->channel, bytes.data, bytes.size) == 0)
        return true;
    end(relay);
    return false;
}

static void answer_error(gw_egress_relay *relay, const gw_error *why)
{
    kp_buffer_auto answer = {0};
    gw_head_write_refusal(why, &answer);
    if (tell_sandbox(relay, kp_buffer_span(&answer)))
        enter(relay, relay->request.has_body ? LINGERING : CLOSING, LINGER_MS);
}

static void fail(gw_egress_relay *relay, unsigned status, const char *cause)
{
    gw_error error;
    gw_fail(&error, status, "unreachable", "cellgate could not reach %s port %u: %s",
            relay->request.host.name, relay->request.port, cause);
    answer_error(relay, &error);
}

static void socket_ready(void *context, uint32_t events);

/* A hang-up is reported even when no event is asked for, so the watch stops instead. */
static void watch_for(gw_egress_relay *relay, uint32_t events)
{
    if (!events)
        gw_watch_stop(&relay->watch);
    else if (relay->watch.loop)
        gw_watch_change(&relay->watch, events);
    else if (gw_watch_start(&relay->watch, relay->loop, relay->fd, events, socket_ready, relay) < 0)
        end(relay);
}

/* Sends what the server takes, and has each side wait while the other is behind. */
static void pump(gw_egress_relay *relay)
{
    kp_buffer *outbound = &relay->outbound;
    ssize_t sent =
        outbound->size ? send(relay->fd, outbound->data, outbound->size, MSG_NOSIGNAL) : 0;
    if (sent > 0)
        kp_buffer_drop(outbound, (size_t)sent);
    /* Its answer may still be there to read. */
    relay->server_deaf |= sent < 0 && errno != EAGAIN && errno != EINTR;
    if (relay->server_deaf || !outbound->size)
        kp_buffer_release(outbound);
    if (relay->state == FLUSHING && !outbound->size) {
        end(relay);
        return;
    }
    bool reading = relay->state == RELAYING && !sb_channel_queued(relay->channel);
    if (relay->state == RELAYING)
        sb_channel_hold(relay->channel, outbound->size > 0);
    gw_timer_start(&relay->timer, relay->state == RELAYING ? GW_RELAY_IDLE_MS : LINGER_MS);
    watch_for(relay, (reading ? EPOLLIN : 0U) | (outbound->size ? EPOLLOUT : 0U));
}

static void pass_response(gw_egress_relay *relay, kp_span bytes)
{
    kp_buffer *held = &relay->response_head;
    kp_buffer_auto passed = {0};
    size_t searched = held->size, size;
    kp_buffer_add(held, bytes);
    kp_span rest = kp_buffer_span(held);
    bool good = !held->status;
    for (; good && !relay->answered && (size = gw_head_size(rest, searched)); searched = 0) {
        unsigned status = gw_head_pass_response(kp_span_slice(rest, 0, size), &passed);
        good = status != 0;
        relay->answered = status >= 200;
        rest = kp_span_slice(rest, size, rest.size);
    }
    if (relay->answered)
        kp_buffer_add(&passed, rest);
    else
        kp_buffer_drop(held, held->size - rest.size);
    if (!good || passed.status || (!relay->answered && held->size > GW_MAX_HEAD_BYTES))
        fail(relay, 502, "its answer is not HTTP/1, or has too long a head");
    else if (tell_sandbox(relay, kp_buffer_span(&passed)) && relay->answered)
        kp_buffer_release(held);
}

static void read_server(gw_egress_relay *relay)
{
    char chunk[CHUNK_BYTES];
    ssize_t size = recv(relay->fd, chunk, sizeof chunk, 0);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (size > 0 && relay->answered)
        (void)tell_sandbox(relay, (kp_span){chunk, (size_t)size}); /* The state says. */
    else if (size > 0)
        pass_response(relay, (kp_span){chunk, (size_t)size});
    else if (relay->answered)
        enter(relay, CLOSING, GW_RELAY_IDLE_MS);
    else
        fail(relay, 502, size < 0 ? strerror(errno) : "it closed the connection without an answer");
}

/* `cause` is why the address before failed. */
static void try_next(gw_egress_relay *relay, int cause)
{
    int64_t left_ms = (relay->connect_by_us - gw_clock_us()) / 1000;
    while (relay->tried < relay->address_count && left_ms > 0) {
        disconnect(relay);
        struct sockaddr_storage to;
        socklen_t size =
            gw_address_to_socket(&relay->addresses[relay->tried++], relay->request.port, &to);
        relay->fd = socket(to.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (relay->fd >= 0 &&
            (connect(relay->fd, (struct sockaddr *)&to, size) == 0 || errno == EINPROGRESS)) {
            bool last = relay->tried == relay->address_count;
            enter(relay, CONNECTING, last ? left_ms : MIN(left_ms, NEXT_ADDRESS_MS));
            watch_for(relay, EPOLLOUT);
            return;
        }
        /* That this machine lacks IPv6 says less than what the server did. */
        bool unroutable = errno == EAFNOSUPPORT || errno == EADDRNOTAVAIL || errno == ENETUNREACH;
        cause = unroutable && relay->tried > 1 ? cause : errno;
    }
    fail(relay, cause == ETIMEDOUT ? 504 : 502, strerror(cause));
}

static void finish_connecting(gw_egress_relay *relay)
{
    int cause = 0;
    if (getsockopt(relay->fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause}) < 0)
        cause = errno;
    if (cause) {
        try_next(relay, cause);
        return;
    }
    /* Only speed depends on it. */
    (void)setsockopt(relay->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    relay->state = RELAYING;
    relay->answered = relay->request.is_tunnel;
    if (relay->answered)
        (void)tell_sandbox(relay, KP_SPAN("HTTP/1.1 200 Connection established\r\n\r\n"));
}

static void socket_ready(void *context, uint32_t events)
{
    gw_egress_relay *relay = context;
    if (relay->state == CONNECTING)
        finish_connecting(relay);
    else if (relay->state == RELAYING && (relay->watch.events & EPOLLIN) && events != EPOLLOUT)
        read_server(relay);
    if (relay->state == RELAYING || relay->state == FLUSHING)
        pump(relay);
}

static void read_request(gw_egress_relay *relay, size_t searched)
{
    kp_span bytes = kp_buffer_span(&relay->outbound);
    size_t size = gw_head_size(kp_span_slice(bytes, 0, GW_MAX_HEAD_BYTES), searched);
    if (!size && bytes.size < GW_MAX_HEAD_BYTES)
        return;
    gw_error error;
    kp_buffer_auto forward = {0};
    if (!size)
        gw_fail(&error, 431, "malformed", "cellgate's proxy takes a head of up to %zu bytes",
                GW_MAX_HEAD_BYTES);
    if (!size ||
        !gw_head_read_request(kp_span_slice(bytes, 0, size), &relay->request, &forward, &error)) {
        relay->request.has_body |= !size;
        answer_error(relay, &error);
        return;
    }
    kp_buffer_add(&forward, kp_span_slice(bytes, size, bytes.size));
    kp_buffer_truncate(&relay->outbound, 0);
    kp_buffer_add(&relay->outbound, kp_buffer_span(&forward));
    if (forward.status || relay->outbound.status) {
        end(relay);
        return;
    }
    sb_channel_hold(relay->channel, true);
    relay->connect_by_us = gw_clock_us() + (int64_t)GW_RELAY_SETUP_MS * 1000;
    enter(relay, DECIDING, GW_RELAY_SETUP_MS);
    relay->handlers->requested(relay->context, &relay->request);
}

static void channel_data(void *context, const char *data, size_t size, bool is_stderr)
{
    (void)is_stderr;
    gw_egress_relay *relay = context;
    if (relay->state > RELAYING || relay->server_deaf)
        return;
    size_t before = relay->outbound.size;
    kp_buffer_add(&relay->outbound, (kp_span){data, size});
    if (relay->outbound.status)
        end(relay);
    else if (relay->state == READING)
        read_request(relay, before);
    else if (relay->state == RELAYING && !before)
        pump(relay);
}

static void channel_drained(void *context)
{
    gw_egress_relay *relay = context;
    if (relay->state == RELAYING)
        pump(relay);
}

static void channel_closed(void *context, int result, const char *text, size_t size)
{
    (void)text, (void)size;
    gw_egress_relay *relay = context;
    relay->channel = NULL;
    if (relay->state != RELAYING || result < 0) {
        end(relay);
        return;
    }
    relay->state = FLUSHING;
    pump(relay);
}

static void time_is_up(void *context)
{
    gw_egress_relay *relay = context;
    if (relay->state == DECIDING)
        fail(relay, 504, "the name server did not answer in time");
    else if (relay->state == CONNECTING)
        try_next(relay, ETIMEDOUT);
    else if (relay->state == LINGERING)
        enter(relay, CLOSING, LINGER_MS);
    else
        relay->handlers->ended(relay->context);
}

gw_egress_relay *gw_egress_relay_new(gw_loop *loop, sb_channel *channel,
                                     const gw_egress_relay_handlers *handlers, void *context)
{
    static const sb_channel_handlers own = {channel_data, channel_drained, channel_closed};
    gw_egress_relay *relay = gw_alloc(sizeof *relay);
    *relay = (gw_egress_relay){.loop = loop,
                               .handlers = handlers,
                               .context = context,
                               .channel = channel,
                               .fd = -1,
                               .outbound.limit = 2 * (size_t)SB_WINDOW_BYTES};
    gw_timer_init(&relay->timer, loop, time_is_up, relay);
    sb_channel_bind(channel, &own, relay);
    enter(relay, READING, GW_RELAY_SETUP_MS);
    return relay;
}

void gw_egress_relay_destroy(gw_egress_relay **relay_p)
{
    gw_egress_relay *relay = *relay_p;
    if (!relay)
        return;
    end(relay);
    gw_timer_stop(&relay->timer);
    kp_buffer_release(&relay->response_head);
    free(relay);
    *relay_p = NULL;
}

void gw_egress_relay_connect(gw_egress_relay *relay, const gw_address *addresses, size_t count)
{
    if (relay->state != DECIDING)
        return;
    relay->address_count = MIN(count, GW_RELAY_MAX_ADDRESSES);
    memcpy(relay->addresses, addresses, relay->address_count * sizeof *addresses);
    try_next(relay, ETIMEDOUT);
}

void gw_egress_relay_refuse(gw_egress_relay *relay, const gw_error *why)
{
    if (relay->state == DECIDING)
        answer_error(relay, why);
}
