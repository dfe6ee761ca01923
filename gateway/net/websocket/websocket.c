#include "gateway/net/websocket/websocket.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <wslay/wslay.h>

#include "gateway/base/memory.h"
#include "gateway/net/websocket/batch.h"
#include "gateway/net/websocket/delivery.h"
#include "kernelproto/text.h"

#define READ_BYTES ((size_t)64 << 10)
/* Then others get their turn. */
#define CALLS_PER_TURN 16
#define CODE_BYTES 2

typedef enum {
    OPEN,
    CLOSING,    /* Our close frame is yet to be added. What arrives is discarded from here on. */
    CLOSE_SENT, /* It is in the batch, or written. */
    LINGERING,  /* Closing with bytes unread would reset the connection, and lose that frame. */
    ENDED,
} phase;

struct gw_websocket {
    gw_websocket_plan plan;
    phase phase;
    gw_reader *reader;
    gw_batch *batch;
    kp_buffer early;
    gw_watch watch;
    gw_timer turn_timer;
    gw_timer slow_timer; /* The next ping while open, and then the deadline. */
    uint64_t written;
    size_t window; /* The peer has room for at least so many more bytes. */
    bool awaits_window;
    bool read_again, ping_due, pong_due;
    char pong[GW_MAX_CONTROL_BYTES];
    size_t pong_size;
    bool peer_finished;
    uint64_t delivered; /* When it did. */
    unsigned close_code;
    char close_reason[GW_MAX_CONTROL_BYTES - CODE_BYTES + 1];
};

static uint64_t written_but(const gw_websocket *websocket, size_t size)
{
    return size < websocket->written ? websocket->written - size : 0;
}

uint64_t gw_websocket_acknowledged(const gw_websocket *websocket)
{
    return websocket->peer_finished
               ? websocket->delivered
               : written_but(websocket, gw_tcp_unacknowledged(websocket->plan.fd));
}

uint64_t gw_websocket_delivered(const gw_websocket *websocket)
{
    return websocket->peer_finished
               ? websocket->delivered
               : written_but(websocket, gw_tcp_undelivered(websocket->plan.fd, false));
}

/* A browser discards what arrives after it has closed, so later acknowledgements do not count. */
static void note_peer_finished(gw_websocket *websocket)
{
    if (!websocket->peer_finished)
        websocket->delivered = written_but(websocket, gw_tcp_undelivered(websocket->plan.fd, true));
    websocket->peer_finished = true;
}

static void begin_closing(gw_websocket *websocket, unsigned code, kp_span reason)
{
    if (websocket->phase != OPEN)
        return;
    kp_buffer_auto repaired = {0};
    kp_text_repair(&repaired, reason);
    reason = kp_text_head(kp_buffer_span(&repaired), sizeof websocket->close_reason - 1);
    memcpy(websocket->close_reason, reason.data, reason.size);
    websocket->close_code = code;
    websocket->phase = CLOSING;
    gw_timer_start(&websocket->slow_timer, GW_CLOSING_MS);
    gw_websocket_wake(websocket);
}

void gw_websocket_close(gw_websocket *websocket, gw_close_code code, const char *reason)
{
    begin_closing(websocket, code, kp_span_of(reason));
}

static void end(gw_websocket *websocket, const char *reason)
{
    begin_closing(websocket, GW_CLOSE_ABNORMAL, kp_span_of(reason));
    websocket->phase = ENDED;
}

static void take_message(gw_websocket *websocket, kp_span payload, bool binary)
{
    kp_message_auto *message = NULL;
    kp_status status = kp_framing_decode(websocket->plan.framing, payload, binary, &message);
    if (!status) {
        websocket->plan.handlers->message(websocket->plan.context, message);
        return;
    }
    char reason[sizeof websocket->close_reason];
    (void)snprintf(reason, sizeof reason, "not a Jupyter message: %s", kp_status_text(status));
    gw_websocket_close(websocket,
                       status == KP_TOO_LARGE ? GW_CLOSE_TOO_LARGE : GW_CLOSE_BAD_PAYLOAD, reason);
}

static void take_bytes(gw_websocket *websocket, kp_span bytes)
{
    while (websocket->phase == OPEN) {
        gw_read read = gw_reader_next(websocket->reader, &bytes);
        if (read.kind == GW_READ_MORE)
            return;
        if (read.kind == GW_READ_TEXT || read.kind == GW_READ_BINARY) {
            take_message(websocket, read.payload, read.kind == GW_READ_BINARY);
        } else if (read.kind == GW_READ_PING) {
            /* Only the latest ping needs an answer (section 5.5.3), so nothing piles up. */
            memcpy(websocket->pong, read.payload.data, read.payload.size);
            websocket->pong_size = read.payload.size;
            websocket->pong_due = true;
            gw_websocket_wake(websocket);
        } else {
            if (read.kind == GW_READ_CLOSE)
                note_peer_finished(websocket);
            begin_closing(websocket, read.code, read.payload);
        }
    }
}

static void receive(gw_websocket *websocket)
{
    const gw_websocket_plan *plan = &websocket->plan;
    char bytes[READ_BYTES];
    for (int calls = 0; calls < CALLS_PER_TURN; calls++) {
        ssize_t size = plan->transport ? plan->transport->read(plan->context, bytes, sizeof bytes)
                                       : recv(plan->fd, bytes, sizeof bytes, 0);
        if (size < 0 && (errno == EAGAIN || errno == EINTR))
            return;
        if (size <= 0) {
            const char *reason = size ? strerror(errno) : "the connection was closed";
            if (!size)
                note_peer_finished(websocket);
            end(websocket, reason);
            return;
        }
        take_bytes(websocket, (kp_span){bytes, (size_t)size});
        /* A short read empties a socket, but a transport may have more than epoll knows of. */
        if (!plan->transport && (size_t)size < sizeof bytes)
            return;
    }
    websocket->read_again = plan->transport;
    gw_websocket_wake(websocket);
}

static void add_control(gw_websocket *websocket, uint8_t opcode, kp_span payload)
{
    if (websocket->phase != ENDED && !gw_batch_add_control(websocket->batch, opcode, payload))
        end(websocket, "out of memory");
}

static void add_close(gw_websocket *websocket)
{
    unsigned code = websocket->close_code;
    char payload[GW_MAX_CONTROL_BYTES] = {(char)(code >> 8), (char)code};
    size_t size = strlen(websocket->close_reason);
    memcpy(payload + CODE_BYTES, websocket->close_reason, size);
    websocket->phase = CLOSE_SENT;
    add_control(websocket, WSLAY_CONNECTION_CLOSE,
                (kp_span){payload, code == GW_CLOSE_NO_CODE ? 0 : CODE_BYTES + size});
}

static void refill(gw_websocket *websocket)
{
    if (websocket->pong_due)
        add_control(websocket, WSLAY_PONG, (kp_span){websocket->pong, websocket->pong_size});
    if (websocket->ping_due)
        add_control(websocket, WSLAY_PING, KP_SPAN(""));
    websocket->pong_due = websocket->ping_due = false;
    if (!websocket->peer_finished)
        websocket->plan.handlers->fill(websocket->plan.context);
    if (websocket->phase == CLOSING && gw_websocket_has_room(websocket))
        add_close(websocket);
}

/* If the process is killed, what waits in its socket may never be sent, though the receipt counts
 * it. So no more is written than the peer has room for, but for one byte, whose departure tells
 * that there is room again. */
static ssize_t send_within_window(gw_websocket *websocket, struct msghdr *parts)
{
    const gw_websocket_plan *plan = &websocket->plan;
    if (websocket->window < gw_batch_size(websocket->batch))
        websocket->window = gw_tcp_window(plan->fd);
    if (websocket->awaits_window != !websocket->window)
        gw_tcp_await_sent(plan->fd, websocket->awaits_window = !websocket->window);
    size_t left = websocket->window ? websocket->window : 1, count = 1;
    struct iovec *last = parts->msg_iov;
    for (; count < parts->msg_iovlen && last->iov_len < left; count++)
        left -= last++->iov_len;
    size_t whole = last->iov_len;
    last->iov_len = whole < left ? whole : left;
    parts->msg_iovlen = count;
    ssize_t size = gw_receipt_send(plan->receipt, plan->fd, parts, websocket->written);
    last->iov_len = whole;
    if (size > 0 && websocket->window)
        websocket->window -= (size_t)size;
    return size;
}

/* True if the batch is written whole. */
static bool write_batch(gw_websocket *websocket)
{
    const gw_websocket_plan *plan = &websocket->plan;
    struct msghdr parts = {0};
    parts.msg_iov = gw_batch_peek(websocket->batch, &parts.msg_iovlen);
    ssize_t size;
    if (plan->transport)
        size =
            plan->transport->write(plan->context, parts.msg_iov->iov_base, parts.msg_iov->iov_len);
    else if (plan->receipt)
        size = send_within_window(websocket, &parts);
    else
        size = sendmsg(plan->fd, &parts, MSG_NOSIGNAL);
    if (size < 0 && errno != EAGAIN && errno != EINTR)
        end(websocket, strerror(errno));
    if (size <= 0)
        return false;
    websocket->written += (size_t)size;
    gw_batch_consume(websocket->batch, (size_t)size);
    return !gw_batch_size(websocket->batch);
}

static void linger(gw_websocket *websocket)
{
    websocket->phase = websocket->peer_finished ? ENDED : LINGERING;
    if (!websocket->plan.transport)
        (void)shutdown(websocket->plan.fd, SHUT_WR); /* The deadline covers a failure. */
}

void gw_websocket_flush(gw_websocket *websocket)
{
    bool more = true;
    for (int calls = 0; calls < CALLS_PER_TURN && more; calls++) {
        if (!gw_batch_size(websocket->batch) && websocket->phase <= CLOSING)
            refill(websocket);
        more = websocket->phase != ENDED && gw_batch_size(websocket->batch);
        if (more && !write_batch(websocket))
            break;
        if (websocket->phase == CLOSE_SENT)
            linger(websocket);
    }
    gw_watch_change(&websocket->watch, more ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

/* The last step of each callback from the loop, since the owner may free everything. */
static void report_if_ended(gw_websocket *websocket)
{
    if (websocket->phase != ENDED)
        return;
    gw_watch_stop(&websocket->watch);
    gw_timer_stop(&websocket->turn_timer);
    gw_timer_stop(&websocket->slow_timer);
    websocket->plan.handlers->closed(websocket->plan.context, websocket->close_code,
                                     websocket->close_reason);
}

static void take_early(gw_websocket *websocket)
{
    if (!websocket->early.data)
        return;
    take_bytes(websocket, kp_buffer_span(&websocket->early));
    kp_buffer_release(&websocket->early);
}

static bool is_blocked(const gw_websocket *websocket)
{
    return websocket->watch.events & EPOLLOUT;
}

static void on_turn(void *context)
{
    gw_websocket *websocket = context;
    take_early(websocket);
    if (websocket->read_again) {
        websocket->read_again = false;
        receive(websocket);
    }
    if (!is_blocked(websocket))
        gw_websocket_flush(websocket);
    report_if_ended(websocket);
}

static void on_ready(void *context, uint32_t events)
{
    gw_websocket *websocket = context;
    take_early(websocket);
    if (events & ~(uint32_t)EPOLLOUT)
        receive(websocket);
    if (events & EPOLLOUT)
        gw_websocket_flush(websocket);
    report_if_ended(websocket);
}

static void on_slow_timer(void *context)
{
    gw_websocket *websocket = context;
    if (websocket->phase == OPEN) {
        gw_batch_trim(websocket->batch);
        websocket->ping_due = true;
        gw_websocket_wake(websocket);
        gw_timer_start(&websocket->slow_timer, GW_PING_MS);
    } else {
        websocket->phase = ENDED;
    }
    report_if_ended(websocket);
}

gw_websocket *gw_websocket_new(gw_loop *loop, const gw_websocket_plan *plan)
{
    gw_websocket *websocket = gw_alloc(sizeof *websocket);
    int result = gw_watch_start(&websocket->watch, loop, plan->fd, EPOLLIN, on_ready, websocket);
    if (result < 0) {
        free(websocket);
        errno = -result;
        return NULL;
    }
    websocket->plan = *plan;
    websocket->reader = gw_reader_new(!plan->is_client, plan->max_message_bytes);
    websocket->batch = gw_batch_new(plan->is_client);
    websocket->read_again = plan->transport;
    gw_timer_init(&websocket->turn_timer, loop, on_turn, websocket);
    gw_timer_init(&websocket->slow_timer, loop, on_slow_timer, websocket);
    gw_timer_start(&websocket->slow_timer, GW_PING_MS);
    gw_timer_start(&websocket->turn_timer, 0);
    if (plan->early.size)
        kp_buffer_add(&websocket->early, plan->early);
    if (websocket->early.status)
        end(websocket, "out of memory");
    return websocket;
}

void gw_websocket_destroy(gw_websocket **websocket_p)
{
    gw_websocket *websocket = *websocket_p;
    if (!websocket)
        return;
    gw_watch_stop(&websocket->watch);
    gw_timer_stop(&websocket->turn_timer);
    gw_timer_stop(&websocket->slow_timer);
    gw_reader_destroy(&websocket->reader);
    gw_batch_destroy(&websocket->batch);
    kp_buffer_release(&websocket->early);
    free(websocket);
    *websocket_p = NULL;
}

void gw_websocket_wake(gw_websocket *websocket)
{
    if (websocket->phase != ENDED && !gw_timer_is_running(&websocket->turn_timer))
        gw_timer_start(&websocket->turn_timer, 0);
}

bool gw_websocket_has_room(const gw_websocket *websocket)
{
    const gw_receipt *receipt = websocket->plan.receipt;
    return websocket->phase <= CLOSING && !gw_batch_is_full(websocket->batch) &&
           (!receipt || gw_receipt_has_room(receipt));
}

uint64_t gw_websocket_put(gw_websocket *websocket, kp_message *message, uint64_t number)
{
    if (!gw_batch_add_message(websocket->batch, websocket->plan.framing, message)) {
        end(websocket, "a message could not be encoded");
        return UINT64_MAX;
    }
    uint64_t position = websocket->written + gw_batch_size(websocket->batch);
    if (websocket->plan.receipt)
        gw_receipt_expect(websocket->plan.receipt, number, position);
    return position;
}
