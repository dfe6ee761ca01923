/* A WebSocket that carries Jupyter messages, at either end, from after the opening handshake. It
 * answers pings, sends one every GW_PING_MS and waits for no pong. It keeps no queue: it asks its
 * owner for messages whenever it can write, and those of one turn of the loop go out together. */
#pragma once

#include <sys/types.h>

#include "gateway/base/loop.h"
#include "gateway/net/websocket/reader.h"
#include "gateway/net/websocket/receipt.h"
#include "kernelproto/framing.h"

#define GW_PING_MS 30000
#define GW_CLOSING_MS 5000

typedef struct gw_websocket gw_websocket;

/* They are called from the loop, never from a function of this file. Only `closed` may destroy. */
typedef struct {
    /* Hold the message to keep it. One that is malformed closes the socket instead. */
    void (*message)(void *context, kp_message *message);
    /* Call gw_websocket_put while there is room and something to send. */
    void (*fill)(void *context);
    /* The last call. `code` is the peer's, or ours if we closed first, or GW_CLOSE_ABNORMAL. The
     * reason is UTF-8. */
    void (*closed)(void *context, unsigned code, const char *reason);
} gw_websocket_handlers;

/* For a descriptor that is not read and written directly, as under a TLS library. Both get the
 * handlers' context, and answer as recv and send do, with EAGAIN. A write that is repeated has the
 * same bytes at the same address. */
typedef struct {
    ssize_t (*read)(void *context, void *data, size_t size);
    ssize_t (*write)(void *context, const void *data, size_t size);
} gw_websocket_transport;

typedef struct {
    int fd; /* Non-blocking. It stays the owner's, to close after gw_websocket_destroy. */
    bool is_client;
    kp_framing framing;
    size_t max_message_bytes;                /* Of what is received. Not zero. */
    kp_span early;                           /* Read along with the handshake. It is copied. */
    const gw_websocket_transport *transport; /* Static, or NULL. */
    const gw_websocket_handlers *handlers;   /* Static. */
    void *context;
    gw_receipt *receipt; /* Borrowed, or NULL. Not with a transport. */
} gw_websocket_plan;

/* The first `fill` follows by itself. NULL, with errno set, if the descriptor cannot be watched. */
gw_websocket *gw_websocket_new(gw_loop *loop, const gw_websocket_plan *plan);
void gw_websocket_destroy(gw_websocket **websocket_p);

/* Asks for a `fill`. */
void gw_websocket_wake(gw_websocket *websocket);
/* These two are for use in `fill`. A message is held while it is needed. The result is the
 * position of its end in the stream of bytes. `number` is for the receipt. */
bool gw_websocket_has_room(const gw_websocket *websocket);
uint64_t gw_websocket_put(gw_websocket *websocket, kp_message *message, uint64_t number);

/* The position up to which the peer surely has the stream, and that past which it surely has not.
 * They make system calls, and know only of the first TCP hop. */
uint64_t gw_websocket_acknowledged(const gw_websocket *websocket);
uint64_t gw_websocket_delivered(const gw_websocket *websocket);

/* Takes no more messages. Sends what `fill` still has, and a close frame, and waits for the peer.
 * `closed` follows within GW_CLOSING_MS. The reason is cut to fit. Later calls do nothing. */
void gw_websocket_close(gw_websocket *websocket, gw_close_code code, const char *reason);
/* For when the loop will not turn again: writes what the descriptor takes at once. This alone calls
 * a handler, `fill`. */
void gw_websocket_flush(gw_websocket *websocket);
