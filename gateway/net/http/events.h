/* A 200 whose body is events, each a JSON object on one line: as NDJSON or as server-sent events.
 * A reader that falls GW_STREAM_QUEUE_BYTES behind loses events, and is told so. To lose none,
 * hold the source back with gw_stream_queued and gw_stream_on_drained. */
#pragma once

#include "gateway/net/http/stream.h"

#define GW_KEEPALIVE_MS 5000

typedef struct gw_events gw_events;

typedef struct {
    bool sse;
    /* Sent after GW_KEEPALIVE_MS of silence. NULL: a comment, which only SSE has. */
    const char *keepalive;
    /* Appends the event that stands where `count` were dropped. NULL: nothing does. */
    void (*write_loss)(size_t count, kp_buffer *out);
} gw_events_style;

/* The style of /v1 that the Accept header asks for, or NULL if it asks for no stream. Its own
 * events are {"type":"keepalive"} and {"type":"dropped","events":N}. */
const gw_events_style *gw_events_wanted(const gw_request *request);

/* `style` must be static. The request is answered by gw_events_end. */
gw_events *gw_events_start(gw_request *request, const gw_events_style *style);
void gw_events_send(gw_events *events, kp_span event);
/* `last` is never dropped. It may be empty. */
void gw_events_end(gw_events **events_p, kp_span last);
/* Ends with {"type":"failure","error":{"code","message"}}: for an error that comes too late to be
 * the status. */
void gw_events_fail(gw_events **events_p, const gw_error *error);
