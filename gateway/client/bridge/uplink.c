#include "gateway/client/bridge/uplink.h"

#include <errno.h>
#include <poll.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gateway/base/clock.h"
#include "gateway/base/memory.h"
#include "gateway/client/cli/terminal.h"
#include "gateway/net/frontend/backlog.h"
#include "gateway/net/websocket/handshake.h"

#define HANDSHAKE_MS 30000
#define MAX_ANSWER_BYTES ((size_t)128 << 10)
#define FIRST_PAUSE_MS 50
#define LONGEST_PAUSE_MS 2000
#define MAX_WAITING_BYTES ((size_t)128 << 20)

/* A worker thread has this to itself, from `dial` until `on_dialled`. */
typedef struct {
    gw_tunnel *tunnel;
    kp_buffer received;
    gw_websocket_answer answer;
    gw_error error;
} attempt;

struct gw_uplink {
    gw_loop *loop;
    const gw_remote *remote;
    const char *kernel_path;
    char session_id[KP_UUID_SIZE];
    const gw_uplink_handlers *handlers;
    void *context;
    attempt attempt;
    gw_websocket *websocket;
    gw_backlog *backlog;
    gw_timer retry_timer;
    int64_t retry_s, pause_ms, give_up_us;
    bool ending;
};

static bool wait_for(attempt *self, short events, int64_t deadline_us)
{
    int64_t left_ms = (deadline_us - gw_clock_us()) / 1000;
    struct pollfd wait = {.fd = self->tunnel->fd, .events = events};
    return (left_ms > 0 && poll(&wait, 1, (int)left_ms) != 0) ||
           gw_fail(&self->error, 503, "unreachable", "the gateway does not answer");
}

static bool broke_off(attempt *self)
{
    return gw_fail(&self->error, 503, "unreachable", "the gateway broke the connection off");
}

static bool send_request(gw_uplink *uplink, const char *key, int64_t deadline_us)
{
    attempt *self = &uplink->attempt;
    kp_buffer_auto request = {0};
    kp_buffer_format(&request,
                     "GET %s%s/channels?session_id=%s HTTP/1.1\r\nHost: %s\r\n"
                     "Authorization: token %s\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
                     "Sec-WebSocket-Version: " GW_WEBSOCKET_VERSION "\r\nSec-WebSocket-Key: %s\r\n"
                     "Sec-WebSocket-Protocol: " KP_V1_SUBPROTOCOL "\r\n\r\n",
                     self->tunnel->prefix, uplink->kernel_path, uplink->session_id,
                     self->tunnel->host, gw_remote_token(uplink->remote), key);
    bool going = true;
    for (size_t sent = 0; going && sent < request.size;) {
        ssize_t size = gw_tunnel_send(self->tunnel, request.data + sent, request.size - sent);
        if (size > 0)
            sent += (size_t)size;
        else
            going = size == -EAGAIN ? wait_for(self, POLLOUT, deadline_us) : broke_off(self);
    }
    sodium_memzero(gw_must(request.data), request.size);
    return going;
}

static bool receive_answer(attempt *self, const char *key, int64_t deadline_us)
{
    while (!gw_websocket_read_answer(kp_buffer_span(&self->received), key, KP_V1_SUBPROTOCOL,
                                     &self->answer)) {
        char bytes[16384];
        ssize_t size = gw_tunnel_receive(self->tunnel, bytes, sizeof bytes);
        if (size > 0)
            kp_buffer_add(&self->received, (kp_span){bytes, (size_t)size});
        else if (!(size == -EAGAIN ? wait_for(self, POLLIN, deadline_us) : broke_off(self)))
            return false;
        if (self->received.status)
            return broke_off(self);
    }
    return true;
}

static void explain_refusal(attempt *self)
{
    unsigned status = self->answer.status;
    const char *cause = "a proxy in between must let WebSockets through";
    if (status == 404)
        cause = "it has no such session";
    else if (status == 401 || status == 403)
        cause = "it does not accept the token";
    else if (status == 429 || status >= 500)
        cause = "it is busy or down";
    gw_fail(&self->error, status, "refused", "the gateway answered the WebSocket with %u: %s",
            status, cause);
}

static void dial(void *context)
{
    gw_uplink *uplink = context;
    attempt *self = &uplink->attempt;
    self->tunnel = gw_tunnel_open(uplink->remote, &self->error);
    char key[GW_WEBSOCKET_KEY_SIZE];
    gw_websocket_make_key(key);
    int64_t deadline_us = gw_clock_us() + HANDSHAKE_MS * 1000;
    if (self->tunnel && send_request(uplink, key, deadline_us) &&
        receive_answer(self, key, deadline_us) && !self->answer.accepted)
        explain_refusal(self);
}

static void hang_up(gw_uplink *uplink)
{
    gw_websocket_destroy(&uplink->websocket);
    gw_tunnel_destroy(&uplink->attempt.tunnel);
    kp_buffer_release(&uplink->attempt.received);
    uplink->attempt = (attempt){.received.limit = MAX_ANSWER_BYTES};
}

static void retry_or_give_up(gw_uplink *uplink, gw_error why)
{
    hang_up(uplink);
    if ((why.status != 429 && why.status < 500) || gw_clock_us() > uplink->give_up_us) {
        uplink->handlers->lost(uplink->context, &why);
        return;
    }
    gw_timer_start(&uplink->retry_timer, uplink->pause_ms);
    uplink->pause_ms =
        uplink->pause_ms < LONGEST_PAUSE_MS / 2 ? 2 * uplink->pause_ms : LONGEST_PAUSE_MS;
}

static void start_patience(gw_uplink *uplink)
{
    uplink->pause_ms = FIRST_PAUSE_MS;
    uplink->give_up_us = gw_clock_us() + uplink->retry_s * 1000000;
}

static void on_message(void *context, kp_message *message)
{
    gw_uplink *uplink = context;
    uplink->handlers->message(uplink->context, message);
}

static void on_fill(void *context)
{
    gw_uplink *uplink = context;
    gw_backlog_fill(uplink->backlog, uplink->websocket);
    /* Under TLS, TCP cannot tell which requests arrived, and none may run twice. */
    gw_backlog_rewind(uplink->backlog, UINT64_MAX);
}

static void on_closed(void *context, unsigned code, const char *reason)
{
    gw_uplink *uplink = context;
    gw_error why;
    bool final = code == GW_CLOSE_NORMAL || code == GW_CLOSE_POLICY;
    gw_fail(&why, final ? 410 : 503, "closed", "the WebSocket ended with %u: %s", code, reason);
    if (!final) {
        fputs("cellgate kernel: connecting again, since ", stderr);
        gw_print_plain(stderr, kp_span_of(why.message));
        fputc('\n', stderr);
    }
    start_patience(uplink);
    retry_or_give_up(uplink, why);
}

static ssize_t with_errno(ssize_t result)
{
    if (result >= 0)
        return result;
    errno = (int)-result;
    return -1;
}

static ssize_t read_tunnel(void *context, void *data, size_t size)
{
    return with_errno(gw_tunnel_receive(((gw_uplink *)context)->attempt.tunnel, data, size));
}

static ssize_t write_tunnel(void *context, const void *data, size_t size)
{
    return with_errno(gw_tunnel_send(((gw_uplink *)context)->attempt.tunnel, data, size));
}

static void on_dialled(void *context)
{
    static const gw_websocket_transport transport = {read_tunnel, write_tunnel};
    static const gw_websocket_handlers handlers = {on_message, on_fill, on_closed};
    gw_uplink *uplink = context;
    attempt *self = &uplink->attempt;
    if (uplink->ending)
        return;
    if (self->answer.accepted) {
        const gw_websocket_plan plan = {.fd = self->tunnel->fd,
                                        .is_client = true,
                                        .framing = KP_FRAMING_V1,
                                        .max_message_bytes = GW_UPLINK_MAX_MESSAGE_BYTES,
                                        .early = self->answer.rest,
                                        .transport = &transport,
                                        .handlers = &handlers,
                                        .context = uplink};
        uplink->websocket = gw_websocket_new(uplink->loop, &plan);
        if (uplink->websocket)
            return;
        gw_fail(&self->error, 500, "io_error", "cannot watch the connection: %m");
    }
    retry_or_give_up(uplink, self->error);
}

static void on_retry_time(void *context)
{
    gw_work_run(((gw_uplink *)context)->loop, dial, on_dialled, context);
}

gw_uplink *gw_uplink_new(gw_loop *loop, const gw_remote *remote, const char *kernel_path,
                         int64_t retry_s, const gw_uplink_handlers *handlers, void *context)
{
    gw_uplink *uplink = gw_alloc(sizeof *uplink);
    *uplink = (gw_uplink){.loop = loop,
                          .remote = remote,
                          .kernel_path = kernel_path,
                          .retry_s = retry_s,
                          .handlers = handlers,
                          .context = context,
                          .attempt.received.limit = MAX_ANSWER_BYTES,
                          .backlog = gw_backlog_new(MAX_WAITING_BYTES / 2, NULL)};
    kp_uuid_make(uplink->session_id);
    start_patience(uplink);
    gw_timer_init(&uplink->retry_timer, loop, on_retry_time, uplink);
    gw_timer_start(&uplink->retry_timer, 0);
    return uplink;
}

void gw_uplink_destroy(gw_uplink **uplink_p, bool returning)
{
    gw_uplink *uplink = *uplink_p;
    if (!uplink)
        return;
    uplink->ending = true;
    gw_timer_stop(&uplink->retry_timer);
    if (uplink->websocket) {
        gw_websocket_close(uplink->websocket, returning ? GW_CLOSE_RESTARTING : GW_CLOSE_NORMAL,
                           "");
        gw_websocket_flush(uplink->websocket);
        gw_websocket_destroy(&uplink->websocket);
    }
    gw_loop_finish_work(uplink->loop);
    hang_up(uplink);
    gw_backlog_destroy(&uplink->backlog);
    free(uplink);
    *uplink_p = NULL;
}

bool gw_uplink_send(gw_uplink *uplink, kp_message *message)
{
    if (uplink->websocket)
        gw_websocket_wake(uplink->websocket);
    return gw_backlog_push(uplink->backlog, message, (kp_span){0}, 0);
}
