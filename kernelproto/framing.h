/* Jupyter messages as WebSocket payloads. */
#pragma once

#include "kernelproto/buffer.h"
#include "kernelproto/message.h"

#define KP_V1_SUBPROTOCOL "v1.kernel.websocket.jupyter.org"

typedef enum { KP_FRAMING_LEGACY, KP_FRAMING_V1 } kp_framing;

/* `binary` is the kind of the WebSocket message. A legacy message without a channel is for shell.
 * The heartbeat is no channel here. A failed encoding appends nothing. */
kp_status kp_framing_decode(kp_framing framing, kp_span payload, bool binary, kp_message **out);
kp_status kp_framing_encode(kp_framing framing, const kp_message *message, kp_buffer *out,
                            bool *binary);

/* A payload as pieces, which point into the message, into `offsets` or at static text. */
typedef struct {
    bool binary;
    size_t size, count;
    kp_span pieces[KP_MAX_BUFFERS + 16];
    char offsets[8 * (KP_MAX_BUFFERS + 7)];
} kp_layout;

/* What kp_framing_encode would append. It copies nothing, and clears no unused part of `out`. */
kp_status kp_framing_lay_out(kp_framing framing, const kp_message *message, kp_layout *out);
