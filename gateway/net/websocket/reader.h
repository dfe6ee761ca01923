/* Turns the bytes of a WebSocket (RFC 6455, no extensions) into whole messages. It does no I/O. */
#pragma once

#include "kernelproto/span.h"

#define GW_MAX_CONTROL_BYTES 125

typedef enum {
    GW_CLOSE_NORMAL = 1000,
    GW_CLOSE_PROTOCOL_ERROR = 1002,
    GW_CLOSE_NO_CODE = 1005,  /* Never sent: the close frame was empty. */
    GW_CLOSE_ABNORMAL = 1006, /* Never sent: there was no close frame. */
    GW_CLOSE_BAD_PAYLOAD = 1007,
    GW_CLOSE_POLICY = 1008,
    GW_CLOSE_TOO_LARGE = 1009,
    GW_CLOSE_INTERNAL_ERROR = 1011,
    GW_CLOSE_RESTARTING = 1012,
    GW_CLOSE_TRY_LATER = 1013,
} gw_close_code;

typedef enum {
    GW_READ_MORE, /* The input is used up. */
    GW_READ_TEXT,
    GW_READ_BINARY,
    GW_READ_PING,
    GW_READ_CLOSE,
    GW_READ_FAULT, /* The peer broke the protocol. Read no further. */
} gw_read_kind;

typedef struct {
    gw_read_kind kind;
    kp_span payload; /* Valid until the next call. For a close or a fault, the reason. */
    unsigned code;   /* The peer's close code, or the one to answer a fault with. */
} gw_read;

typedef struct gw_reader gw_reader;

/* A client's frames are masked, and a server's are not. The limit must not be zero. */
gw_reader *gw_reader_new(bool from_client, size_t max_message_bytes);
void gw_reader_destroy(gw_reader **reader_p);
/* Takes bytes from the front of `input`. Call it with the same span until GW_READ_MORE. */
gw_read gw_reader_next(gw_reader *reader, kp_span *input);
