#include "gateway/net/http/events.h"

#include <stdlib.h>

#include "gateway/base/lines.h"
#include "gateway/base/memory.h"
#include "gateway/net/http/internal.h"

#define NDJSON "application/x-ndjson"
#define SSE "text/event-stream"
#define CHARSET "; charset=utf-8" /* Without it, some clients guess or assume Latin-1. */

struct gw_events {
    gw_request *request;
    const gw_events_style *style;
    gw_timer silence;
    size_t dropped;
};

static void write_loss(size_t count, kp_buffer *out)
{
    kp_buffer_format(out, "{\"type\":\"dropped\",\"events\":%zu}", count);
}

const gw_events_style *gw_events_wanted(const gw_request *request)
{
    static const gw_events_style lines = {false, "{\"type\":\"keepalive\"}", write_loss};
    static const gw_events_style sse = {true, NULL, write_loss};
    if (gw_request_header_has(request, "Accept", NDJSON))
        return &lines;
    return gw_request_header_has(request, "Accept", SSE) ? &sse : NULL;
}

static void frame(const gw_events *events, kp_span event, kp_buffer *out)
{
    if (!event.size)
        return;
    kp_buffer_add_text(out, events->style->sse ? "data: " : "");
    gw_lines_escape(out, event);
    kp_buffer_add_text(out, events->style->sse ? "\n\n" : "\n");
}

static void frame_after_loss(const gw_events *events, kp_span event, kp_buffer *out)
{
    if (events->dropped && events->style->write_loss) {
        kp_buffer_auto loss = {0};
        events->style->write_loss(events->dropped, &loss);
        frame(events, kp_buffer_span(&loss), out);
    }
    frame(events, event, out);
}

static void keep_alive(void *context)
{
    gw_events *events = context;
    if (gw_stream_queued(events->request) == 0) {
        if (events->style->keepalive || events->dropped)
            gw_events_send(events, kp_span_of(events->style->keepalive));
        else if (events->style->sse)
            (void)gw_stream_write(events->request, KP_SPAN(": keepalive\n\n")); /* Or it is gone. */
    }
    gw_timer_start(&events->silence, GW_KEEPALIVE_MS);
}

gw_events *gw_events_start(gw_request *request, const gw_events_style *style)
{
    gw_events *events = gw_alloc(sizeof *events);
    events->request = request;
    events->style = style;
    gw_timer_init(&events->silence, request->gateway->loop, keep_alive, events);
    gw_timer_start(&events->silence, GW_KEEPALIVE_MS);
    gw_request_add_header(request, "Cache-Control", "no-store");
    gw_request_add_header(request, "X-Accel-Buffering", "no"); /* Or nginx holds events back. */
    gw_stream_start(request, 200, style->sse ? SSE CHARSET : NDJSON CHARSET);
    return events;
}

void gw_events_send(gw_events *events, kp_span event)
{
    kp_buffer_auto bytes = {0};
    bool fits = gw_stream_queued(events->request) < GW_STREAM_QUEUE_BYTES;
    if (fits)
        frame_after_loss(events, event, &bytes);
    if (fits && bytes.status == KP_OK && gw_stream_write(events->request, kp_buffer_span(&bytes)))
        events->dropped = 0;
    else
        events->dropped++;
    gw_timer_start(&events->silence, GW_KEEPALIVE_MS);
}

void gw_events_end(gw_events **events_p, kp_span last)
{
    gw_events *events = *events_p;
    if (!events)
        return;
    *events_p = NULL;
    kp_buffer_auto bytes = {0};
    frame_after_loss(events, last, &bytes);
    if (bytes.status == KP_OK)
        gw_stream_end(events->request, kp_buffer_span(&bytes));
    else
        gw_stream_abort(events->request);
    gw_timer_stop(&events->silence);
    free(events);
}

void gw_events_fail(gw_events **events_p, const gw_error *error)
{
    kp_buffer_auto event = {0};
    kp_buffer_add_text(&event, "{\"type\":\"failure\",");
    gw_error_write_member(error, &event);
    kp_buffer_add_text(&event, "}");
    gw_events_end(events_p, event.status == KP_OK ? kp_buffer_span(&event) : (kp_span){0});
}
