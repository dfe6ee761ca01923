/* For Jupyter Server's gateway client, which `jupyter lab --gateway-url` uses. It has two faults.
 * It decodes each binary WebSocket message as UTF-8, and the exception ends its reading for good.
 * And it closes the socket at a message above 10 MiB, however that is fragmented, and then asks for
 * the same message again. So it gets only text, within that size. */
#pragma once

#include <jansson.h>

#include "kernelproto/message.h"

/* The largest `size` of a message for this client. The rest is left for the framing. */
#define GW_ADAPTER_MAX_BYTES (((size_t)10 << 20) - 4096)
/* Of one Image, Audio or Video widget. It must fit a message in base64. */
#define GW_ADAPTER_MAX_VALUE_BYTES ((size_t)7 << 20)
#define GW_ADAPTER_MAX_MEDIA_WIDGETS 4096
#define GW_ADAPTER_MAX_MEDIA_BYTES ((size_t)32 << 20)

/* One for each client. Start with {0}. */
typedef struct {
    bool enabled;       /* If not, every message passes as it is. */
    json_t *media;      /* By comm id: what an Image, Audio or Video widget shows. */
    size_t media_bytes; /* Past the limit, a widget is redrawn only when it gets a new value. */
    char noted[KP_MAX_NAME_BYTES + 1]; /* The request that was last told of missing buffers. */
} gw_adapter;

/* `take` may hold the message. False stops the sending. */
typedef struct {
    bool (*take)(void *context, kp_message *message);
    void *context;
} gw_sink;

/* Judges a WebSocket's opening request. `user_agent` may be NULL. */
bool gw_adapter_is_needed(const char *user_agent, bool offers_v1);
void gw_adapter_release(gw_adapter *adapter);
/* Gives the sink the message itself, or the messages that take its place. False if the sink
 * refused one, or if there was no memory. */
bool gw_adapter_send(gw_adapter *adapter, kp_message *message, const gw_sink *sink);
